"""NumPy calls that could take seconds, made as many short ones with a checkpoint between them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gradwire_ops.backends.tiling import BLAS_COSTS, Tiling
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Elementwise, Form
from gradwire_ops.interruption import checkpoint
from gradwire_ops.plan.strided import suits_blas
from gradwire_ops.primitives.matmul import MATMUL
from gradwire_ops.primitives.reductions import MAX, MIN, neutral_element
from gradwire_ops.primitives.views import SUM
from gradwire_ops.tensor.blocks import blocks
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import COMPLEXES, widest

# In additions: the most that is left to one call. A block is in elements.
_LONGEST_CALL = 2**28
_BLOCK = 2**18
_COMBINERS: dict[object, np.ufunc] = {SUM: np.add, MAX: np.maximum, MIN: np.minimum}


class LongCall(NamedTuple):
    """`run` takes the node's operands, and holds `scratch` bytes beside its result."""

    run: Callable[..., Array]
    scratch: int


def long_call(node: Node) -> LongCall | None:
    """`None` if the node is quick, or is not of a kind that can be cut from outside."""
    scratch = node.op.scratch(node)
    if isinstance(node.op, Elementwise):
        if node.size * node.op.cost * (8 if node.dtype in COMPLEXES else 1) > _LONGEST_CALL:
            return LongCall(partial(_elementwise, node), scratch + _BLOCK * node.dtype.itemsize)
    elif node.op.form is Form.REDUCTION and node.inputs[0].size > _LONGEST_CALL:
        return LongCall(partial(_reduction, node), scratch + _BLOCK * widest(node.dtype).itemsize)
    elif node.op is MATMUL:
        whole = Tiling.whole(node)
        without_blas = whole.shortened(None)
        if without_blas == whole:
            return None
        tilings = whole.shortened(BLAS_COSTS.get(node.dtype)), without_blas
        sums = [tiling.scratch_bytes(node.dtype) for tiling in tilings if tiling.counts[-1] > 1]
        return LongCall(partial(_product, node, *tilings), scratch + max(sums, default=0))
    return None


def _elementwise(node: Node, *operands: Array) -> Array:
    assert node.op.evaluate is not None
    result = np.empty(node.shape, node.dtype)
    for block in blocks(node.shape, _BLOCK):
        result[block] = node.op.evaluate(np, node, *(operand[block] for operand in operands))
    return result


def _reduction(node: Node, x: Array) -> Array:
    """Its operand may be a broadcast, and so far larger than memory."""
    combine, dtype = _COMBINERS[node.op], widest(node.dtype) if node.op is SUM else node.dtype
    result, axes = np.full(node.shape, neutral_element(node), dtype), node.attrs.axes
    for block in blocks(x.shape, _BLOCK):
        part = result[tuple(slice(1) if at in axes else cut for at, cut in enumerate(block))]
        combine(part, combine.reduce(x[block], axes, dtype, keepdims=True), out=part)
    return result.astype(node.dtype, copy=False)


def _product(node: Node, for_blas: Tiling, for_loop: Tiling, x: Array, y: Array) -> Array:
    # Given other strides, NumPy may run its own loop on floats too.
    fast = all(suits_blas(a.shape, [s // a.itemsize for s in a.strides]) for a in (x, y))
    tiling = for_blas if fast else for_loop
    result, inner_spans = np.empty(node.shape, node.dtype), tiling.spans(-1)
    for block in tiling.blocks():
        (*batch, rows, columns), target = block, result[block]
        for position, inner in enumerate(inner_spans):
            checkpoint()
            left, right = x[(*batch, rows, inner)], y[(*batch, inner, columns)]
            if position:
                target += np.matmul(left, right)
            else:
                np.matmul(left, right, out=target)
    return result
