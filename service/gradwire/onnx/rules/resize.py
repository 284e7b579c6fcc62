"""Resize, whose arithmetic is in `helpers/resize.gw`."""

from gradwire.onnx.numbers import written
from gradwire.onnx.site import Rule, Site
from gradwire_ops.tensor.dtypes import INEXACT

_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
)


def _is_given(site: Site, at: int) -> bool:
    """Exporters also leave an input out by making it empty."""
    return site.has(at) and site.value(at).type.shape != (0,)


def _steps(site: Site) -> tuple[str, str]:
    """The tensor to resize, and for each axis the size and scale."""
    x, given = site.value(0), site.attribute("axes", None)
    axes = list(range(x.rank)) if given is None else list(map(site.axis, given))
    site.has_rank(x.rank)
    operands = f"{x}, {written(axes)}"
    if _is_given(site, 3):
        policy = site.word("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
        option = "" if policy == "stretch" else f', "{policy}"'
        return x.name, f"onnx_to_sizes({operands}, {written(site.sizes(3, 'sizes'))}{option})"
    if site.flag("antialias") or (shape := site.declared_shape(2)) is None:
        return x.name, f"onnx_by_scales({operands}, {written(site.sizes(2, 'scales'))})"
    old, new = written(list(map(x.extent, axes))), written([shape[axis] for axis in axes])
    fits = f'floor({site[2]} * astype({old}, "float32")) == {new}'
    checked = f'require({x}, {fits}, "the scales do not give the shape that the model declares")'
    return (
        checked,
        f'list(zip({written(axes)}, {new}, astype({site[2]}, "float64"), {[1] * len(axes)}))',
    )


def _resize(site: Site) -> str:
    x, (tensor, steps) = site.value(0), _steps(site)
    transform = site.word("coordinate_transformation_mode", *_TRANSFORMS)
    crop = ""
    if transform == "tf_crop_and_resize":
        crop = f", {site[1]}, {site.text('extrapolation_value', 0.0)}"
    resized = f'onnx_resize({tensor}, {steps}, {_sampler(site)}, "{transform}"{crop})'
    return resized if x.dtype in INEXACT else f"astype(round({resized}), {x}.dtype)"


def _sampler(site: Site) -> str:
    mode = site.word("mode", "nearest", "linear", "cubic")
    if mode == "nearest":
        rounding = site.word(
            "nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
        )
        return f'onnx_nearest("{rounding}")'
    kernel = (
        "onnx_tent(), 1"
        if mode == "linear"
        else f"onnx_cubic({site.text('cubic_coeff_a', -0.75)}), 2"
    )
    return f"onnx_filter({kernel}, {site.flag('antialias')}, {site.flag('exclude_outside')})"


RULES: dict[str, Rule] = {"Resize": _resize}
