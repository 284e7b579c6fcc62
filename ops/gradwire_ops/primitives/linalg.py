"""Linear systems and Cholesky factors, of batches of matrices."""

from collections.abc import Callable, Iterable, Sequence
from math import prod
from operator import add
from typing import Any, SupportsInt

import numpy as np

from gradwire_ops.errors import InvalidRequestError, Reason
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.graph.primitive import Form, General, Rounding
from gradwire_ops.graph.shaping import ELEMENTWISE, Groups, IndexValues, Shaping, numbered
from gradwire_ops.primitives.arithmetic import equal, where
from gradwire_ops.primitives.matmul import matmul
from gradwire_ops.primitives.views import (
    broadcast,
    broadcast_shapes,
    matrix_transpose,
    move_axis,
    positions,
    reshape,
)
from gradwire_ops.tensor.blocks import blocks
from gradwire_ops.tensor.dense import Array, Shape

# In multiply-adds: the most of a batch that LAPACK is given at once, and starting one matrix.
_LONGEST_CALL, _MATRIX_COST = 2**31, 2**10
_PROBLEMS: dict[str, tuple[Reason, str]] = {
    "solve": ("singular", "singular, so the system has no unique solution"),
    "cholesky": (
        "not_positive_definite",
        "not positive definite; a small multiple of eye(n) may mend it",
    ),
}


def solve(matrix: Node, sides: Node) -> Node:
    """Both have rank 2 or more. Batch axes broadcast."""
    batch = broadcast_shapes(matrix.shape[:-2], sides.shape[:-2])
    return SOLVE(*(broadcast(side, (*batch, *side.shape[-2:])) for side in (matrix, sides)))


def unfit_matrix(name: str, index: Iterable[SupportsInt]) -> InvalidRequestError:
    """The refusal, by `solve` or `cholesky`, of the matrix at `index` in a batch."""
    (reason, problem), place = _PROBLEMS[name], list(map(int, index))
    which = f"matrix at {place} in the batch" if place else "matrix"
    error = InvalidRequestError(f"{name}: the {which} is {problem}", "inputs.x")
    return error.because(reason, place)


def _batch_solve(node: Node, matrix: Node, sides: Node) -> Node:
    if matrix.ndim > node.ndim:
        return solve(matrix, sides)
    # One matrix serves the whole batch, as more right-hand sides.
    wide = move_axis(sides, 0, node.ndim - 1)
    solved = solve(matrix, reshape(wide, (*node.shape[:-1], sides.shape[0] * node.shape[-1])))
    return move_axis(reshape(solved, wide.shape), node.ndim - 1, 0)


def _same_system(node: Node, position: int, values: IndexValues) -> Groups:
    systems = numbered(node.shape, ignoring=[-2] if position else [-2, -1])
    return Groups(systems, systems)


def _lower_half(x: Node) -> Node:
    """The lower triangle, with the diagonal halved."""
    row, column = (positions(x.graph, x.shape, x.ndim - back) for back in (2, 1))
    return where(row > column, x, where(equal(row, column), x * 0.5, 0))


def on_diagonal(graph: Graph, shape: Shape) -> Node:
    """True on the diagonal of each matrix of that shape."""
    return equal(*(positions(graph, shape, len(shape) - back) for back in (2, 1)))


def _identity_like(node: Node, x: Node) -> Node:
    return where(on_diagonal(x.graph, x.shape), 1, x.filled(0))


def _symmetric(x: Node) -> Node:
    return (x + matrix_transpose(x)) * 0.5


def _sandwiched(factor: Node, x: Node) -> Node:
    """factor⁻¹ x factor⁻ᵀ, for a symmetric x."""
    return solve(factor, matrix_transpose(solve(factor, x)))


def _push_cholesky(t: Node, factor: Node) -> Node:
    return matmul(factor, _lower_half(_sandwiched(factor, _symmetric(t))))


def _pull_cholesky(g: Node, factor: Node) -> Node:
    upper = matrix_transpose(factor)
    return _sandwiched(upper, _symmetric(_lower_half(matmul(upper, g))))


def _lapack(name: str) -> Any:
    def call(arrays: Sequence[Array], corner: Sequence[int]) -> Any:
        routine = getattr(np.linalg, name)
        try:
            return routine(*arrays)
        except np.linalg.LinAlgError:
            pass  # Its traceback holds NumPy's copies, and the search makes more.
        raise unfit_matrix(name, map(add, corner, _first_failure(routine, arrays)))

    def evaluate(xp: Any, node: Node, *arrays: Array) -> Any:
        batch, (order, sides) = node.shape[:-2], node.shape[-2:]
        # Small matrices run far below LAPACK's full rate.
        most = _LONGEST_CALL // (order * (order + sides) * (order + 64) + _MATRIX_COST)
        if prod(batch) <= max(most, 1):
            return call(arrays, [0] * len(batch))
        result = np.empty(node.shape, node.dtype)
        for block in blocks(batch, most):
            result[block] = call([array[block] for array in arrays], [cut.start for cut in block])
        return result

    return evaluate


def _first_failure(routine: Callable[..., Any], arrays: Sequence[Array]) -> list[int]:
    """NumPy does not say which matrix failed. Halving finds it for the price of one more call."""
    index = []
    for extent in arrays[0].shape[:-2]:
        low, high = 0, extent
        while high - low > 1:
            middle = (low + high) // 2
            try:
                routine(*(array[low:middle] for array in arrays))
                low = middle
            except np.linalg.LinAlgError:
                high = middle
        index.append(low)
        arrays = [array[low] for array in arrays]
    return index


def _lapack_scratch(node: Node) -> int:
    # NumPy works on float64 copies.
    return 16 * (node.size + sum(source.size for source in node.inputs))


def _factorising(name: str, shaping: Shaping, **rules: Any) -> General:
    return General(
        name,
        shaping,
        form=Form.HOST,
        rounding=Rounding.FACTORISATION,
        evaluate=_lapack(name),
        scratch=_lapack_scratch,
        harmless=_identity_like,
        multiply_adds=lambda node: max(node.size, node.inputs[0].size) * node.shape[-2],
        **rules,
    )


SOLVE = _factorising(
    "solve",
    Shaping(lambda attrs, matrix, sides: sides.shape, _batch_solve, _same_system),
    jvp=(
        lambda t, out, a, b: t.mixed(lambda v: -solve(a, matmul(v, out))),
        lambda t, out, a, b: t.mixed(lambda v: solve(a, v)),
    ),
    vjp=(
        lambda g, out, a, b: g.mixed(
            lambda v: -matmul(solve(matrix_transpose(a), v), matrix_transpose(out))
        ),
        lambda g, out, a, b: g.mixed(lambda v: solve(matrix_transpose(a), v)),
    ),
)
CHOLESKY = _factorising(
    "cholesky",
    ELEMENTWISE._replace(dependence=_same_system),
    jvp=(lambda t, out, x: t.mixed(lambda v: _push_cholesky(v, out)),),
    vjp=(lambda g, out, x: g.mixed(lambda v: _pull_cholesky(v, out)),),
)
