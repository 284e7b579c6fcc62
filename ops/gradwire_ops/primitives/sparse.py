"""Sparse tensors in a graph: a pattern, and an ordinary node for the stored values.

Summing is a segment sum over the values and its gradient a gather, so every mode and layout
shares one mechanism and needs no derivative rule of its own.
"""

from dataclasses import dataclass, replace
from math import prod

from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.indexing import gather, scatter_sum
from gradwire_ops.primitives.patterns import PatternNode
from gradwire_ops.primitives.views import reshape, sum_over, with_rank
from gradwire_ops.tensor.dense import Shape, reduced_shape
from gradwire_ops.tensor.dtypes import DType
from gradwire_ops.tensor.structure import Axes, long_axes

# A dense table of all keys replaces a sort while it is at most this many times the entries.
TABLE_ROWS_PER_ENTRY = 8


@dataclass(frozen=True)
class SparseNode:
    """`carrier` holds the values, and is what derivatives are taken of and with respect to.

    If `occupied` is given, `carrier` is a dense table and the stored entries are those rows of
    it. A dense gradient can then be applied without ever finding which rows are occupied.
    """

    pattern: PatternNode
    carrier: Node
    occupied: Node | None = None

    @property
    def values(self) -> Node:
        return self.carrier if self.occupied is None else gather(self.carrier, self.occupied)

    @property
    def graph(self) -> Graph:
        return self.carrier.graph

    @property
    def dtype(self) -> DType:
        return self.carrier.dtype

    @property
    def shape(self) -> Shape:
        return self.pattern.shape

    @property
    def ndim(self) -> int:
        return len(self.pattern.shape)

    def with_values(self, values: Node) -> "SparseNode":
        return SparseNode(self.pattern, values)

    def with_carrier(self, carrier: Node) -> "SparseNode":
        return replace(self, carrier=carrier)


def to_dense(x: SparseNode) -> Node:
    axes = tuple(range(x.pattern.sparse_dim))
    return reshape(scatter_sum(x.values, x.pattern.keys(axes), x.pattern.extent(axes)), x.shape)


def at_entries(dense: Node, pattern: PatternNode) -> Node:
    """The elements of `dense`, which broadcasts to the pattern's shape, at each entry."""
    dense = with_rank(dense, len(pattern.shape))
    axes = long_axes(dense.shape, pattern.sparse_dim)
    table = reshape(dense, (pattern.extent(axes), *dense.shape[pattern.sparse_dim :]))
    return table if not axes and pattern.exact else gather(table, pattern.keys(axes))


def rows_at_entries(dense: Node, pattern: PatternNode, axis: int) -> Node:
    """For each entry, the row of its own matrix in `dense` that its place on `axis` names."""
    axes = (*long_axes(dense.shape, dense.ndim - 2), axis)
    return gather(reshape(dense, (pattern.extent(axes), dense.shape[-1])), pattern.keys(axes))


def sparse_sum(x: SparseNode, axes: Axes, keepdims: bool) -> Node | SparseNode:
    pattern, sparse_dim = x.pattern, x.pattern.sparse_dim
    left = [axis for axis in range(x.ndim) if keepdims or axis not in axes]
    shape = tuple(reduced_shape(x.shape, axes)[axis] for axis in left)
    dense_shape = shape[sum(axis < sparse_dim for axis in left) :]
    values = sum_over(x.values, (axis - sparse_dim + 1 for axis in axes if axis >= sparse_dim))
    values = reshape(values, (pattern.capacity, *dense_shape))

    kept = tuple(axis for axis in range(sparse_dim) if axis not in axes)
    if not kept:
        if not pattern.exact:
            stored = reshape(pattern.keys(()) >= 0, (pattern.capacity, *(1,) * len(dense_shape)))
            values = where(stored, values, 0)
        return reshape(sum_over(values, [0]), shape)
    if len(kept) == sparse_dim:
        return SparseNode(pattern.with_dense_shape(dense_shape), values)

    rows = pattern.extent(kept)
    by_table = 0 < rows <= TABLE_ROWS_PER_ENTRY * pattern.capacity
    if by_table:
        occupied = pattern.occupied_keys(kept)  # First, so that the result's pattern can reuse it.
        table = scatter_sum(values, pattern.keys(kept), rows)
        return SparseNode(pattern.summed(kept, keepdims, shape, by_table), table, occupied)
    result = pattern.summed(kept, keepdims, shape, by_table)
    return SparseNode(result, scatter_sum(values, pattern.ranks(kept), result.capacity))


def as_carrier_of(x: SparseNode, given: Node | SparseNode) -> Node:
    """`given`, matched by coordinate to `x.carrier`. Their shapes are equal but for 1s."""
    if x.occupied is not None:
        return reshape(given if isinstance(given, Node) else to_dense(given), x.carrier.shape)
    pattern = x.pattern
    if isinstance(given, Node):
        axes = long_axes(x.shape, pattern.sparse_dim)
        table = reshape(given, (pattern.extent(axes), *x.carrier.shape[1:]))
        return gather(table, pattern.keys(axes))

    ours, theirs = pattern.match(given.pattern)
    our_extents, their_extents = (
        [side.shape[axis] for axis in long_axes(side.shape, side.sparse_dim)]
        for side in (pattern, given.pattern)
    )
    if len(their_extents) <= len(our_extents):
        rows = given.pattern.capacity
        table = scatter_sum(given.values, theirs, rows)
        rows *= prod(our_extents[len(their_extents) :])
    else:
        rows = pattern.capacity
        table = scatter_sum(given.values, theirs, rows * prod(their_extents[len(our_extents) :]))
    return gather(reshape(table, (rows, *x.carrier.shape[1:])), ours)
