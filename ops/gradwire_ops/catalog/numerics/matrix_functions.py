"""The pseudo-inverse and the exponential of a matrix."""

import math
from collections.abc import Sequence

import numpy as np

from gradwire_ops.catalog.numerics.decompositions import svd
from gradwire_ops.catalog.numerics.floats import floor, is_finite
from gradwire_ops.catalog.ops.exponentials import exp2, log2
from gradwire_ops.control.inlining import apart
from gradwire_ops.control.loop import repeat
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import General
from gradwire_ops.primitives.arithmetic import stop_gradient, where
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.decompositions import ITERATING
from gradwire_ops.primitives.joining import concat
from gradwire_ops.primitives.matmul import matmul
from gradwire_ops.primitives.matrices import WITHIN_MATRICES, factorising, identity_like
from gradwire_ops.primitives.reductions import max_over, peak_over
from gradwire_ops.primitives.views import matrix_transpose as transposed
from gradwire_ops.primitives.views import reshape, slice_axis, sum_over
from gradwire_ops.tensor.dtypes import FLOAT64, INT64, working

# Taylor's series to this degree is exact in float64 where the powers of a matrix grow no faster
# than 1 does. It is summed in blocks of so many terms.
_DEGREE, _BLOCK = 19, 4
_MOST_SQUARINGS = 1100
# Powers of a matrix are taken only once it is no larger than 2 to this.
_HEADROOM = 200


def pinv(x: Node, by: str) -> Node:
    """Singular values up to max(rows, columns) epsilons of the largest count as 0."""
    if x.shape[-2] < x.shape[-1]:
        return transposed(pinv(transposed(x), by))
    return _PINV(x, cutoff=x.shape[-2] * float(np.finfo(working(x.dtype)).eps), by=by)


def expm(x: Node) -> Node:
    return _EXPM(x)


def _pinv_value(node: Node) -> Node:
    values, u, vh = svd(cast(node.inputs[0], FLOAT64), node.attrs.by)
    counts = values > slice_axis(values, values.ndim - 1, 0, 1) * node.attrs.cutoff
    return cast(matmul(transposed(vh), transposed(where(counts, u / values, 0))), node.dtype)


def _chain(*factors: Node) -> Node:
    """From the left, so that for a tall matrix none of the products is rows by rows."""
    return factors[0] if len(factors) == 1 else matmul(_chain(*factors[:-1]), factors[-1])


def _push_pinv(t: Node, p: Node, x: Node) -> Node:
    """Golub and Pereyra's formula, which holds the rank fixed and needs no distinct values."""
    left, right = _chain(p, transposed(p), transposed(t)), _chain(transposed(t), transposed(p), p)
    return left - _chain(left, x, p) + right - _chain(p, x, right) - _chain(p, t, p)


def _pull_pinv(g: Node, p: Node, x: Node) -> Node:
    left = _chain(p, transposed(p), g - _chain(g, x, p))
    right = _chain(g - _chain(p, x, g), transposed(p), p)
    return transposed(left + right - _chain(p, transposed(g), p))


def _norm(x: Node) -> Node:
    return max_over(sum_over(abs(x), [x.ndim - 2]), [x.ndim - 1])


def _halvings(size: Node, root: int = 1) -> Node:
    """How many bring that root of it down to 1."""
    return -floor(log2(size) / -root)


def _at_least(x: Node, least: Node | float) -> Node:
    return where(x > least, x, least)


def _exponential(given: Node) -> Node:
    """Scaling and squaring. A matrix is scaled by the norms of its powers, which may be far less
    than its own would ask for, as Al-Mohy and Higham found.
    """
    x = cast(given, FLOAT64)
    size = max_over(abs(x), [x.ndim - 2, x.ndim - 1])
    first = _at_least(_halvings(size) - _HEADROOM, 0)
    powers = [identity_like(x), x * exp2(-first)]
    while len(powers) <= _BLOCK:
        powers.append(matmul(powers[-1], powers[1]))
    more = _at_least(_halvings(_norm(powers[3]), 3), _at_least(_halvings(_norm(powers[4]), 4), 0))
    powers = [power * exp2(more * -k) for k, power in enumerate(powers)]
    total = None
    for start in reversed(range(0, _DEGREE, _BLOCK)):
        terms = [powers[k] * (1 / math.factorial(start + k)) for k in reversed(range(_BLOCK))]
        total = sum(terms, matmul(total, powers[-1])) if total else sum(terms[1:], terms[0])
    assert total is not None
    squarings = cast(where(is_finite(size), first + more, 0), INT64)

    def square(counter: Node, carries: Sequence[Node]) -> list[Node]:
        bound, value = carries
        return [bound, where(counter < squarings, matmul(value, value), value)]

    most = reshape(max_over(squarings, range(x.ndim)), ())
    squared = repeat([most, total], _MOST_SQUARINGS, square)[1]
    return cast(where(is_finite(size), squared, math.nan), given.dtype)


def _frechet(x: Node, direction: Node) -> Node:
    """The corner of the exponential of [[x, direction], [0, x]]."""
    down, across, order = x.ndim - 2, x.ndim - 1, x.shape[-1]
    # It is linear in the direction, whose size should not add squarings.
    size = peak_over(abs(direction), [down, across]) if order else direction
    unit = stop_gradient(where((size > 0) & is_finite(size), size, 1))
    rows = concat([x, direction / unit], across), concat([x.filled(0), x], across)
    return (
        slice_axis(slice_axis(expm(concat(rows, down)), down, 0, order), across, order, None) * unit
    )


_PINV = General(
    "pinv",
    WITHIN_MATRICES._replace(shape=lambda attrs, x: (*x.shape[:-2], x.shape[-1], x.shape[-2])),
    attributes=("cutoff", "by"),
    expand=_pinv_value,
    jvp=(lambda t, out, x: t.mixed(lambda v: _push_pinv(v, out, x)),),
    vjp=(lambda g, out, x: g.mixed(lambda v: _pull_pinv(v, out, x)),),
    **factorising(ITERATING),
)
_EXPM = General(
    "expm",
    WITHIN_MATRICES,
    expand=lambda node: apart(_exponential, node.inputs),
    jvp=(lambda t, out, x: t.mixed(lambda v: _frechet(x, v)),),
    vjp=(lambda g, out, x: g.mixed(lambda v: _frechet(transposed(x), v)),),
    **factorising(ITERATING),
)
