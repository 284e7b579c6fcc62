"""Matrix products, linear systems and Cholesky factors."""

from math import prod

from gradwire_ops.catalog.declaring.declaration import Sample
from gradwire_ops.catalog.declaring.families import Family, X, Y, without
from gradwire_ops.catalog.declaring.operands import (
    Dense,
    Value,
    as_node,
    coerce,
    common_dtype,
    unify,
)
from gradwire_ops.errors import (
    ShapeMismatchError,
    UnsupportedDtypeError,
)
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.indexing import gather, scatter_sum
from gradwire_ops.primitives.linalg import CHOLESKY, solve
from gradwire_ops.primitives.matmul import matmul
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.primitives.views import (
    broadcast,
    broadcast_shapes,
    move_axis,
    reshape,
)
from gradwire_ops.tensor.dense import Shape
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
        raise UnsupportedDtypeError(
            "only the left operand of matmul may be sparse: write x @ y as (y.T @ x.T).T",
            "inputs.y",
        )
    right = reshape(coerce(y, dtype), y.shape if len(y.shape) > 1 else (*y.shape, 1))
    if isinstance(x, SparseNode):
        product = _sparse_matmul(x.with_values(cast(x.values, dtype)), right)
    else:
        left = reshape(coerce(x, dtype), x.shape if len(x.shape) > 1 else (1, *x.shape))
        product = matmul(left, right)
    added = [product.ndim - at for at, side in [(2, x), (1, y)] if len(side.shape) == 1]
    return reshape(product, without(product.shape, added))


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


def _check_square(name: str, shape: Shape) -> None:
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ShapeMismatchError(f"{name} needs x to be square, not {list(shape)}", "inputs.x")


def _solve(x: Dense, y: Dense) -> Node:
    _check_square("solve", x.shape)
    if not y.shape or y.shape[-2:][0] != x.shape[-1]:
        raise ShapeMismatchError(
            f"solve needs y to have {x.shape[-1]} rows, as x {list(x.shape)} does, "
            f"but its shape is {list(y.shape)}",
            "inputs.y",
        )
    matrix, sides = unify([x, y], floating=True)
    if sides.ndim > 1:
        return solve(matrix, sides)
    return reshape(solve(matrix, reshape(sides, (*sides.shape, 1))), matrix.shape[:-1])


def _cholesky(x: Dense) -> Node:
    _check_square("cholesky", x.shape)
    return CHOLESKY(as_node(x, floating=True))


family.add(
    "matmul",
    "The matrix product, batched as in NumPy. x may be sparse; the result is dense.",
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
    layouts=("dense", "coo", "csr"),
)
family.add(
    "solve",
    "The z for which x @ z equals y. A 1-D y is one right-hand side.",
    _solve,
    (X, Y),
    [
        Sample({"x": x, "y": y}, definite="x")
        for x, y in [((3, 3), (3,)), ((2, 2, 2), (2, 3)), ((0, 0), (0,))]
    ],
)
family.add(
    "cholesky",
    "The lower triangular L with L @ L.T equal to x. It reads the lower triangle of x; "
    "its gradient is symmetric.",
    _cholesky,
    samples=[Sample({"x": shape}, definite="x") for shape in [(3, 3), (2, 2, 2), (0, 0)]],
)
