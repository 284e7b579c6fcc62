"""Cuts a matrix product into tiles, each short enough to run without a look at the stop flag."""

from collections.abc import Iterator
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

from gradwire_ops.graph.node import Node
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, DType

# Costs are in float32 multiply-adds by BLAS on one core, where this many take about 0.3 s.
LARGEST_TILE = 3 * 2**32
BLAS_COSTS = {FLOAT32: 1, FLOAT64: 2, COMPLEX64: 4, COMPLEX128: 8}
# A multiply-add in NumPy's own loop, which misses the cache.
_LOOP_COST = 256
# Moving an element to or from memory, in multiply-adds; and starting one matrix of a batch.
_ELEMENT_COST, _MATRIX_COST = 16, 2**11
# Only an inner axis this much longer than the others is cut, since its results must be added up.
LONG_INNER = 16


class Tiling(NamedTuple):
    """`extents` are the batch axes, rows, columns and inner axis, each cut into `counts` spans."""

    extents: Shape
    counts: Shape

    @classmethod
    def whole(cls, node: Node) -> "Tiling":
        return cls((*node.shape, node.inputs[0].shape[-1]), (1,) * (node.ndim + 1))

    @property
    def tile(self) -> list[int]:
        """The extents of the largest."""
        return [-(-extent // count) for extent, count in zip(*self, strict=True)]

    def cut(self, axis: int, times: int) -> "Tiling":
        counts = list(self.counts)
        counts[axis] = min(times * counts[axis], self.extents[axis])
        return Tiling(self.extents, tuple(counts))

    def shortened(self, blas_cost: int | None, cores: int = 1) -> "Tiling":
        """Halved until a tile is short for `cores`. With no `blas_cost`, NumPy's loop runs it."""
        *batch, rows, columns, inner = self.tile
        cost = rows * columns * inner * (blas_cost or _LOOP_COST)
        cost += (rows * inner + inner * columns + rows * columns) * _ELEMENT_COST * (blas_cost or 1)
        if prod(batch) * (cost + _MATRIX_COST) <= LARGEST_TILE * cores:
            return self
        if prod(batch) > 1:
            axis = next(axis for axis, extent in enumerate(batch) if extent > 1)
        elif inner >= LONG_INNER * max(rows, columns):
            axis = -1
        else:
            axis = -3 if rows >= columns else -2
        return self.cut(axis, 2).shortened(blas_cost, cores)

    def scratch_bytes(self, dtype: DType) -> int:
        """Of one tile's product, which NumPy holds while it is added to the earlier ones."""
        return prod(self.tile[:-1]) * dtype.itemsize

    def spans(self, axis: int) -> list[slice]:
        extent, count = self.extents[axis], self.counts[axis]
        return [slice(*pair) for pair in pairwise(extent * i // count for i in range(count + 1))]

    def blocks(self) -> Iterator[tuple[slice, ...]]:
        """Of the result."""
        return product(*map(self.spans, range(len(self.extents) - 1)))
