"""Sequences of tensors, as lists."""

from gradwire.onnx.numbers import written
from gradwire.onnx.site import Rule, Site


def _position(site: Site, at: int) -> str:
    return written(site.sizes(at, "position")[0])


def _insert(site: Site) -> str:
    if not site.has(2):
        return f"{site[0]} + [{site[1]}]"
    return f"{site[0]}[:{_position(site, 2)}] + [{site[1]}] + {site[0]}[{_position(site, 2)}:]"


def _split(site: Site) -> str:
    x, axis = site[0], site.text("axis", 0)
    if not site.has(1):
        return (
            f"split({x}, {x}.shape[{axis}], {axis})"
            if site.flag("keepdims", 1)
            else f"list(moveaxis({x}, {axis}, 0))"
        )
    sizes = site.known(1, "sizes").elements
    if not sizes.ndim:
        count = f"-(-{x}.shape[{axis}] // ({written(sizes)}))"
        return f"onnx_chunks({x}, [{written(sizes)}] * {count}, {axis})"
    return f"onnx_chunks({x}, {written(sizes)}, {axis})"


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
