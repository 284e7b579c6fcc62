"""The batched matrix product."""

from math import prod

from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Linear
from gradwire_ops.graph.views import broadcast, broadcast_shapes, matrix_transpose, reshape


def matmul(x: Node, y: Node) -> Node:
    """Both have rank 2 or more, one dtype and matching inner extents. Batch axes broadcast."""
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    (rows, inner), columns = x.shape[-2:], y.shape[-1]
    if batch and prod(y.shape[:-2]) == 1:
        # One tall product: faster, and the gradient of y then needs no copy per batch.
        tall = matmul(reshape(x, (prod(x.shape[:-1]), inner)), reshape(y, y.shape[-2:]))
        return reshape(tall, (*batch, rows, columns))
    inputs = broadcast(x, (*batch, rows, inner)), broadcast(y, (*batch, inner, columns))
    return x.graph.node(MATMUL, inputs, (), x.dtype, (*batch, rows, columns))


MATMUL = Linear(
    "matmul",
    evaluate=lambda xp, node, x, y: xp.matmul(x, y),
    # NumPy copies a matrix whose strides BLAS cannot take.
    scratch=lambda node: sum(prod(x.shape[-2:]) for x in node.inputs) * node.dtype.itemsize,
    transposes=(
        lambda node, g: matmul(g, matrix_transpose(node.inputs[1])),
        lambda node, g: matmul(matrix_transpose(node.inputs[0]), g),
    ),
    carries_masks=False,
)
