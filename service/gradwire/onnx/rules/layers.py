"""Products, convolutions, pools and normalisations."""

import re
from functools import partial

from gradwire.onnx.errors import UnconvertibleError
from gradwire.onnx.numbers import combine, written
from gradwire.onnx.site import Outcome, Rule, Site, keywords
from gradwire_ops.tensor.dtypes import INEXACT

_EQUATION = re.compile(rb"[A-Za-z,.]*(->[A-Za-z.]*)?")
_PADDINGS = "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"


def _gemm(site: Site) -> Outcome:
    def scaled(factor: str, term: str) -> str:
        return term if site.attribute(factor, 1) == 1 else f"{site.text(factor)} * ({term})"

    if any(len(site.value(at).type.shape or ()) > 2 for at in (0, 1)):
        return None
    a, b = (site[at] + ".T" * site.flag(name) for at, name in enumerate(("transA", "transB")))
    terms = [scaled("alpha", f"{a} @ {b}")]
    terms += [scaled("beta", site[2])] if site.has(2) and site.attribute("beta", 1) else []
    total = " + ".join(terms)
    return total if site.value(0).dtype in INEXACT else f"astype({total}, {site[0]}.dtype)"


def _einsum(site: Site) -> str:
    equation = site.attribute("equation").replace(b" ", b"")
    if not _EQUATION.fullmatch(equation):
        raise ValueError("its equation has something other than letters, commas, ... and ->")
    return f'einsum("{equation.decode()}", {", ".join(map(str, site.inputs))})'


def _each_axis(site: Site, name: str, default: int) -> list[int] | int:
    given: list[int] = site.attribute(name, [default])
    return given[0] if len(set(given)) == 1 else given


def _window(site: Site, taps: str) -> str:
    """The keywords for how a window slides, as a convolution and a pool share them."""
    stride, dilation = _each_axis(site, "strides", 1), _each_axis(site, "dilations", 1)
    options = keywords(
        stride=(stride, None if "Pool" in site.operator else 1), dilation=(dilation, 1)
    )
    kind = site.word("auto_pad", *_PADDINGS)
    if kind == "SAME_UPPER":
        return f'{options}, padding="same"'
    if kind == "SAME_LOWER":
        steps = ", ".join(site.text(name, None) for name in ("strides", "dilations"))
        return f"{options}, padding=onnx_same_lower({site[0]}, {taps}, {steps})"
    pads = site.attribute("pads", [0]) if kind == "NOTSET" else [0]
    pairs = list(zip(pads, pads[len(pads) // 2 :], strict=False))
    return options + keywords(padding=(pads[0] if len(set(pads)) == 1 else pairs, 0))


def _operands(site: Site, count: int) -> str:
    return ", ".join(site[at] for at in range(count) if site.has(at))


def _check_rank(site: Site) -> None:
    if site.value(0).type.shape is not None and not 3 <= site.value(0).rank <= 5:
        raise UnconvertibleError("Gradwire's windows have one to three axes")


def _conv(site: Site) -> str:
    _check_rank(site)
    options = _window(site, f"{site[1]}.shape[2:]") + keywords(
        groups=(site.attribute("group", 1), 1)
    )
    return f"conv({_operands(site, 3)}{options})"


def _conv_transpose(site: Site) -> str:
    _check_rank(site)
    x, kind = site.value(0), site.word("auto_pad", *_PADDINGS)
    rest = keywords(
        groups=(site.attribute("group", 1), 1),
        output_padding=(_each_axis(site, "output_padding", 0), 0),
    )
    sizes = site.attribute("output_shape", None)
    if sizes is None and not kind.startswith("SAME"):
        return f"conv_transpose({_operands(site, 3)}{_window(site, '')}{rest})"
    if sizes is None:
        strides = site.attribute("strides", [1] * (x.rank - 2))
        sizes = [combine(x.extent(axis), "*", stride) for axis, stride in enumerate(strides, 2)]
    steps = keywords(
        stride=(_each_axis(site, "strides", 1), 1), dilation=(_each_axis(site, "dilations", 1), 1)
    )
    whole = f"conv_transpose({_operands(site, 2)}{steps}{rest})"
    return f"onnx_fit({whole}, {written(sizes)}, {kind == 'SAME_UPPER'}, {site.optional(2)})"


def _pool(function: str, site: Site) -> Outcome:
    _check_rank(site)
    options = _window(site, site.text("kernel_shape")) + keywords(
        ceil_mode=(site.flag("ceil_mode"), False)
    )
    if function == "avg_pool" and "padding" in options:
        options += keywords(count_include_pad=(site.flag("count_include_pad"), True))
    window = f"{written(_each_axis(site, 'kernel_shape', 1))}{options}"
    indices = (
        f"onnx_chosen(lambda v: max_pool(v, {window}), {site[0]}, {site.flag('storage_order')})"
    )
    return f"{function}({site[0]}, {window})", indices


def _global_pool(function: str, site: Site) -> str:
    return f"{function}({site[0]}, range(2, {site[0]}.ndim), keepdims=True)"


def _epsilon(site: Site) -> str:
    return keywords(eps=(site.attribute("epsilon", 1e-5), 1e-5))


def _batch_norm(site: Site) -> Outcome:
    if site.scope.opset < 14 and site.wants(1):
        raise UnconvertibleError("it is in training mode; export it for opset 14 or later")
    if not site.flag("training_mode"):
        return f"batch_norm({_operands(site, 5)}{_epsilon(site)})"
    x, kept = site[0], site.text("momentum", 0.9)
    axes = f"[0] + list(range(2, {x}.ndim))"
    running = (
        f"{site[at]} * {kept} + {f}({x}, {axes}) * (1 - {kept})"
        for at, f in ((3, "mean"), (4, "var"))
    )
    return f"batch_norm({_operands(site, 3)}{_epsilon(site)})", *running


def _instance_norm(site: Site) -> str:
    return f"group_norm({_operands(site, 3)}, groups={site[0]}.shape[1]{_epsilon(site)})"


def _group_norm(site: Site) -> Outcome:
    if site.scope.opset < 21:  # Until then, each group had one scale.
        return None
    return f"group_norm({_operands(site, 3)}, groups={site.text('num_groups')}{_epsilon(site)})"


def _last_axis_norm(function: str, site: Site) -> Outcome:
    shapes = [x.type.shape for x in site.inputs if x is not None]
    axis = site.attribute("axis", -1)
    is_last = axis == -1 or (shapes[0] is not None and axis == len(shapes[0]) - 1)
    if (
        not is_last
        or site.wants(1)
        or site.wants(2)
        or any(x is None or len(x) != 1 for x in shapes[1:])
    ):
        return None
    return f"{function}({_operands(site, 3)}{_epsilon(site)})"


def _response_norm(site: Site) -> str:
    settings = (("size", None), ("alpha", 1e-4), ("beta", 0.75), ("bias", 1.0))
    return f"onnx_response_norm({site[0]}, {', '.join(site.text(*each) for each in settings)})"


RULES: dict[str, Rule] = {
    "MatMul": lambda site: f"{site[0]} @ {site[1]}",
    "Gemm": _gemm,
    "Einsum": _einsum,
    "Det": lambda site: f"det({site[0]})",
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": partial(_pool, "max_pool"),
    "AveragePool": partial(_pool, "avg_pool"),
    "GlobalMaxPool": partial(_global_pool, "max"),
    "GlobalAveragePool": partial(_global_pool, "mean"),
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": _instance_norm,
    "GroupNormalization": _group_norm,
    "LayerNormalization": partial(_last_axis_norm, "layer_norm"),
    "RMSNormalization": partial(_last_axis_norm, "rms_norm"),
    "LRN": _response_norm,
}
