"""Concatenation, which is linear in all its inputs together."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from gradwire_ops.graph.arithmetic import where
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.leaves import full_like
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Primitive
from gradwire_ops.graph.views import pad_axis, resized, slice_axis
from gradwire_ops.tensor.dtypes import BOOL


def concat(pieces: Sequence[Node], axis: int) -> Node:
    first = pieces[0]
    kept = tuple(piece for piece in pieces if piece.shape[axis]) or (first,)
    if len(kept) == 1:
        return kept[0]
    edges = tuple(accumulate((piece.shape[axis] for piece in kept), initial=0))
    shape = resized(first.shape, axis, edges[-1])
    return first.graph.node(CONCAT, kept, (axis, edges), first.dtype, shape)


def concat_by_padding(node: Node) -> Node:
    """The same values from ops that fuse, at a cost that grows with the number of pieces."""
    axis, edges = node.attrs
    result = None
    for piece, start, stop in zip(node.inputs, edges, edges[1:], strict=False):
        margins = axis, start, edges[-1] - stop
        placed = pad_axis(piece, *margins)
        inside = pad_axis(full_like(piece, True, BOOL), *margins)
        result = placed if result is None else where(inside, placed, result)
    assert result is not None
    return result


@dataclass(frozen=True, eq=False, repr=False)
class _Concat(Primitive):
    def push(self, node: Node, tangents: Sequence[Flow | None]) -> Flow:
        values, masks = [], []
        for piece, tangent in zip(node.inputs, tangents, strict=True):
            values.append(full_like(piece, 0) if tangent is None else tangent.settled())
            if tangent is None or tangent.mask is None:
                masks.append(full_like(piece, tangent is not None, BOOL))
            else:
                masks.append(tangent.mask)
        value = concat(values, node.attrs[0])
        if all(tangent is not None and tangent.mask is None for tangent in tangents):
            return Flow(value)
        return Flow(value, concat(masks, node.attrs[0]), zeroed=True)

    def pull(self, node: Node, cotangent: Flow, position: int) -> Flow:
        axis, edges = node.attrs
        return cotangent.moved(lambda g: slice_axis(g, axis, *edges[position : position + 2]))


CONCAT = _Concat("concat", evaluate=lambda xp, node, *pieces: xp.concatenate(pieces, node.attrs[0]))
