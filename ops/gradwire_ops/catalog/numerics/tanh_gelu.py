"""gelu's approximation x sigmoid(u), where u is a cubic in x, with its derivatives.

Its value at x is x more than that at -x, so only the side that decays is computed.
"""

import math
from collections import Counter
from decimal import Decimal
from typing import Any

from gradwire_ops.catalog.numerics.fitting import PI, Fit, polynomial
from gradwire_ops.catalog.numerics.towers import tower
from gradwire_ops.catalog.ops.exponentials import exp
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import where

_CUBIC = Decimal("0.044715")
# From here on exp(-u) is 0 in float64.
_VANISHED = 30.0


def _terms(order: int, slope: Any, cubic: Any) -> Counter[tuple[int, int]]:
    """That derivative, by the powers of x and the sigmoid. `slope` and `cubic` make u."""
    terms: Any = Counter({(1, 1): 1})
    for _ in range(order):
        earlier, terms = terms, Counter()
        for (of_x, of_share), term in earlier.items():
            terms[of_x - 1, of_share] += of_x * term
            for power, factor in [(0, slope), (2, 3 * slope * cubic)]:
                terms[of_x + power, of_share] += of_share * term * factor
                terms[of_x + power, of_share + 1] -= of_share * term * factor
    return Counter(terms)


def _exact(x: Decimal, order: int) -> Decimal:
    slope = (8 / PI).sqrt()
    share = 1 / (1 + (-slope * x * (1 + _CUBIC * x * x)).exp())
    terms = _terms(order, slope, _CUBIC).items()
    return sum((term * x**i * share**j for (i, j), term in terms if term), Decimal(0))


# Here the terms of a derivative cancel.
_PIECES = Fit(_exact, -2.5, -1.25), Fit(_exact, -1.25, 0)
# Odd derivatives from the third on have a root at 0.
_OVER_X = Fit(lambda x, order: _exact(x, order) / x, -0.5, 0)


def _value(x: Node, order: int, tolerance: float) -> Node:
    slope = math.sqrt(8 / math.pi)
    left = where(abs(x) > _VANISHED, -_VANISHED, -abs(x))
    # In halves, since the powers of x lift a denormal share back into range.
    half = exp(left * (slope / 2 + slope / 2 * float(_CUBIC) * (left * left)))
    share, terms = half * half / (1 + half * half), _terms(order, slope, float(_CUBIC))
    if not order:
        return where(x < 0, left * half * half, x) / (1 + half * half)
    total = left.filled(0)
    for of_share in range(order + 1, 0, -1):
        total = total * share + polynomial(left, [terms[k, of_share] for k in range(2 * order + 2)])
    value = total * half * half / (1 + half * half)
    for piece in _PIECES if tolerance < 2.0**-40 else ():
        value = where(left > piece.low, piece.at(left, order, tolerance), value)
    if order == 1:
        return where(x > 0, 1 - value, value)
    if order % 2 == 0:
        return value
    value = where(left > _OVER_X.low, left * _OVER_X.at(left, order, tolerance), value)
    return where(x > 0, -value, value)


TANH_GELU = tower("tanh_gelu", _value)
