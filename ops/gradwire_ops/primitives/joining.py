"""Concatenation, which is linear in all its inputs together."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from gradwire_ops.graph.flow import Flow, mask_of, value_of
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Flows, Primitive, Rounding
from gradwire_ops.graph.shaping import Groups, IndexValues, Shaping, all_batched
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.leaves import full_like
from gradwire_ops.primitives.views import pad_axis, resized, slice_axis
from gradwire_ops.tensor.dtypes import BOOL

_MOST_FUSED_PIECES = 4


def concat(pieces: Sequence[Node], axis: int) -> Node:
    first = pieces[0]
    kept = tuple(piece for piece in pieces if piece.shape[axis]) or (first,)
    if len(kept) == 1:
        return kept[0]
    edges = tuple(accumulate((piece.shape[axis] for piece in kept), initial=0))
    return CONCAT(*kept, axis=axis, edges=edges)


def _by_padding(node: Node) -> Node | None:
    """The same values from ops that fuse, at a cost that grows with the number of pieces."""
    if len(node.inputs) > _MOST_FUSED_PIECES:
        return None
    axis, edges = node.attrs.axis, node.attrs.edges
    result = None
    for piece, start, stop in zip(node.inputs, edges, edges[1:], strict=False):
        margins = axis, start, edges[-1] - stop
        placed = pad_axis(piece, *margins)
        inside = pad_axis(full_like(piece, True, BOOL), *margins)
        result = placed if result is None else where(inside, placed, result)
    return result


def _own_place(node: Node, position: int, values: IndexValues) -> Groups:
    places = list(np.indices(node.inputs[position].shape, sparse=True))
    places[node.attrs.axis] += node.attrs.edges[position]
    return Groups(None, np.ravel_multi_index(places, node.shape))


@dataclass(frozen=True, eq=False, repr=False)
class _Concat(Primitive):
    @property
    def keeps_masks(self) -> bool:
        return True

    def push(self, node: Node, tangents: Flows) -> Flows:
        value = concat(list(map(value_of, tangents, node.inputs)), node.attrs.axis)
        if all(tangent is not None and tangent.mask is None for tangent in tangents):
            return [Flow(value)]
        masks = list(map(mask_of, tangents, node.inputs))
        return [Flow(value, concat(masks, node.attrs.axis), zeroed=True)]

    def pull_one(self, node: Node, cotangent: Flow, position: int) -> Flow:
        axis, edges = node.attrs.axis, node.attrs.edges
        return cotangent.moved(lambda g: slice_axis(g, axis, *edges[position : position + 2]))


CONCAT = _Concat(
    "concat",
    Shaping(
        lambda attrs, first, *others: resized(first.shape, attrs.axis, attrs.edges[-1]),
        lambda node, *pieces: concat(all_batched(node, pieces), node.attrs.axis + 1),
        _own_place,
    ),
    attributes=("axis", "edges"),
    rounding=Rounding.MOVES,
    evaluate=lambda xp, node, *pieces: xp.concatenate(pieces, node.attrs.axis),
    in_kernels=_by_padding,
)
