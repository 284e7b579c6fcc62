"""Ops that write at positions given by an integer tensor. They give a new tensor."""

from functools import partial
from math import prod

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Operand, Sample
from gradwire_ops.catalog.declaring.families import INDICES, Family, X
from gradwire_ops.catalog.declaring.operands import Dense, as_node, checked_axis, unify
from gradwire_ops.catalog.numerics.scatters import written
from gradwire_ops.catalog.ops.indexing import check_same_rank, coordinates_along, flat_index
from gradwire_ops.errors import ShapeMismatchError, UnsupportedDtypeError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.indexing import checked_indices
from gradwire_ops.primitives.views import (
    broadcast,
    broadcast_shapes,
    move_axis,
    reshape,
    resized,
    slice_axis,
)
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import ALL, COMPLEXES, REALS

family = Family("Indexing")


def _spread(values: Node, shape: Shape, context: str) -> Node:
    if broadcast_shapes(shape, values.shape) != shape:
        raise ShapeMismatchError(
            f"values has shape {list(values.shape)}; {context} it must broadcast to {list(shape)}",
            "inputs.values",
        )
    return broadcast(values, shape)


def _index_write(combine: str, x: Dense, indices: Dense, values: Dense, axis: int) -> Node:
    base, given = unify([x, values])
    axis = checked_axis(axis, base.ndim)
    ids = checked_indices(as_node(indices), base.shape[axis], axis)
    context = f"with x {list(base.shape)} and indices {list(ids.shape)} on axis {axis}"
    spread = _spread(given, resized(base.shape, axis, *ids.shape), context)
    rows = move_axis(reshape(spread, resized(base.shape, axis, ids.size)), axis, 0)
    table = written(move_axis(base, axis, 0), reshape(ids, (ids.size,)), rows, combine)
    return move_axis(table, 0, axis)


def _put_along_axis(x: Dense, indices: Dense, values: Dense, axis: int, reduce: str | None) -> Node:
    base, given = unify([x, values])
    check_same_rank(base, indices)
    if reduce in ("max", "min") and base.dtype in COMPLEXES:
        raise UnsupportedDtypeError(f"{base.dtype} has no {reduce}", "attrs.reduce")
    axis = checked_axis(axis, base.ndim)
    picks = checked_indices(as_node(indices), base.shape[axis], axis)
    shape = resized(base.shape, axis, picks.shape[axis])
    if broadcast_shapes(shape, picks.shape) != shape:
        raise ShapeMismatchError(
            f"indices, of shape {list(picks.shape)}, must broadcast to {list(shape)}",
            "inputs.indices",
        )
    places = flat_index(base.shape, coordinates_along(base, picks, axis)).broadcast(shape)
    spread = _spread(given, shape, f"with x {list(base.shape)} and indices {list(picks.shape)}")
    table, ids, rows = (reshape(one, (one.size,)) for one in (base, places, spread))
    return reshape(written(table, ids, rows, reduce), base.shape)


def _index_put(x: Dense, indices: Dense, values: Dense, accumulate: bool) -> Node:
    (base, given), rows = unify([x, values]), as_node(indices)
    if not rows.ndim or not 0 < rows.shape[-1] <= base.ndim:
        raise ShapeMismatchError(
            f"indices has shape {list(rows.shape)}; each of its rows must hold from 1 to "
            f"{base.ndim} coordinates of x, {list(base.shape)}",
            "inputs.indices",
        )
    depth, count = rows.shape[-1], prod(rows.shape[:-1])
    columns = (
        reshape(slice_axis(rows, rows.ndim - 1, at, at + 1), (count,)) for at in range(depth)
    )
    checked = [checked_indices(column, base.shape[at], at) for at, column in enumerate(columns)]
    context, rest = f"with x {list(base.shape)} and indices {list(rows.shape)}", base.shape[depth:]
    spread = reshape(_spread(given, (*rows.shape[:-1], *rest), context), (count, *rest))
    table, ids = (
        reshape(base, (prod(base.shape[:depth]), *rest)),
        flat_index(base.shape[:depth], checked),
    )
    return reshape(written(table, ids, spread, "add" if accumulate else None), base.shape)


_INPUTS = X, INDICES, Operand("values")
_SLICES = (
    Sample({"x": (3, 2), "indices": (4,), "values": (4, 2)}, index_bound=3),
    Sample({"x": (2, 3), "indices": (2,), "values": ()}, {"axis": 1}, index_bound=3),
    Sample({"x": (3,), "indices": (0,), "values": (0,)}, index_bound=3),
)
_TIES = "Ties share the gradient evenly, the element of x among them."

for _combine, _summary, _dtypes in [
    (
        "add",
        "x with the slices of values added at indices along an axis. Repeated indices add up.",
        ALL,
    ),
    ("max", f"As index_add, but keeping the largest. {_TIES}", REALS),
    ("min", f"As index_add, but keeping the smallest. {_TIES}", REALS),
]:
    family.add(
        f"index_{_combine}",
        _summary,
        partial(_index_write, _combine),
        _INPUTS,
        _SLICES,
        attrs=(Attr("axis", attrs.INTEGER, "the axis that indices index", 0),),
        dtypes=_dtypes,
    )
family.add(
    "put_along_axis",
    "x with values written where take_along_axis would read. Of repeated plain writes the last "
    "wins, and alone gets a gradient.",
    _put_along_axis,
    _INPUTS,
    (
        Sample({"x": (2, 3), "indices": (2, 4), "values": (2, 4)}, index_bound=3),
        Sample({"x": (3, 2), "indices": (4, 1), "values": ()}, {"axis": 0, "reduce": "add"}, 3),
        Sample({"x": (3,), "indices": (0,), "values": (0,)}, index_bound=3),
    ),
    attrs=(
        Attr("axis", attrs.INTEGER, "the axis that indices index", -1),
        Attr(
            "reduce",
            attrs.choice("add", "max", "min"),
            "how a value meets what is there; null replaces it",
            None,
        ),
    ),
    dtypes=ALL,
)
family.add(
    "index_put",
    "x with values written at the coordinates in the rows of indices. Of repeated plain writes "
    "the last wins, and alone gets a gradient.",
    _index_put,
    _INPUTS,
    (
        Sample({"x": (3, 3), "indices": (7, 2), "values": (7,)}, index_bound=3),
        Sample({"x": (3, 2), "indices": (4, 1), "values": (2,)}, {"accumulate": True}, 3),
        Sample({"x": (3,), "indices": (0, 1), "values": ()}, index_bound=3),
    ),
    attrs=(Attr("accumulate", attrs.FLAG, "add the values instead", False),),
    dtypes=ALL,
)
