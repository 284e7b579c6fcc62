"""Matrix products, shared among the runtime's own threads."""

from itertools import product
from math import prod

import numpy as np

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.backends.tiling import BLAS_COSTS, LONG_INNER, Tiling, multiply_block
from gradwire_ops.graph.node import Node
from gradwire_ops.tensor.dense import Array

# In multiply-adds: the least that repays a thread.
_LEAST_SHARE = 2**21
# A product with a vector is bound by memory, so it repays a thread sooner.
_LEAST_WIDTH = 8


class SharedProduct:
    """Threads take blocks of the result. Where they share the inner axis, each has a result."""

    def __init__(self, node: Node, workers: Workers) -> None:
        self._node, self._workers = node, workers
        tiling, blas_cost = Tiling.whole(node), BLAS_COSTS.get(node.dtype)
        *batch, rows, columns, inner = tiling.extents
        work = node.size * inner * max(1, _LEAST_WIDTH // min(rows, columns))
        blas_shares = blas_cost is not None and not workers.own_blas
        self._threads = 1 if blas_shares else max(1, min(workers.count, work // _LEAST_SHARE))
        self._results = 1
        if inner >= LONG_INNER * max(rows, columns, self._threads):
            axis, self._results = -1, self._threads
        elif batch and batch[0] >= self._threads:
            axis = 0
        else:
            axis = -3 if rows >= columns else -2
        cores = workers.count if blas_shares else 1
        self._tiling = tiling = tiling.cut(axis, self._threads).shortened(blas_cost, cores)
        self._is_whole = prod(tiling.counts) == 1
        self.scratch = self._results * node.nbytes if self._results > 1 else 0
        if tiling.counts[-1] > self._results:
            self.scratch += self._threads * tiling.scratch_bytes(node.dtype)

    def run(self, x: Array, y: Array, context: RunContext) -> Array:
        node, count = self._node, self._results
        output = context.empty(node.shape, node.dtype)
        if self._is_whole:
            np.matmul(x, y, out=output)
            return output
        results = context.empty((count, *node.shape), node.dtype) if count > 1 else output[None]
        inner = self._tiling.spans(-1)
        remaining = product(self._tiling.blocks(), range(count))

        def drain() -> None:
            with np.errstate(all="ignore"):
                for block, at in remaining:
                    multiply_block(x, y, results[at], block, inner[at::count], context.stop.check)

        self._workers.share(drain, self._threads)
        if count > 1:
            np.add.reduce(results, dtype=node.dtype, out=output)
        return output
