"""The determinant, with derivatives of every order that hold at singular matrices too.

Its gradient is the matrix of cofactors. That and its derivatives along any directions are one
primitive, computed from the inverse where that is sound, and otherwise from singular values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from math import inf
from operator import add, or_

from gradwire_ops.catalog.numerics.decompositions import svd
from gradwire_ops.catalog.numerics.floats import is_finite, smallest_normal
from gradwire_ops.catalog.numerics.products import product
from gradwire_ops.control.branch import Side, choose
from gradwire_ops.control.inlining import apart
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import General, Primitive
from gradwire_ops.primitives.arithmetic import equal, not_equal, where
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.determinants import DET, DET_SIGN
from gradwire_ops.primitives.joining import concat
from gradwire_ops.primitives.linalg import inverse
from gradwire_ops.primitives.matmul import matmul
from gradwire_ops.primitives.matrices import (
    OF_EACH_MATRIX,
    WITHIN_MATRICES,
    factorising,
    identity_like,
    on_diagonal,
)
from gradwire_ops.primitives.reductions import max_over
from gradwire_ops.primitives.views import matrix_transpose as transposed
from gradwire_ops.primitives.views import positions, reshape, slice_axis, sum_over
from gradwire_ops.tensor.dtypes import BOOL, FLOAT64

# Up to this order, cofactors are written out.
_WRITTEN_OUT = 3
# Each derivative after the first can lose a factor of the condition number through the inverse.
_MOST_LOST = 2.0**12


def det(x: Node) -> Node:
    """Keeps the matrix's axes, as 1s."""
    return _DETERMINANT(x)


def _total(x: Node) -> Node:
    return sum_over(x, [x.ndim - 2, x.ndim - 1])


def _cofactors(x: Node) -> Node:
    order, down, across = x.shape[-1], x.ndim - 2, x.ndim - 1
    if order > _WRITTEN_OUT:
        return _COFACTORS(x)

    def rolled(rows: int, columns: int) -> Node:
        moved = concat([slice_axis(x, down, rows, None), slice_axis(x, down, 0, rows)], down)
        ends = slice_axis(moved, across, columns, None), slice_axis(moved, across, 0, columns)
        return concat(ends, across)

    if order == _WRITTEN_OUT:
        return rolled(1, 1) * rolled(2, 2) - rolled(1, 2) * rolled(2, 1)
    return (
        where(on_diagonal(x.graph, x.shape), rolled(1, 1), -rolled(1, 1))
        if order == 2
        else x.filled(1)
    )


def _derivative(determinant: Node, inverted: Node, directions: Sequence[Node]) -> Node:
    """Of the adjugate, by differentiating adj(x) x = det(x) I along each subset of directions."""

    @cache
    def along(subset: frozenset[int]) -> Node:
        if not subset:
            return determinant * inverted
        terms = [matmul(along(subset - {at}), directions[at]) for at in sorted(subset)]
        slope = _total(where(on_diagonal(inverted.graph, inverted.shape), terms[0], 0))
        return slope * inverted - matmul(reduce(add, terms), inverted)

    return along(frozenset(range(len(directions))))


def _by_singular_values(x: Node, directions: Sequence[Node]) -> Node:
    """It is linear in each singular value, so the smallest are interpolated between ±the next.

    If that is 0 too, the rank is too low for a derivative of this order to be anything but 0.
    """
    values, u, vh = svd(x, "det")
    last, kept = x.ndim - 1, x.shape[-1] - len(directions) - 1
    level = slice_axis(values, last, max(kept - 1, 0), max(kept, 1))
    vanishes = equal(level, 0) & level.filled(kept > 0, BOOL)
    level = where(equal(level, 0), 1, level)
    # A new first axis runs through every choice of their signs.
    shape = (2 ** (x.shape[-1] - kept), *values.shape)
    choice, column = (positions(x.graph, shape, axis) for axis in (0, last + 1))
    bits = [equal(column, kept + at) & equal(choice & 2**at, 0) for at in range(shape[-1] - kept)]
    signed = where(reduce(or_, bits), -level, level)
    moved = where(column < kept, values, signed)
    weights = product(where(column < kept, 1, 0.5 + 0.5 * values / signed), last + 1)
    inverted = identity_like(x) / moved
    turned = [matmul(matmul(transposed(u), one), transposed(vh)) for one in directions]
    each = _derivative(product(moved, last + 1), inverted, turned)
    adjugate = reshape(sum_over(each * weights, [0]), x.shape)
    sign = DET_SIGN(u) * DET_SIGN(vh)
    return where(vanishes, 0, sign * matmul(matmul(u, transposed(adjugate)), vh))


def _value(*inputs: Node) -> Node:
    x, *directions = (cast(one, FLOAT64) for one in inputs)
    axes, determinant = [x.ndim - 2, x.ndim - 1], DET(x)
    is_regular = not_equal(DET_SIGN(x), 0)
    inverted = inverse(x, by=None)
    size = max_over(abs(x), axes)
    is_sound = is_regular & (abs(determinant) >= smallest_normal(x)) & is_finite(determinant)
    most = _MOST_LOST ** (1 / len(directions)) if directions else inf
    is_sound = (is_sound & (size * max_over(abs(inverted), axes) < most)) | ~is_finite(size)
    quick = transposed(_derivative(determinant, inverted, directions))
    with x.graph.recording() as made:
        careful = where(is_sound, quick, _by_singular_values(where(is_sound, 0, x), directions))
    is_needed = reshape(sum_over(~is_sound, range(x.ndim)), ())
    (found,) = choose(is_needed, Side([careful], made), Side([quick], set()), [quick])
    return cast(found, inputs[0].dtype)


@dataclass(frozen=True, eq=False, repr=False)
class _Cofactors(Primitive):
    """The derivative of the cofactors of its first input along the others.

    All are parts of one symmetric form, so a rule is the same in both directions.
    """

    def push_one(self, node: Node, tangent: Flow, position: int) -> Flow | None:
        inputs = list(node.inputs)
        if position:
            inputs[position] = tangent.settled()
        else:
            inputs.append(tangent.settled())
        node.graph.spend(4 ** len(inputs))  # Its expansion has a term for each pair of subsets.
        return Flow(self(*inputs)) if len(inputs) <= node.shape[-1] else None

    def pull_one(self, node: Node, cotangent: Flow, position: int) -> Flow | None:
        return self.push_one(node, cotangent, position)


_COFACTORS = _Cofactors(
    "cofactors", WITHIN_MATRICES, expand=lambda node: apart(_value, node.inputs), **factorising()
)
_DETERMINANT = General(
    "det",
    OF_EACH_MATRIX,
    expand=lambda node: DET(*node.inputs) if node.inputs[0].size else node.filled(1),
    jvp=(lambda t, out, x: (t * _cofactors(x)).moved(_total),),
    vjp=(lambda g, out, x: g.moved(lambda v: v.broadcast(x.shape)) * _cofactors(x),),
    **factorising(),
)
