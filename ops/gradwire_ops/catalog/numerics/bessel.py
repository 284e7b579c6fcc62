"""exp(-|x|) times the modified Bessel functions of orders 0 and 1, with their derivatives."""

import math
from decimal import Decimal
from functools import partial

from gradwire_ops.catalog.numerics.fitting import PI, Fit, squeezed, unsqueezed
from gradwire_ops.catalog.numerics.towers import over_powers, tower
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import equal, sqrt, where

_FAR, _PIVOT = 8, 6
_HALF = Decimal("0.5")


def _exact_i0e(x: Decimal, order: int) -> Decimal:
    """A multiple of Kummer's function M(order + 1/2, order + 1, -2x)."""
    z, term, total = 2 * x, Decimal(1), Decimal(0)
    scale = math.prod((-2 * (k + _HALF) for k in range(order)), start=Decimal(1))
    if z > 100 + 8 * order:
        for k in range(60):
            total, term = total + term, term * (order + _HALF + k) * (_HALF + k) / ((k + 1) * z)
        return scale * total / (z**order * (PI * z).sqrt())
    for k in range(int(3 * z) + 60):
        total, term = total + term, term * (_HALF + k) * z / ((order + 1 + k) * (k + 1))
    return scale * total * (-z).exp() / math.factorial(order)


def _exact(kind: int, x: Decimal, order: int) -> Decimal:
    return sum((_exact_i0e(x, order + k) for k in range(kind + 1)), Decimal(0))


def _near(kind: int, v: Decimal, order: int) -> Decimal:
    x = unsqueezed(v, _PIVOT)
    return _exact(kind, x, order) * (x + 1) ** (order + 1) * ((x + 1) / x if order < kind else 1)


def _far(kind: int, v: Decimal, order: int) -> Decimal:
    return _exact(kind, 1 / v, order) / (v**order * v.sqrt())


_NEAR_FITS = [Fit(partial(_near, kind), 0, _FAR / (_FAR + _PIVOT)) for kind in (0, 1)]
_FAR_FITS = [Fit(partial(_far, kind), 0, 1 / _FAR) for kind in (0, 1)]


def _value(kind: int, x: Node, order: int, tolerance: float) -> Node:
    size = abs(x)
    near = over_powers(
        _NEAR_FITS[kind].at(squeezed(size, _PIVOT), order, tolerance), size + 1, order + 1
    )
    near = near * (size / (size + 1)) if order < kind else near
    far = over_powers(_FAR_FITS[kind].at(1 / size, order, tolerance) / sqrt(size), size, order)
    value = where(size < _FAR, near, far)
    if (order + kind) % 2 == 0:
        return value
    return where(equal(x, 0), x, where(x < 0, -value, value))


I0E, I1E = (tower(f"i{kind}e", partial(_value, kind)) for kind in (0, 1))
