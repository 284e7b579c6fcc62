"""Matrix products, cut into pieces for the runtime's own threads."""

from functools import partial
from itertools import pairwise

import numpy as np

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.cpu.workers import Workers
from gradwire_ops.graph.node import Node
from gradwire_ops.tensor.dense import Array

# In multiply-adds: the least that repays a thread, and the most between two looks at the stop flag.
_LEAST_PIECE = 2**21
_LARGEST_PIECE = 2**33
# A product with a vector is bound by memory, so it repays a thread sooner.
_LEAST_WIDTH = 8
# Only an inner axis this much longer than the others is cut, since each piece needs a result.
_LONG_INNER = 16


def scratch_bytes(node: Node, workers: Workers) -> int:
    pieces, cuts_inner = _pieces(node, workers)
    return pieces * node.nbytes if cuts_inner else 0


def multiply(node: Node, x: Array, y: Array, context: RunContext, workers: Workers) -> Array:
    output = context.empty(node.shape, node.dtype)
    pieces, cuts_inner = _pieces(node, workers)
    if pieces == 1:
        np.matmul(x, y, out=output)
        return output

    def product(left: Array, right: Array, out: Array) -> None:
        context.stop.check()
        with np.errstate(all="ignore"):
            np.matmul(left, right, out=out)

    def spans(extent: int) -> list[slice]:
        edges = dict.fromkeys(extent * piece // pieces for piece in range(pieces + 1))
        return [slice(*pair) for pair in pairwise(edges)]

    if cuts_inner:
        parts = context.empty((pieces, *node.shape), node.dtype)
        cuts = zip(spans(x.shape[-1]), parts, strict=True)
        workers.each(partial(product, x[..., cut], y[..., cut, :], part) for cut, part in cuts)
        np.add.reduce(parts, dtype=node.dtype, out=output)
    elif output.ndim > 2 and len(output) >= pieces:
        workers.each(partial(product, x[cut], y[cut], output[cut]) for cut in spans(len(output)))
    elif output.shape[-2] >= output.shape[-1]:
        rows = spans(output.shape[-2])
        workers.each(partial(product, x[..., cut, :], y, output[..., cut, :]) for cut in rows)
    else:
        columns = spans(output.shape[-1])
        workers.each(partial(product, x, y[..., cut], output[..., cut]) for cut in columns)
    return output


def _pieces(node: Node, workers: Workers) -> tuple[int, bool]:
    if not workers.own_blas:
        return 1, False
    (rows, columns), inner = node.shape[-2:], node.inputs[0].shape[-1]
    work = node.size * inner * max(1, _LEAST_WIDTH // min(rows, columns))
    rounds = -(-work // (_LARGEST_PIECE * workers.count))
    pieces = max(1, min(workers.count * rounds, work // _LEAST_PIECE))
    return pieces, pieces > 1 and inner >= _LONG_INNER * max(rows, columns, pieces)
