"""Ops that read or add at positions given by an integer tensor."""

from collections.abc import Sequence
from math import prod

import numpy as np

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Operand, Sample
from gradwire_ops.catalog.declaring.families import Family, X, without
from gradwire_ops.catalog.declaring.operands import Dense, as_node, checked_axis, unify
from gradwire_ops.errors import ShapeMismatchError
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import General
from gradwire_ops.graph.shaping import REDUCES_LANES, Groups, IndexValues, numbered
from gradwire_ops.primitives.arithmetic import equal, where
from gradwire_ops.primitives.indexing import checked_indices, gather, scatter_sum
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


def take_jointly(x: Node, axes: Sequence[int], indices: Sequence[Node], at: int) -> Node:
    """`x` at checked `indices` along `axes`. Their broadcast shape stands at axis `at`."""
    flat = indices[0]
    for axis, index in zip(axes[1:], indices[1:], strict=True):
        flat = flat * quantity(flat, x.shape[axis]) + index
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


def _take_along_axis(x: Dense, indices: Dense, axis: int) -> Node:
    table = as_node(x)
    if len(indices.shape) != table.ndim:
        raise ShapeMismatchError(
            f"indices, of shape {list(indices.shape)}, must have the rank of x, {list(x.shape)}",
            "inputs.indices",
        )
    axis = checked_axis(axis, table.ndim)
    picks = _checked(indices, table, axis)
    shape = broadcast_shapes(resized(table.shape, axis, picks.shape[axis]), picks.shape)
    if shape == resized(table.shape, axis, 1) and table.dtype not in COMPLEXES:
        hits = equal(positions(x.graph, table.shape, axis), picks)
        return _PICK(table, hits, axes=(axis,))
    coordinates = [
        picks if along == axis else positions(x.graph, resized((1,) * len(shape), along, n), along)
        for along, n in enumerate(table.shape)
    ]
    return take_jointly(table, range(table.ndim), coordinates, 0)


def _index_add(x: Dense, indices: Dense, values: Dense, axis: int) -> Node:
    base, added = unify([x, values])
    axis = checked_axis(axis, base.ndim)
    ids = _checked(indices, base, axis)
    shape = resized(base.shape, axis, *ids.shape)
    if broadcast_shapes(shape, added.shape) != shape:
        raise ShapeMismatchError(
            f"values has shape {list(added.shape)}; with x {list(base.shape)} and indices "
            f"{list(ids.shape)} on axis {axis} it must broadcast to {list(shape)}",
            "inputs.values",
        )
    rows = move_axis(reshape(broadcast(added, shape), resized(base.shape, axis, ids.size)), axis, 0)
    return base + move_axis(scatter_sum(rows, reshape(ids, (ids.size,)), base.shape[axis]), 0, axis)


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
_INDICES = Operand("indices", role="indices")

family.add(
    "take",
    "The slices of x at indices along an axis. Negative indices count from the end.",
    _take,
    (X, _INDICES),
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
    (X, _INDICES),
    (
        Sample({"x": (2, 3), "indices": (2, 4)}, index_bound=3),
        Sample({"x": (3, 4), "indices": (3, 1)}, index_bound=4),
        Sample({"x": (3, 2), "indices": (2, 1)}, {"axis": 0}, index_bound=3),
    ),
    attrs=(Attr("axis", attrs.INTEGER, "the axis that indices index", -1),),
    dtypes=ALL,
)
family.add(
    "index_add",
    "x with the slices of values added at indices along an axis. Repeated indices add up.",
    _index_add,
    (X, _INDICES, Operand("values")),
    (
        Sample({"x": (3, 2), "indices": (4,), "values": (4, 2)}, index_bound=3),
        Sample({"x": (2, 3), "indices": (2,), "values": ()}, {"axis": 1}, index_bound=3),
        Sample({"x": (3,), "indices": (0,), "values": (0,)}, index_bound=3),
    ),
    attrs=(Attr("axis", attrs.INTEGER, "the axis that indices index", 0),),
    dtypes=ALL,
)
