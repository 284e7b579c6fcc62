"""The matrix product, of dense and sparse tensors."""

from math import prod

from gradwire_ops.catalog.declaring.declaration import Sample
from gradwire_ops.catalog.declaring.families import EVERY_LAYOUT, Family, X, Y, without
from gradwire_ops.catalog.declaring.operands import (
    Value,
    as_node,
    coerce,
    common_dtype,
)
from gradwire_ops.errors import (
    ShapeMismatchError,
    UnsupportedDtypeError,
)
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.indexing import gather, scatter_sum
from gradwire_ops.primitives.matmul import matmul
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.primitives.views import (
    broadcast,
    broadcast_shapes,
    matrix_transpose,
    move_axis,
    reshape,
)
from gradwire_ops.tensor.dtypes import ALL

family = Family("Linear algebra")


def _matmul(x: Value, y: Value) -> Node:
    if not x.shape or not y.shape or x.shape[-1] != y.shape[-2:][0]:
        raise ShapeMismatchError(
            f"cannot multiply shapes {list(x.shape)} and {list(y.shape)}: neither may be 0-d, and "
            "the last axis of the first must equal the second-last (or only) axis of the second"
        )
    dtype = common_dtype([x, y])
    if isinstance(y, SparseNode):
        return _times_sparse(x, y)
    right = reshape(coerce(y, dtype), y.shape if len(y.shape) > 1 else (*y.shape, 1))
    if isinstance(x, SparseNode):
        product = _sparse_matmul(x.with_values(cast(x.values, dtype)), right)
    else:
        left = reshape(coerce(x, dtype), x.shape if len(x.shape) > 1 else (1, *x.shape))
        product = matmul(left, right)
    added = [product.ndim - at for at, side in [(2, x), (1, y)] if len(side.shape) == 1]
    return reshape(product, without(product.shape, added))


def _times_sparse(x: Value, y: SparseNode) -> Node:
    """The transpose of the product of the transposes."""
    if isinstance(x, SparseNode) or y.pattern.sparse_dim != y.ndim:
        raise UnsupportedDtypeError(
            "matmul takes one sparse operand, and on the right one with no dense axes: use "
            "to_dense first",
            "inputs.y",
        )
    left = as_node(x) if len(x.shape) == 1 else matrix_transpose(as_node(x))
    if y.ndim > 1:
        y = SparseNode(y.pattern.transposed((*range(y.ndim - 2), y.ndim - 1, y.ndim - 2)), y.values)
    product = _matmul(y, left)
    return matrix_transpose(product) if min(left.ndim, y.ndim) > 1 else product


def _sparse_matmul(x: SparseNode, y: Node) -> Node:
    """A sparse vector is one row."""
    dense_axes, batch = x.ndim - x.pattern.sparse_dim, x.shape[:-2]
    if dense_axes > 1:
        raise UnsupportedDtypeError(
            f"matmul takes a sparse operand with at most one dense axis, not {dense_axes}: "
            "use to_dense first",
            "inputs.x",
        )
    if y.ndim == 2:
        return _sparse_product(x, y)
    if not batch:
        # The matrices of y, side by side, are one matrix.
        side_by_side = move_axis(y, y.ndim - 2, 0)
        others = side_by_side.shape[1:]
        product = _sparse_product(x, reshape(side_by_side, (x.shape[-1], prod(others))))
        return move_axis(reshape(product, (product.shape[0], *others)), 0, y.ndim - 2)
    if broadcast_shapes(batch, y.shape[:-2]) != batch:
        raise ShapeMismatchError(
            f"the sparse batch, of shape {list(x.shape)}, would have to be broadcast to meet "
            f"{list(y.shape)}; only a dense batch can be"
        )
    return _sparse_product(x, broadcast(y, (*batch, *y.shape[-2:])))


def _sparse_product(x: SparseNode, y: Node) -> Node:
    """`y` has the batch of `x`, or none."""
    pattern, columns = x.pattern, y.shape[-1]
    row_axes = tuple(range(x.ndim - 1))
    batch_axes = row_axes[: y.ndim - 2]
    if pattern.sparse_dim == x.ndim:
        axes = (*batch_axes, x.ndim - 1)
        met = gather(reshape(y, (pattern.extent(axes), columns)), pattern.keys(axes))
        terms = reshape(x.values, (pattern.capacity, 1)) * met
    else:
        # Hybrid COO: each entry is a whole row.
        if batch_axes:
            y = gather(
                reshape(y, (pattern.extent(batch_axes), *y.shape[-2:])), pattern.keys(batch_axes)
            )
        rows = reshape(x.values, (pattern.capacity, 1, x.shape[-1]))
        terms = reshape(matmul(rows, y), (pattern.capacity, columns))
    product = scatter_sum(terms, pattern.keys(row_axes), pattern.extent(row_axes))
    return reshape(product, (*(x.shape[:-1] or (1,)), columns))


family.add(
    "matmul",
    "The matrix product, batched as in NumPy. One operand may be sparse; the result is dense.",
    _matmul,
    (X, Y),
    [
        Sample({"x": x, "y": y})
        for x, y in [
            ((2, 3), (3, 2)),
            ((3,), (3,)),
            ((2, 2, 3), (3,)),
            ((2, 1, 2, 2), (2, 2, 1)),
            ((2, 0), (0, 3)),
        ]
    ],
    dtypes=ALL,
    layouts=EVERY_LAYOUT,
)
