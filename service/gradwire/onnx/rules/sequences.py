"""Sequences of tensors, as lists."""

from dataclasses import replace

from gradwire.onnx.numbers import written
from gradwire.onnx.site import Rule, Site
from gradwire.onnx.values import Type, objects


def _position(site: Site, at: int) -> str:
    return written(site.sizes(at, "position")[0])


def _insert(site: Site) -> str:
    if site.value(0).type.shape is None:  # An empty list tells ONNX nothing of its items.
        site.types[0] = replace(site.value(1).type.with_rank_only(), is_list=True)
    if not site.has(2):
        return f"{site[0]} + [{site[1]}]"
    return f"{site[0]}[:{_position(site, 2)}] + [{site[1]}] + {site[0]}[{_position(site, 2)}:]"


def _split(site: Site) -> str:
    x, axis = site.value(0), site.text("axis", 0)
    sizes = site.known(1, "sizes").elements if site.has(1) else objects(1)
    if sizes.ndim:
        return f"onnx_chunks({x}, {written(sizes)}, {axis})"
    # ONNX says that keepdims counts only with no sizes, but PyTorch writes `unbind` with a 1.
    if sizes.item() == 1 and not site.flag("keepdims", 1):
        shape = x.type.with_rank_only().shape
        site.types[0] = Type(x.dtype, shape and shape[1:], is_list=True)
        return f"list(moveaxis({x}, {axis}, 0))"
    count = f"-(-{x}.shape[{axis}] // ({written(sizes)}))"
    return f"onnx_chunks({x}, [{written(sizes)}] * {count}, {axis})"


def _join(site: Site) -> str:
    return f"{'stack' if site.flag('new_axis') else 'concat'}({site[0]}, {site.text('axis')})"


RULES: dict[str, Rule] = {
    "SequenceEmpty": lambda site: "[]",
    "SequenceConstruct": lambda site: f"[{', '.join(map(str, site.inputs))}]",
    "SequenceInsert": _insert,
    "SequenceAt": lambda site: f"{site[0]}[{_position(site, 1)}]",
    "SequenceLength": lambda site: f'astype(len({site[0]}), "int64")',
    "SplitToSequence": _split,
    "ConcatFromSequence": _join,
}
