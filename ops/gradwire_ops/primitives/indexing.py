"""Gathers, and the sums that are their transposes. Indexing and sparse ops both rest on them.

Rows are named by a 1-D integer node, `ids`, in which -1 names no row.
"""

from typing import Any

import numpy as np

from gradwire_ops.errors import InvalidRequestError, RefusalError, ShapeMismatchError
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Form, Linear, Primitive, Rounding
from gradwire_ops.graph.shaping import (
    ELEMENTWISE,
    Groups,
    IndexValues,
    Shaping,
    Span,
    all_batched,
    is_batched,
    numbered,
    reached,
)
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.leaves import quantity
from gradwire_ops.primitives.views import move_axis, positions, reshape
from gradwire_ops.tensor.dense import Array, Shape
from gradwire_ops.tensor.dtypes import BOOL, INT32, INT64, widest

_INDICES = "inputs.indices"


def gather(table: Node, ids: Node) -> Node:
    """Row `ids[i]` of `table` for each i, or zeros."""
    return GATHER(table, ids)


def scatter_sum(values: Node, ids: Node, rows: int) -> Node:
    """A table of `rows` rows, to whose row `ids[i]` each `values[i]` is added."""
    if ids.op is EXPAND_RUNS:
        return SEGMENT_SUM(values, *ids.inputs, rows=rows)
    return SCATTER_SUM(values, ids, rows=rows)


def expand_runs(offsets: Node, length: int) -> Node:
    """The ids that are r from `offsets[r]` up to `offsets[r + 1]`, and -1 after the last run."""
    dtype = INT32 if offsets.size < 2**31 else INT64
    return EXPAND_RUNS(offsets, dtype=dtype, length=length)


def checked_indices(
    indices: Node, extent: int, axis: int, is_slice: bool = False, from_end: bool = True
) -> Node:
    """A user's indices, counted from the start. Running it refuses one that is out of range.

    The start of a slice may not count from the end.
    """
    if indices.size and not extent:
        raise ShapeMismatchError(f"every index is out of range: axis {axis} has extent 0", _INDICES)
    lowest = -extent if from_end and not is_slice else 0
    return CHECK_INDICES(
        indices, dtype=INT64, extent=extent, axis=axis, lowest=lowest, is_slice=is_slice, cause=""
    )


def refused_if(x: Node, fails: Node, cause: str) -> Node:
    """`x`, read at an index that is out of range if `fails`, a bool of one element."""
    index = cast(reshape(fails, (1,)), INT64)
    ids = CHECK_INDICES(index, dtype=INT64, extent=1, axis=0, lowest=0, is_slice=False, cause=cause)
    return reshape(gather(reshape(x, (1, x.size)), ids), x.shape)


def out_of_range(check: Node, indices: Any) -> RefusalError:
    """The refusal of the indices that were given to a `CHECK_INDICES`."""
    if check.attrs.cause:
        return InvalidRequestError(check.attrs.cause)
    extent, highest = check.attrs.extent, int(indices.max())
    wrong, axis = highest if highest >= extent else int(indices.min()), check.attrs.axis
    problem = (
        f"index {wrong} is out of range for axis {axis} of extent {extent}"
        if not check.attrs.is_slice
        else f"a slice that moves must lie within axis {axis}, but this one begins at {wrong}"
    )
    limits = f"it must be from {check.attrs.lowest} to {extent - 1}"
    return ShapeMismatchError(f"{problem}: {limits}", _INDICES)


def in_one_table(ids: Node, rows: int) -> Node:
    """A batch of ids, for tables of `rows` rows that stand one below another."""
    wide = cast(ids, INT64)
    shifted = wide + positions(ids.graph, ids.shape, 0) * quantity(wide, rows)
    return reshape(where(wide < 0, wide, shifted), (ids.size,))


def _stacked(x: Node) -> Node:
    return reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))


def _batch_within_rows(node: Node, values: Node, ids: Node) -> Node:
    """With the same ids for the whole batch, it is just part of each row."""
    return move_axis(node.remade([move_axis(values, 0, 1), ids]), 1, 0)


def _batch_gather(node: Node, table: Node, ids: Node) -> Node:
    many_tables, many_ids = is_batched(node, (table, ids))
    if not many_ids:
        return _batch_within_rows(node, table, ids)
    if many_tables:
        rows = gather(_stacked(table), in_one_table(ids, table.shape[1]))
    else:
        rows = gather(table, _stacked(ids))
    return reshape(rows, (ids.shape[0], *node.shape))


def _batch_scatter(node: Node, values: Node, ids: Node) -> Node:
    if ids.ndim == 1:
        return _batch_within_rows(node, values, ids)
    (values, ids), count, rows = all_batched(node, (values, ids)), ids.shape[0], node.attrs.rows
    tables = scatter_sum(_stacked(values), in_one_table(ids, rows), count * rows)
    return reshape(tables, (count, *node.shape))


def _table_shape(attrs: Any, values: Node, ids: Node) -> Shape:
    return (attrs.rows, *values.shape[1:])


def _named_rows(ids: Span, table: Shape) -> tuple[Array, Array | None]:
    """Groups for the rows that the ids name, and for the table."""
    within = numbered(table[1:])

    def spread(rows: Array) -> Array:
        rows = rows.reshape(*rows.shape, *[1] * within.ndim)
        return np.where(rows < 0, -1, rows * within.size + within)

    named, cells = reached(ids, table[0])
    return spread(named), None if cells is None else spread(cells)


def _same_source(node: Node, position: int, values: IndexValues) -> Groups:
    return Groups(*_named_rows(values(node.inputs[1]), node.inputs[0].shape))


def _same_target(node: Node, position: int, values: IndexValues) -> Groups:
    summed, ids = node.inputs
    ids = expand_runs(ids, summed.shape[0]) if node.op is SEGMENT_SUM else ids
    named, cells = _named_rows(values(ids), node.shape)
    return Groups(cells, named)


def _evaluate_gather(xp: Any, node: Node, table: Any, ids: Any) -> Any:
    rows = xp.take(table, ids, axis=0)
    rows[ids < 0] = 0
    return rows


def _scatter(values: Array, ids: Array, node: Node) -> Array:
    # One row too many, which the id -1 names.
    rows = node.shape[0]
    table = np.zeros((rows + 1, *node.shape[1:]), widest(node.dtype))
    (np.logical_or if node.dtype == BOOL else np.add).at(table, ids, values.astype(table.dtype))
    return table[:rows].astype(node.dtype, copy=False)


def _expand(offsets: Array, length: int) -> Array:
    runs = len(offsets) - 1
    ids = np.arange(runs + 1, dtype=INT32 if runs < 2**31 - 1 else INT64)
    ids[runs] = -1
    return np.repeat(ids, np.diff(offsets, append=length))


def _evaluate_check(xp: Any, node: Node, indices: Any) -> Any:
    extent, lowest = node.attrs.extent, int(indices.min())
    if lowest < node.attrs.lowest or int(indices.max()) >= extent:
        raise out_of_range(node, indices)
    wide = xp.asarray(indices, INT64)
    return xp.where(wide < 0, wide + extent, wide) if lowest < 0 else wide.copy()


def _scatter_scratch(node: Node) -> int:
    values = node.inputs[0]
    return (node.size + values.size) * widest(node.dtype).itemsize + 12 * values.shape[0]


GATHER = Linear(
    "gather",
    Shaping(lambda attrs, table, ids: (*ids.shape, *table.shape[1:]), _batch_gather, _same_source),
    rounding=Rounding.MOVES,
    form=Form.GATHER,
    evaluate=_evaluate_gather,
    scratch=lambda node: 9 * node.shape[0] + node.inputs[0].nbytes,
    transposes=(
        lambda node, g: scatter_sum(g, node.inputs[1], rows=node.inputs[0].shape[0]),
        None,
    ),
    drops=True,
)
# The next three are evaluated with NumPy; each backend brings routines of its own for them.
SCATTER_SUM = Linear(
    "scatter_sum",
    Shaping(_table_shape, _batch_scatter, _same_target),
    attributes=("rows",),
    rounding=Rounding.SCATTERED_SUM,
    evaluate=lambda xp, node, values, ids: _scatter(values, ids, node),
    scratch=_scatter_scratch,
    transposes=(lambda node, g: gather(g, node.inputs[1]), None),
    fills=True,
)
SEGMENT_SUM = Linear(
    "segment_sum",
    Shaping(_table_shape, _batch_within_rows, _same_target),
    attributes=("rows",),
    rounding=Rounding.SCATTERED_SUM,
    evaluate=lambda xp, node, values, runs: _scatter(values, _expand(runs, len(values)), node),
    scratch=_scatter_scratch,
    transposes=(
        lambda node, g: gather(g, expand_runs(node.inputs[1], node.inputs[0].shape[0])),
        None,
    ),
    fills=True,
)
EXPAND_RUNS = Primitive(
    "expand_runs",
    Shaping(lambda attrs, offsets: (attrs.length,)),  # A batch shares its sparse patterns.
    attributes=("length",),
    evaluate=lambda xp, node, offsets: _expand(offsets, node.size),
    scratch=lambda node: 32 * node.inputs[0].size,
)
CHECK_INDICES = Primitive(
    "check_indices",
    ELEMENTWISE,
    attributes=("extent", "axis", "lowest", "is_slice", "cause"),
    evaluate=_evaluate_check,
    scratch=lambda node: 17 * node.size,
)
