"""softmax and log_softmax over the stored entries of each lane.

As in the dense ones, the largest entry is kept apart, so that no derivative cancels where it
dominates.
"""

import math

from gradwire_ops.catalog.numerics.scatters import argmax_by_row
from gradwire_ops.catalog.ops.exponentials import exp, log1p
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import equal, stop_gradient, where
from gradwire_ops.primitives.indexing import gather, scatter_sum
from gradwire_ops.primitives.sparse import TABLE_ROWS_PER_ENTRY, SparseNode
from gradwire_ops.primitives.views import positions


def sparse_softmax(x: SparseNode, axis: int, logarithm: bool) -> Node:
    """The values, for distinct entries and a sparse axis."""
    pattern, values = x.pattern, x.values
    others = tuple(other for other in range(pattern.sparse_dim) if other != axis)
    lanes = pattern.extent(others)
    if lanes <= TABLE_ROWS_PER_ENTRY * pattern.capacity:
        ids = pattern.keys(others)
    else:
        ids, lanes = pattern.ranks(others), pattern.capacity
    is_top = equal(
        gather(argmax_by_row(values, ids, lanes), ids), positions(x.graph, values.shape, 0)
    )
    peaks = scatter_sum(where(is_top, values, 0), ids, lanes)
    gaps = where(is_top, 0, values - gather(peaks, ids))
    rest = scatter_sum(where(is_top, 0, exp(gaps)), ids, lanes)
    # As in a dense lane, NaN spreads, and -inf alone has no shares.
    rest = rest + stop_gradient(where(peaks > -math.inf, 0, peaks.filled(math.nan)))
    return gaps - gather(log1p(rest), ids) if logarithm else exp(gaps) * gather(1 / (1 + rest), ids)
