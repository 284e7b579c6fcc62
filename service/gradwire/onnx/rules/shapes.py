"""Operators that make tensors, or give their elements another shape."""

from itertools import accumulate

import numpy as np

from gradwire.onnx.errors import UnconvertibleError
from gradwire.onnx.loading import dtype_of
from gradwire.onnx.numbers import Formula, Number, choose, combine, is_natural, short_float, written
from gradwire.onnx.site import Outcome, Rule, Site, Unpacked
from gradwire.onnx.values import Value, dtype_text
from gradwire_ops.tensor.dtypes import FLOAT32, INT64

_CONSTANT_DTYPES = {
    "value_float": FLOAT32,
    "value_floats": FLOAT32,
    "value_int": INT64,
    "value_ints": INT64,
}


def _constant(site: Site) -> Outcome:
    (name,) = (attribute.name for attribute in site.node.attribute)
    if name != "value" and name not in _CONSTANT_DTYPES:
        raise UnconvertibleError("it is sparse, or holds strings")
    array = np.asarray(site.attribute(name), _CONSTANT_DTYPES.get(name))
    return [site.scope.constant(site.node.output[0], array)]


def _shape(site: Site) -> str:
    bounds = (site.attribute(name, None) for name in ("start", "end"))
    part = ":".join("" if bound is None else written(bound) for bound in bounds)
    return f'astype({site[0]}.shape{"" if part == ":" else f"[{part}]"}, "int64")'


def _reshape(site: Site) -> str:
    if copied := site.copied_shape(1):
        return f"reshape({site[0]}, {copied})"
    x, shape = site.value(0), site.sizes(1, "shape")
    if not site.flag("allowzero"):
        shape = [_copying_zero(x, axis, extent) for axis, extent in enumerate(shape)]
    site.has_rank(len(shape))
    return f"reshape({x}, {written(shape)})"


def _copying_zero(x: Value, axis: int, extent: Number) -> Number:
    """A formula of extents is 0 only for an empty tensor, and then 0 is meant."""
    if isinstance(extent, Formula) and (extent.is_natural or axis >= len(x.type.shape or ())):
        return extent
    return (
        choose(combine(extent, "==", 0), x.extent(axis), extent)
        if extent == 0 or isinstance(extent, Formula)
        else extent
    )


def _flatten(site: Site) -> str:
    return f"onnx_flatten({site[0]}, {site.text('axis', 1)})"


def _squeeze(site: Site) -> str:
    if site.has(1):
        return _along_axes("squeeze", site, -1)
    x = site.value(0)
    if x.type.shape is None or None in x.type.shape:
        return f"squeeze({x})"
    ones = [axis for axis, extent in enumerate(x.type.shape) if extent == 1]
    return f"squeeze({x}, {written(ones)})" if ones else x.name


def _along_axes(function: str, site: Site, change: int) -> str:
    x, axes = site.value(0), site.sizes(1, "axes")
    if x.type.shape is not None:
        site.has_rank(x.rank + change * len(axes))
    return f"{function}({x}, {written(axes)})" if axes else x.name


def _transpose(site: Site) -> str:
    order = site.attribute("perm", None)
    return f"transpose({site[0]}{'' if order is None else f', {written(order)}'})"


def _split(site: Site) -> Outcome:
    x, axis, count = site.value(0), site.attribute("axis", 0), len(site.node.output)
    sizes: list[Number] = [combine(combine(x.extent(axis), "+", count - 1), "//", count)] * count
    if site.has(1):
        sizes = site.sizes(1, "sizes")
    cuts = list(accumulate(sizes[:-1], lambda a, b: combine(a, "+", b)))
    return Unpacked(f"split({x}, {written(cuts)}, {written(axis)})", count) if cuts else x.name


def _expand(site: Site) -> str:
    if copied := site.copied_shape(1):
        return f"onnx_expand({site[0]}, {copied})"
    x, shape = site.value(0), site.sizes(1, "shape")
    if x.type.shape is not None:
        site.has_rank(max(x.rank, len(shape)))
    return f"onnx_expand({x}, {written(shape)})"


def _tile(site: Site) -> str:
    repeats = site.sizes(1, "repeats")
    site.has_rank(len(repeats))
    return f"tile({site[0]}, {written(repeats)})"


def _pad(site: Site) -> str:
    x, amounts = site.value(0), site.sizes(1, "pads")
    axes = map(site.axis, site.settled(3, "axes")) if site.has(3) else range(len(amounts) // 2)
    pairs: list[list[Number]] = [[0, 0]] * (x.rank if site.has(3) else len(amounts) // 2)
    for at, axis in enumerate(axes):
        pairs[axis] = [amounts[at], amounts[at + len(amounts) // 2]]
    site.has_rank(len(pairs))
    mode = site.word("mode", "constant", "reflect", "edge", "wrap")
    function = "pad" if all(map(is_natural, amounts)) else "onnx_pad_or_crop"
    if mode != "constant":
        return f'{function}({x}, {written(pairs)}, mode="{mode}")'
    value = site.value(2) if site.has(2) else None
    if value is None:
        return f"{function}({x}, {written(pairs)})"
    if value.firm is not None and value.firm.is_literal:
        return f"{function}({x}, {written(pairs)}, {written(value.firm.elements.item())})"
    inside = f'{function}(ones({x}.shape, "bool"), {written(pairs)})'
    return f"where({inside}, {function}({x}, {written(pairs)}), {value})"


def _filled(site: Site) -> str:
    value = site.attribute("value", np.zeros(1, FLOAT32))
    if (shape := site.copied_shape(0)) is None:
        site.has_rank(len(sizes := site.sizes(0, "shape")))
        shape = written(sizes)
    fill = short_float(value.item()) if value.dtype == FLOAT32 else value.item()
    return f"full({shape}, {written(fill)}, {dtype_text(value.dtype)})"


def _range(site: Site) -> str:
    dtype, roles = site.value(0).dtype, ("start", "limit", "step")
    bounds = ", ".join(written(site.sizes(at, role)[0]) for at, role in enumerate(roles))
    site.has_rank(1)
    function = "arange" if dtype.kind in "iu" else "onnx_float_range"
    return f"{function}({bounds}{'' if dtype == INT64 else f', {dtype_text(dtype)}'})"


def _eye(site: Site) -> str:
    x, code = site[0], site.attribute("dtype", None)
    dtype = f"{x}.dtype" if code is None else dtype_text(dtype_of(code))
    rows, columns = f"arange({x}.shape[0])[:, None]", f"arange({x}.shape[1])"
    return f"astype({rows} + {site.text('k', 0)} == {columns}, {dtype})"


def _triangle(site: Site) -> str:
    diagonal = f", {written(site.sizes(1, 'diagonal')[0])}" if site.has(1) else ""
    return f"{'triu' if site.flag('upper', 1) else 'tril'}({site[0]}{diagonal})"


def _concat(site: Site) -> str:
    return f"concat([{', '.join(map(str, site.inputs))}], {site.text('axis')})"


RULES: dict[str, Rule] = {
    "Constant": _constant,
    "Identity": lambda site: site[0],
    "Shape": _shape,
    "Size": lambda site: f'astype({site[0]}.size, "int64")',
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": lambda site: _along_axes("expand_dims", site, 1),
    "Transpose": _transpose,
    "Concat": _concat,
    "Split": _split,
    "Expand": _expand,
    "Tile": _tile,
    "Pad": _pad,
    "ConstantOfShape": _filled,
    "Range": _range,
    "EyeLike": _eye,
    "Trilu": _triangle,
}
