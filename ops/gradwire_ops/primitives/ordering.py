"""Positions that follow from comparing values: a sort's, and the largest of each group's."""

from typing import Any

import numpy as np

from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Primitive
from gradwire_ops.graph.shaping import WITHIN_LANES, Shaping, all_batched
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.indexing import in_one_table
from gradwire_ops.primitives.leaves import constant, quantity
from gradwire_ops.primitives.views import flip, positions, reshape
from gradwire_ops.tensor.dtypes import INT64, UINT64

# In elements: what a comparison and a move are worth.
_SORTING_COST = 16


def argsort(x: Node, axis: int, descending: bool = False) -> Node:
    """Stable. NaN is the largest."""
    extent = x.shape[axis]
    if extent < 2:
        return x.filled(0, INT64)
    if descending:
        backwards = flip(argsort(flip(x, [axis]), axis), [axis])
        return quantity(backwards, extent - 1) - backwards
    return ARGSORT(x, dtype=INT64, axes=(axis,), extent=extent)


def scatter_argmax(values: Node, ids: Node, rows: int) -> Node:
    """For each row, the place of the first largest of the `values` that have its id, or -1.

    Both are 1-D, and NaN is the largest.
    """
    if not values.size:
        return constant(values.graph, -1, INT64, (rows,))
    return SCATTER_ARGMAX(values, ids, dtype=INT64, rows=rows)


def _evaluate_argsort(xp: Any, node: Node, x: Any) -> Any:
    return xp.argsort(x, axis=node.attrs.axes[0], kind="stable")


def _evaluate_argmax(xp: Any, node: Node, values: Any, ids: Any) -> Any:
    """In the dtypes for which CuPy has atomics. The id -1 names a spare row."""
    count, rows = len(values), node.size + 1
    ids = xp.where(ids < 0, node.size, ids)
    places = xp.arange(count, dtype=UINT64)
    if values.dtype.kind == "f":
        keys, peaks = (
            xp.where(xp.isnan(values), np.inf, values),
            xp.full(rows, -np.inf, values.dtype),
        )
        ranks = xp.where(xp.isnan(values), places, places + count)
    else:
        keys, peaks, ranks = values.astype(UINT64), xp.zeros(rows, UINT64), places + count
        keys = keys ^ np.uint64(2**63) if values.dtype.kind == "i" else keys
    xp.maximum.at(peaks, ids, keys)
    firsts = xp.full(rows, 2 * count, UINT64)
    xp.minimum.at(firsts, ids, xp.where(keys == peaks[ids], ranks, np.uint64(2 * count)))
    return xp.where(firsts < 2 * count, firsts.astype(INT64) % count, -1)[:-1]


def _batch_argmax(node: Node, *inputs: Node) -> Node:
    (values, ids), rows = all_batched(node, inputs), node.attrs.rows
    count, length = values.shape
    flat = scatter_argmax(reshape(values, (values.size,)), in_one_table(ids, rows), count * rows)
    found = reshape(flat, (count, rows))
    return where(
        found < 0, found, found - positions(ids.graph, found.shape, 0) * quantity(found, length)
    )


ARGSORT = Primitive(
    "argsort",
    WITHIN_LANES,
    attributes=("axes", "extent"),
    evaluate=_evaluate_argsort,
    scratch=lambda node: 3 * node.nbytes,
    work=lambda node: _SORTING_COST * node.size * node.attrs.extent.bit_length(),
)
SCATTER_ARGMAX = Primitive(
    "scatter_argmax",
    Shaping(lambda attrs, values, ids: (attrs.rows,), _batch_argmax),
    attributes=("rows",),
    evaluate=_evaluate_argmax,
    scratch=lambda node: 64 * node.inputs[0].size + 5 * node.nbytes,
    work=lambda node: _SORTING_COST * node.inputs[0].size + node.size,
)
