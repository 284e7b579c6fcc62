"""The batched matrix product."""

from math import prod

from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Linear, Rounding
from gradwire_ops.graph.shaping import Groups, IndexValues, Shaping, numbered
from gradwire_ops.primitives.views import (
    broadcast,
    broadcast_shapes,
    matrix_transpose,
    move_axis,
    reshape,
    resized,
    sum_over,
)
from gradwire_ops.tensor.dtypes import FLOATS, INEXACT

# In multiply-adds: up to this, calling BLAS for each matrix of a batch takes longer than the work.
_TINY = 256
# In a batch, vectors this long are kept whole, as kernels would lay them out.
_LONG_VECTOR = 16


def matmul(x: Node, y: Node) -> Node:
    """Both have rank 2 or more, one dtype and matching inner extents. Batch axes broadcast."""
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    (rows, inner), columns = x.shape[-2:], y.shape[-1]
    if batch and prod(y.shape[:-2]) == 1 and inner != 1:
        # One tall product: faster, and the gradient of y then needs no copy per batch.
        tall = matmul(reshape(x, (prod(x.shape[:-1]), inner)), reshape(y, y.shape[-2:]))
        return reshape(tall, (*batch, rows, columns))
    return MATMUL(broadcast(x, (*batch, rows, inner)), broadcast(y, (*batch, inner, columns)))


def _batch(node: Node, x: Node, y: Node) -> Node:
    if x.ndim > 2 or x.shape[-1] == 1:  # An outer product fuses best with no reshape after it.
        return matmul(x, y)
    count, inner, columns = y.shape
    if columns == 1 and x.shape[0] >= _LONG_VECTOR:
        return matrix_transpose(matmul(matrix_transpose(y), matrix_transpose(x)))
    # The matrices of y, side by side, are one matrix.
    wide = matmul(x, reshape(move_axis(y, 0, 1), (inner, count * columns)))
    return move_axis(reshape(wide, (x.shape[0], count, columns)), 1, 0)


def _same_row_or_column(node: Node, position: int, values: IndexValues) -> Groups:
    lines = numbered(node.shape, ignoring=[-1 - position])
    return Groups(lines, lines)


def _as_sum(node: Node) -> Node | None:
    """Where BLAS has no routine, or the product is better off fused with its neighbours."""
    x, y = node.inputs
    (rows, inner), columns = x.shape[-2:], y.shape[-1]
    if inner == 1:
        return x * y
    is_tiny = prod(node.shape[:-2]) > 1 and rows * inner * columns <= _TINY
    if node.dtype in INEXACT and not (node.dtype in FLOATS and (is_tiny or rows * columns == 1)):
        return None
    terms = reshape(x, (*x.shape, 1)) * reshape(y, resized(y.shape, y.ndim - 2, 1, inner))
    return reshape(sum_over(terms, [terms.ndim - 2]), node.shape)


MATMUL = Linear(
    "matmul",
    Shaping(lambda attrs, x, y: (*x.shape[:-1], y.shape[-1]), _batch, _same_row_or_column),
    rounding=Rounding.INNER_PRODUCT,
    reads_matrices=True,
    evaluate=lambda xp, node, x, y: xp.matmul(x, y),
    # NumPy copies a matrix whose strides BLAS cannot take.
    scratch=lambda node: sum(prod(x.shape[-2:]) for x in node.inputs) * node.dtype.itemsize,
    multiply_adds=lambda node: node.size * node.inputs[0].shape[-1],
    in_kernels=_as_sum,
    transposes=(
        lambda node, g: matmul(g, matrix_transpose(node.inputs[1])),
        lambda node, g: matmul(matrix_transpose(node.inputs[0]), g),
    ),
    carries_masks=False,
)
