"""Writes into the rows of a table that keep the last, the largest or the smallest of several."""

from math import prod

from gradwire_ops.catalog.numerics.kinks import with_derivatives_of
from gradwire_ops.catalog.ops.selection import maximum, minimum
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import equal, quotient, stop_gradient, where
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.indexing import gather, scatter_sum
from gradwire_ops.primitives.leaves import iota, quantity
from gradwire_ops.primitives.ordering import scatter_argmax
from gradwire_ops.primitives.views import positions, reshape
from gradwire_ops.tensor.dtypes import INEXACT, INT64


def written(table: Node, ids: Node, values: Node, combine: str | None) -> Node:
    """`table`, with each row of `values` put in the row that it has the id of."""
    if combine == "add":
        return table + scatter_sum(values, ids, table.shape[0])
    if combine is None:
        last = scatter_argmax(iota(ids.graph, ids.size), ids, table.shape[0])
        return (last < 0).by_row(table, gather(values, last))
    return _extreme(table, ids, values, combine == "max")


def argmax_by_row(values: Node, ids: Node, rows: int) -> Node:
    """For each cell of a table, the first row of `values` with the largest for it, or -1."""
    if values.ndim == 1:
        return scatter_argmax(values, ids, rows)
    places = _flat_argmax(values, ids, rows)
    found = where(
        places < 0, places, quotient(places, quantity(places, max(prod(values.shape[1:]), 1)))
    )
    return reshape(found, (rows, *values.shape[1:]))


def _flat_argmax(values: Node, ids: Node, rows: int) -> Node:
    width, row = prod(values.shape[1:]), reshape(cast(ids, INT64), (ids.size, 1))
    cells = where(
        row < 0, row, row * quantity(row, width) + positions(ids.graph, (ids.size, width), 1)
    )
    return scatter_argmax(
        reshape(values, (values.size,)), reshape(cells, (cells.size,)), rows * width
    )


def _extreme(table: Node, ids: Node, values: Node, larger: bool) -> Node:
    """Ties share the gradient evenly, the table's own element among them."""
    rows, fixed = table.shape[0], stop_gradient(values)
    places = _flat_argmax(
        fixed if larger else -fixed if fixed.dtype in INEXACT else ~fixed, ids, rows
    )
    best = reshape(gather(reshape(fixed, (values.size,)), places), table.shape)
    own = stop_gradient(table)
    extreme = (maximum if larger else minimum)(own, best, "x")
    peak = where(reshape(places, table.shape) < 0, own, extreme)
    if table.dtype not in INEXACT:
        return peak
    stays, ties = equal(own, peak), equal(fixed, gather(peak, ids))
    count = cast(stays, table.dtype) + scatter_sum(cast(ties, table.dtype), ids, rows)
    shared = where(stays, table, 0) + scatter_sum(where(ties, values, 0), ids, rows)
    return with_derivatives_of(peak, shared / count)
