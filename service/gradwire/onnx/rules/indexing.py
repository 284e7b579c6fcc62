"""Operators that read or write at indices."""

from gradwire.onnx.numbers import Formula, Number, call, written
from gradwire.onnx.site import Rule, Site
from gradwire_ops.tensor.dense import MAX_RANK

# Exporters write "to the end" as the largest or smallest integer of 32 or 64 bits.
_FAR = 2**31 - 1
_REDUCTIONS = {name: f'"{name}"' for name in ("add", "mul", "max", "min", "mean")} | {
    "none": "None"
}


def _slice(site: Site) -> str:
    starts, ends = site.sizes(1, "starts"), site.sizes(2, "ends")
    axes = site.settled(3, "axes") if site.has(3) else range(len(starts))
    steps = site.sizes(4, "steps") if site.has(4) else [1] * len(starts)
    parts = {
        axis: _bounds(f"{site[0]}.shape[{written(axis)}]", *x)
        for axis, *x in zip(axes, starts, ends, steps, strict=True)
    }
    if site.value(0).type.shape is not None:
        site.has_rank(site.value(0).rank)
    return _subscript(site, parts)


def _bounds(extent: str, start: Number, end: Number, step: Number) -> str:
    if isinstance(step, Formula):
        return ":".join(map(written, (start, end, step)))
    is_to_the_end = not isinstance(end, Formula) and (end >= _FAR if step > 0 else end <= -_FAR)
    first = "" if start == 0 and step > 0 else written(start)
    if step < 0 and not isinstance(start, Formula) and start < -1:  # Python would give nothing.
        first = f"({first} if {extent} >= {-start} else 0)"
    return f"{first}:{'' if is_to_the_end else written(end)}{'' if step == 1 else f':{step}'}"


def _subscript(site: Site, parts: dict[int, str]) -> str:
    if not parts:
        return site[0]
    if max(map(abs, parts)) > MAX_RANK:
        raise ValueError(f"no tensor has an axis {max(parts, key=abs)}")
    if max(parts) < 0:
        return f"{site[0]}[..., {', '.join(parts.get(axis, ':') for axis in range(min(parts), 0))}]"
    if min(parts) < 0 or site.value(0).type.shape is not None:
        parts = {site.axis(axis): part for axis, part in parts.items()}
    return f"{site[0]}[{', '.join(parts.get(axis, ':') for axis in range(max(parts) + 1))}]"


def _gather(site: Site) -> str:
    index, axis = site.value(1).firm, site.attribute("axis", 0)
    if index is not None and not index.elements.ndim:
        return _subscript(site, {axis: written(index.elements)})
    return f"take({site[0]}, {site[1]}, {written(axis)})"


def _gather_elements(site: Site) -> str:
    return f"onnx_gather_elements({site[0]}, {site[1]}, {site.text('axis', 0)})"


def _scatter_elements(site: Site) -> str:
    rows = f"onnx_coordinates({site[1]}, {site.text('axis', 0)})"
    reduction = site.choice("reduction", "none", _REDUCTIONS)
    return f"onnx_scatter({site[0]}, {rows}, {site[2]}, {reduction})"


def _scatter(site: Site) -> str:
    reduction = site.choice("reduction", "none", _REDUCTIONS)
    operands = f"{site[0]}, {site[1]}, {site[2]}"
    return (
        f"index_put({operands})"
        if reduction == "None"
        else f"onnx_scatter({operands}, {reduction})"
    )


def _one_hot(site: Site) -> str:
    values, axis = site[2], site.attribute("axis", -1)
    if (shape := site.declared_shape(1)) is None:
        depth = written(call("int", site.sizes(1, "depth")[0]))
    else:
        depth = written(shape[axis])
        values = f'require({values}, floor({site[1]}) == {depth}, "OneHot has another depth")'
    if site.value(0).type.shape is not None:
        site.has_rank(site.value(0).rank + 1)
    return f"onnx_one_hot({site[0]}, {depth}, {values}, {written(axis)})"


def _reverse_sequence(site: Site) -> str:
    return f"onnx_reverse_sequence({site[0]}, {site[1]}, {site.text('time_axis', 0)})"


RULES: dict[str, Rule] = {
    "Slice": _slice,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": lambda site: f"onnx_gather({site[0]}, {site[1]}, {site.text('batch_dims', 0)})",
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter,
    "OneHot": _one_hot,
    "ReverseSequence": _reverse_sequence,
}
