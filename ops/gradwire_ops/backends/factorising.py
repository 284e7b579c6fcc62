"""Splits what rests on a factorisation into that and its uses, as LAPACK and cuSOLVER have them.

So a matrix is factorised once, however many solutions, determinants and derivatives need it or its
transpose. As in NumPy, the work is in double precision. Those libraries read by columns, so these
primitives take and give the transposes of their matrices.
"""

from functools import reduce
from operator import mul

from gradwire_ops.backends.cpu.routines.fortran import LARGEST_COUNT
from gradwire_ops.catalog.ops.exponentials import exp, log
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Primitive
from gradwire_ops.graph.shaping import Shaping
from gradwire_ops.primitives.arithmetic import equal, isnan, not_equal, where
from gradwire_ops.primitives.casts import raw_cast
from gradwire_ops.primitives.determinants import DET, DET_SIGN, LOG_DET
from gradwire_ops.primitives.linalg import CHOLESKY, SOLVE, is_transposed
from gradwire_ops.primitives.matrices import in_triangle
from gradwire_ops.primitives.views import matrix_transpose, positions, reshape, slice_axis, sum_over
from gradwire_ops.tensor.dtypes import INT32, INT64, widest

# Each overwrites a copy of its first input. `form` is "T" to solve with the transpose.
_OVERWRITES = Shaping(lambda attrs, first, *others: first.shape)
GETRF = Primitive(
    "getrf",
    results=lambda node: (
        [(x.dtype, x.shape) for x in node.inputs] + [(INT32, node.inputs[0].shape[:-1])]
    ),
)
POTRF = Primitive("potrf", _OVERWRITES, attributes=("by",))
GETRS = Primitive("getrs", _OVERWRITES, attributes=("form", "by"))
TRTRS = Primitive("trtrs", _OVERWRITES, attributes=("form", "lower", "by"))
ROUTINES = (GETRF, GETRS, POTRF, TRTRS)

# So many pivots, each within so many binades of 1, multiply without leaving the range.
_MOST_MULTIPLIED, _BINADES = 8, 120


class Factoriser:
    """A rewrite for one lowering. It remembers where each Cholesky factor lies by columns."""

    def __init__(self) -> None:
        self._triangles: dict[Node, Node] = {}

    def __call__(self, node: Node) -> Node | None:
        if node.op in (DET, DET_SIGN, LOG_DET):
            return _determinant(node)
        if node.op not in (SOLVE, CHOLESKY) or max(node.shape[-2:]) > LARGEST_COUNT:
            return None
        return self._solve(node) if node.op is SOLVE else self._cholesky(node)

    def _cholesky(self, node: Node) -> Node:
        triangle = POTRF(_by_columns(node.inputs[0]), by="cholesky")
        lower = raw_cast(matrix_transpose(triangle), node.dtype)
        factor = where(in_triangle(lower, lower=True), lower, 0)
        self._triangles[factor] = triangle
        return factor

    def _solve(self, node: Node) -> Node:
        (matrix, sides), (lower, by) = node.inputs, node.attrs
        upright, form = (matrix_transpose(matrix), "T") if is_transposed(matrix) else (matrix, "N")
        if lower is None:
            solved = GETRS(_by_columns(sides), *_lu(upright), form=form, by=by)
        elif upright in self._triangles and lower == (form == "N"):
            solved = TRTRS(
                _by_columns(sides), self._triangles[upright], form=form, lower=True, by=by
            )
        else:  # As it lies, which is its transpose by columns.
            lying, lower = raw_cast(upright, widest(node.dtype)), lower == (form == "T")
            solved = TRTRS(_by_columns(sides), lying, form="NT"[form == "N"], lower=lower, by=by)
        return raw_cast(matrix_transpose(solved), node.dtype)


def _by_columns(x: Node) -> Node:
    return raw_cast(matrix_transpose(x), widest(x.dtype))


def _lu(x: Node) -> tuple[Node, ...]:
    return GETRF(_by_columns(x)).results


def _determinant(node: Node) -> Node:
    (x,), last = node.inputs, node.ndim - 2
    factors, swaps = _lu(matrix_transpose(x) if is_transposed(x) else x)
    order, flat = x.shape[-1], reshape(factors, (*x.shape[:-2], x.shape[-1] ** 2))
    pivots = slice_axis(flat, last, 0, None, order + 1)
    is_swapped = not_equal(raw_cast(swaps, INT64), positions(x.graph, swaps.shape, last) + 1)
    flips = sum_over(raw_cast(is_swapped ^ (pivots < 0), INT64), [last])
    logarithm = sum_over(log(abs(pivots)), [last])
    sign = where(equal(flips & 1, 0), 1, logarithm.filled(-1))
    sign = where(sum_over(equal(pivots, 0), [last]), 0, where(isnan(logarithm), logarithm, sign))
    value = logarithm if node.op is LOG_DET else sign
    if node.op is DET:
        value = exp(logarithm)
        if order <= _MOST_MULTIPLIED:
            sizes = abs(pivots)
            is_far = sum_over((sizes < 2.0**-_BINADES) | (sizes > 2.0**_BINADES), [last])
            product = reduce(mul, (slice_axis(sizes, last, at, at + 1) for at in range(order)))
            value = where(is_far, value, product)
        value = sign * value
    return raw_cast(reshape(value, node.shape), node.dtype)
