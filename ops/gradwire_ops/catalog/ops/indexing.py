"""Ops that read at positions given by an integer tensor."""

from collections.abc import Sequence
from math import prod

import numpy as np

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Sample
from gradwire_ops.catalog.declaring.families import INDICES, Family, X, without
from gradwire_ops.catalog.declaring.operands import Dense, as_node, checked_axis
from gradwire_ops.errors import ShapeMismatchError
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import General
from gradwire_ops.graph.shaping import REDUCES_LANES, Groups, IndexValues, numbered
from gradwire_ops.primitives.arithmetic import equal, where
from gradwire_ops.primitives.indexing import checked_indices, gather
from gradwire_ops.primitives.leaves import quantity
from gradwire_ops.primitives.reductions import max_over
from gradwire_ops.primitives.views import (
    broadcast,
    broadcast_shapes,
    move_axis,
    positions,
    reshape,
    resized,
    transpose,
)
from gradwire_ops.tensor.dtypes import ALL, COMPLEXES, extremes

family = Family("Indexing")


def flat_index(extents: Sequence[int], indices: Sequence[Node]) -> Node:
    """The row-major position of coordinates, which broadcast."""
    flat = indices[0]
    for extent, index in zip(extents[1:], indices[1:], strict=True):
        flat = flat * quantity(flat, extent) + index
    return flat


def take_jointly(x: Node, axes: Sequence[int], indices: Sequence[Node], at: int) -> Node:
    """`x` at checked `indices` along `axes`. Their broadcast shape stands at axis `at`."""
    flat = flat_index([x.shape[axis] for axis in axes], indices)
    others = [axis for axis in range(x.ndim) if axis not in axes]
    rest = without(x.shape, axes)
    table = reshape(transpose(x, [*axes, *others]), (prod(x.shape[axis] for axis in axes), *rest))
    rows = move_axis(gather(table, reshape(flat, (flat.size,))), 0, at)
    return reshape(rows, resized(rows.shape, at, *flat.shape))


def _take(x: Dense, indices: Dense, axis: int | None) -> Node:
    table = as_node(x)
    if axis is None:
        table = reshape(table, (table.size,))
    axis = checked_axis(axis or 0, table.ndim)
    return take_jointly(table, [axis], [_checked(indices, table, axis)], axis)


def check_same_rank(x: Node, indices: Dense) -> None:
    if len(indices.shape) != x.ndim:
        raise ShapeMismatchError(
            f"indices, of shape {list(indices.shape)}, must have the rank of x, {list(x.shape)}",
            "inputs.indices",
        )


def coordinates_along(x: Node, picks: Node, axis: int) -> list[Node]:
    """Along each axis of x, for the elements that `picks` name in its lanes."""
    return [
        picks if along == axis else positions(x.graph, resized((1,) * x.ndim, along, n), along)
        for along, n in enumerate(x.shape)
    ]


def along_axis(x: Node, picks: Node, axis: int) -> Node:
    """`take_along_axis`, of indices that are known to be in range."""
    return take_jointly(x, range(x.ndim), coordinates_along(x, picks, axis), 0)


def pick(x: Node, hits: Node, axes: tuple[int, ...]) -> Node:
    """From each lane, the one element that is hit. It keeps the axes, as 1s."""
    return _PICK(x, hits, axes=axes)


def _take_along_axis(x: Dense, indices: Dense, axis: int) -> Node:
    table = as_node(x)
    check_same_rank(table, indices)
    axis = checked_axis(axis, table.ndim)
    picks = _checked(indices, table, axis)
    shape = broadcast_shapes(resized(table.shape, axis, picks.shape[axis]), picks.shape)
    if shape == resized(table.shape, axis, 1) and table.dtype not in COMPLEXES:
        return pick(table, equal(positions(x.graph, table.shape, axis), picks), (axis,))
    return along_axis(table, picks, axis)


def _checked(indices: Dense, x: Node, axis: int) -> Node:
    return checked_indices(as_node(indices), x.shape[axis], axis)


def _pick_value(node: Node) -> Node:
    x, hits = node.inputs
    return max_over(where(hits, x, extremes(x.dtype)[0]), node.attrs.axes)


def _push_pick(t: Flow, out: Node, x: Node, hits: Node) -> Flow:
    return t.moved(lambda v: out.remade((v, hits), v.dtype))


def _where_hit(node: Node, position: int, values: IndexValues) -> Groups:
    lanes = numbered(node.shape)
    return Groups(lanes, np.where(values(node.inputs[1]).high, lanes, -1))


# One element from each lane, as in a cross-entropy. Unlike a gather and its scatter, both
# directions fuse with their neighbours, so the tensor picked from is never stored.
_PICK = General(
    "pick",
    REDUCES_LANES._replace(dependence=_where_hit),
    attributes=("axes",),
    expand=_pick_value,
    jvp=(_push_pick, None),
    vjp=(lambda g, out, x, hits: g.moved(lambda v: broadcast(v, x.shape)).only(hits), None),
)

family.add(
    "take",
    "The slices of x at indices along an axis. Negative indices count from the end.",
    _take,
    (X, INDICES),
    (
        Sample({"x": (3, 2), "indices": (4,)}, {"axis": 0}, index_bound=3),
        Sample({"x": (2, 3, 2), "indices": (2, 2)}, {"axis": 1}, index_bound=3),
        Sample({"x": (2, 3), "indices": ()}, index_bound=6),
        Sample({"x": (3,), "indices": (0,)}, index_bound=3),
    ),
    attrs=(Attr("axis", attrs.INTEGER, "the axis; null flattens x first", None),),
    dtypes=ALL,
)
family.add(
    "take_along_axis",
    "For each lane of x along an axis, the elements at that lane's indices.",
    _take_along_axis,
    (X, INDICES),
    (
        Sample({"x": (2, 3), "indices": (2, 4)}, index_bound=3),
        Sample({"x": (3, 4), "indices": (3, 1)}, index_bound=4),
        Sample({"x": (3, 2), "indices": (2, 1)}, {"axis": 0}, index_bound=3),
    ),
    attrs=(Attr("axis", attrs.INTEGER, "the axis that indices index", -1),),
    dtypes=ALL,
)
