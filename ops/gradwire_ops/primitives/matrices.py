"""What the primitives on batches of matrices share: triangles, refusals, and calls of LAPACK."""

from collections.abc import Callable, Iterable, Sequence
from math import prod
from operator import add
from typing import Any, SupportsInt

import numpy as np

from gradwire_ops.errors import InvalidRequestError, Reason
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.graph.primitive import Rounding
from gradwire_ops.graph.shaping import ELEMENTWISE, Groups, IndexValues, numbered
from gradwire_ops.primitives.arithmetic import equal, where
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.views import matrix_transpose, positions
from gradwire_ops.tensor.blocks import blocks
from gradwire_ops.tensor.dense import Array, Shape

# In multiply-adds: the most of a batch that LAPACK is given at once, and starting one matrix.
_LONGEST_CALL, _MATRIX_COST = 2**31, 2**10
_PROBLEMS: dict[Reason, str] = {
    "singular": "is singular, so the system has no unique solution",
    "not_positive_definite": "is not positive definite; a small multiple of eye(n) may mend it",
    "no_convergence": "holds a NaN or an infinity, or else the iteration did not converge",
}


def unfit_matrix(by: str, reason: Reason, index: Iterable[SupportsInt]) -> InvalidRequestError:
    """The refusal, by the op of that name, of the matrix at `index` in a batch."""
    place = list(map(int, index))
    which = f"matrix at {place} in the batch" if place else "matrix"
    error = InvalidRequestError(f"{by}: the {which} {_PROBLEMS[reason]}", "inputs.x")
    return error.because(reason, place)


def rows_and_columns(graph: Graph, shape: Shape) -> tuple[Node, Node]:
    return positions(graph, shape, len(shape) - 2), positions(graph, shape, len(shape) - 1)


def on_diagonal(graph: Graph, shape: Shape) -> Node:
    """True on the diagonal of each matrix of that shape."""
    return equal(*rows_and_columns(graph, shape))


def in_triangle(like: Node, lower: bool) -> Node:
    """The diagonal belongs to both."""
    row, column = rows_and_columns(like.graph, like.shape)
    return row >= column if lower else row <= column


def identity_like(x: Node) -> Node:
    return where(on_diagonal(x.graph, x.shape), 1, x.filled(0))


def symmetric(x: Node) -> Node:
    return (x + matrix_transpose(x)) * 0.5


def in_lapack(routine: Callable[..., Any], reason: Reason) -> Callable[..., Any]:
    """An `evaluate` that calls `routine(xp, node, *arrays)` on blocks of the batch."""

    def evaluate(xp: Any, node: Node, *arrays: Array) -> Any:
        def attempt(*parts: Array) -> Any:
            return routine(xp, node, *parts)

        def call(parts: Sequence[Array], corner: Sequence[int]) -> Any:
            try:
                return attempt(*parts)
            except np.linalg.LinAlgError:
                pass  # Its traceback holds NumPy's copies, and the search makes more.
            index = map(add, corner, _first_failure(attempt, parts))
            raise unfit_matrix(getattr(node.attrs, "by", node.op.name), reason, index)

        batch, (rows, columns) = arrays[0].shape[:-2], arrays[-1].shape[-2:]
        # Small matrices run far below LAPACK's full rate.
        most = _LONGEST_CALL // (rows * (rows + columns) * (rows + 64) + _MATRIX_COST)
        if prod(batch) <= max(most, 1):
            return call(arrays, [0] * len(batch))
        results = [xp.empty(result.shape, result.dtype) for result in node.results]
        for block in blocks(batch, most):
            found = call([array[block] for array in arrays], [cut.start for cut in block])
            for result, part in zip(results, found if node.parts else [found], strict=True):
                result[block] = part
        return results if node.parts else results[0]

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


def factorising(passes: int = 1) -> dict[str, Any]:
    """The traits of a primitive whose work is that of so many products with its matrix."""

    def sizes(node: Node) -> list[int]:
        return [x.size for x in (*node.inputs, *node.results)]

    return {
        "rounding": Rounding.FACTORISATION,
        # NumPy works on float64 copies, and an iteration has a workspace.
        "scratch": lambda node: (16 if passes == 1 else 32) * sum(sizes(node)),
        "harmless": lambda node, x: _harmless(x),
        "work": lambda node: sum(sizes(node)) + _MATRIX_COST * prod(node.inputs[0].shape[:-2]),
        "multiply_adds": lambda node: passes * max(sizes(node)) * min(node.inputs[0].shape[-2:]),
    }


def _harmless(x: Node) -> Node:
    """Of full rank, with no value repeated."""
    row, column = rows_and_columns(x.graph, x.shape)
    return where(equal(row, column), 1 + cast(row, x.dtype) / max(x.shape[-2], 1), 0)


def _same_matrix(node: Node, position: int, values: IndexValues) -> Groups:
    matrices = numbered(node.inputs[0].shape, ignoring=[-2, -1])
    return Groups(matrices, matrices)


# Every result keeps two axes for the matrix, even if they are 1.
WITHIN_MATRICES = ELEMENTWISE._replace(dependence=_same_matrix)
OF_EACH_MATRIX = WITHIN_MATRICES._replace(shape=lambda attrs, x: (*x.shape[:-2], 1, 1))
