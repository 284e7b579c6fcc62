"""Linear systems, inverses and Cholesky factors, of batches of matrices.

The attribute `by` names the op that a refusal speaks of. With none, a singular matrix gives
nonsense instead.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import General
from gradwire_ops.graph.shaping import Groups, IndexValues, Shaping, numbered
from gradwire_ops.primitives.arithmetic import equal, where
from gradwire_ops.primitives.joining import concat
from gradwire_ops.primitives.matmul import matmul
from gradwire_ops.primitives.matrices import (
    WITHIN_MATRICES,
    factorising,
    identity_like,
    in_lapack,
    in_triangle,
    rows_and_columns,
    symmetric,
)
from gradwire_ops.primitives.views import (
    TRANSPOSE,
    broadcast,
    broadcast_shapes,
    matrix_transpose,
    move_axis,
    pad_axis,
    reshape,
    slice_axis,
)
from gradwire_ops.tensor.dense import Array

_WORTH_BLOCKS, _BLOCKS = 512, 4


def solve(matrix: Node, sides: Node, by: str | None = "solve", lower: bool | None = None) -> Node:
    """Both have rank 2 or more. Batch axes broadcast. Given `lower`, one triangle is read."""
    if lower is None:
        upright = matrix_transpose(matrix) if is_transposed(matrix) else matrix
        lower = (upright is matrix) if upright.op is CHOLESKY else None
    batch = broadcast_shapes(matrix.shape[:-2], sides.shape[:-2])
    operands = (broadcast(side, (*batch, *side.shape[-2:])) for side in (matrix, sides))
    return SOLVE(*operands, lower=lower, by=by)


def inverse(x: Node, by: str | None) -> Node:
    return _INVERSE(x, by=by)


def is_transposed(matrix: Node) -> bool:
    return matrix.op is TRANSPOSE and matrix.attrs.order[-2] > matrix.attrs.order[-1]


def _again(out: Node, matrix: Node, sides: Node) -> Node:
    return solve(matrix, sides, out.attrs.by, out.attrs.lower)


def _transposed(out: Node, sides: Node) -> Node:
    lower = None if out.attrs.lower is None else not out.attrs.lower
    return solve(matrix_transpose(out.inputs[0]), sides, out.attrs.by, lower)


def _read(flow: Flow, out: Node) -> Flow:
    lower = out.attrs.lower
    return flow if lower is None else flow.only(in_triangle(flow.value, lower))


def _batch_solve(node: Node, matrix: Node, sides: Node) -> Node:
    if matrix.ndim > node.ndim:
        return _again(node, matrix, sides)
    # One matrix serves the whole batch, as more right-hand sides.
    wide = move_axis(sides, 0, node.ndim - 1)
    together = reshape(wide, (*node.shape[:-1], sides.shape[0] * node.shape[-1]))
    return move_axis(reshape(_again(node, matrix, together), wide.shape), node.ndim - 1, 0)


def _same_system(node: Node, position: int, values: IndexValues) -> Groups:
    systems = numbered(node.shape, ignoring=[-2] if position else [-2, -1])
    return Groups(systems, systems)


def _evaluate_solve(xp: Any, node: Node, matrix: Array, sides: Array) -> Array:
    """Factorising an upper triangle swaps no rows and changes nothing."""
    if node.attrs.by is None:
        is_singular = np.linalg.slogdet(matrix).sign == 0
        matrix = np.where(
            is_singular[..., None, None], np.eye(node.shape[-2], dtype=node.dtype), matrix
        )
    if node.attrs.lower:
        return np.linalg.solve(np.triu(matrix[..., ::-1, ::-1]), sides[..., ::-1, :])[..., ::-1, :]
    return np.linalg.solve(matrix if node.attrs.lower is None else np.triu(matrix), sides)


def _lower_half(x: Node) -> Node:
    """The lower triangle, with the diagonal halved."""
    row, column = rows_and_columns(x.graph, x.shape)
    return where(row > column, x, where(equal(row, column), x * 0.5, 0))


def _sandwiched(factor: Node, x: Node) -> Node:
    """factor⁻¹ xᵀ factor⁻ᵀ."""
    return solve(factor, matrix_transpose(solve(factor, x, "cholesky")), "cholesky")


def _push_cholesky(t: Node, factor: Node) -> Node:
    return matmul(factor, _lower_half(_sandwiched(factor, symmetric(t))))


def _pull_cholesky(g: Node, factor: Node) -> Node:
    upper = matrix_transpose(factor)
    return _sandwiched(upper, symmetric(_lower_half(_lower_blocks(upper, g))))


def _lower_blocks(upper: Node, g: Node) -> Node:
    """upper @ g, right on and below the diagonal. In blocks that is a third of the work."""
    order, down, across = g.shape[-1], g.ndim - 2, g.ndim - 1
    if order < _WORTH_BLOCKS:
        return matmul(upper, g)
    rows = []
    for start, stop in pairwise(order * at // _BLOCKS for at in range(_BLOCKS + 1)):
        left = slice_axis(slice_axis(upper, down, start, stop), across, start, None)
        right = slice_axis(slice_axis(g, down, start, None), across, 0, stop)
        rows.append(pad_axis(matmul(left, right), across, 0, order - stop))
    return concat(rows, down)


def _between(flow: Flow, side: Node) -> Flow:
    return flow.mixed(lambda v: -matmul(matmul(side, v), side))


SOLVE = General(
    "solve",
    Shaping(lambda attrs, matrix, sides: sides.shape, _batch_solve, _same_system),
    attributes=("lower", "by"),
    evaluate=in_lapack(_evaluate_solve, "singular"),
    jvp=(
        lambda t, out, a, b: _read(t, out).mixed(lambda v: -_again(out, a, matmul(v, out))),
        lambda t, out, a, b: t.mixed(lambda v: _again(out, a, v)),
    ),
    vjp=(
        lambda g, out, a, b: _read(
            g.mixed(lambda v: -matmul(_transposed(out, v), matrix_transpose(out))), out
        ),
        lambda g, out, a, b: g.mixed(lambda v: _transposed(out, v)),
    ),
    **factorising(),
)
CHOLESKY = General(
    "cholesky",
    WITHIN_MATRICES,
    evaluate=in_lapack(lambda xp, node, x: np.linalg.cholesky(x), "not_positive_definite"),
    jvp=(lambda t, out, x: t.mixed(lambda v: _push_cholesky(v, out)),),
    vjp=(lambda g, out, x: g.mixed(lambda v: _pull_cholesky(v, out)),),
    **factorising(),
)
_INVERSE = General(
    "inverse",
    WITHIN_MATRICES,
    attributes=("by",),
    expand=lambda node: solve(node.inputs[0], identity_like(node), node.attrs.by),
    jvp=(lambda t, out, x: _between(t, out),),
    vjp=(lambda g, out, x: _between(g, matrix_transpose(out)),),
    **factorising(),
)
