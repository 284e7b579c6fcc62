"""Polynomials that stand in for smooth functions, fitted in decimal arithmetic when first needed.

So no table of coefficients is kept, and a derivative of any order gets a polynomial of its own.
"""

import math
from collections.abc import Callable, Sequence
from decimal import Context, Decimal, localcontext
from functools import cache
from typing import NamedTuple

from gradwire_ops.graph.node import Node
from gradwire_ops.interruption import checkpoint

PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494459230781640628620899")

_NODES = 44
# A derivative's recurrence may cancel so many digits for each order.
_DIGITS, _DIGITS_PER_ORDER = 70, 12


class Fit(NamedTuple):
    """`function(v, order)` for v from `low` to `high`. It should vary by a small factor only."""

    function: Callable[[Decimal, int], Decimal]
    low: float
    high: float

    def at(self, v: Node, order: int, tolerance: float) -> Node:
        """`tolerance` is relative to the function's largest value."""
        return polynomial(v - (self.low + self.high) / 2, _coefficients(self, order, tolerance))


def polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """The constant term comes first."""
    *lower, highest = coefficients
    total = x.filled(highest)
    for coefficient in reversed(lower):
        total = total * x + coefficient if coefficient else total * x
    return total


@cache
def _coefficients(fit: Fit, order: int, tolerance: float) -> list[float]:
    with localcontext(Context(prec=_DIGITS + _DIGITS_PER_ORDER * order)):
        centre, radius = Decimal((fit.low + fit.high) / 2), Decimal((fit.high - fit.low) / 2)
        points = [Decimal(math.cos(math.pi * (k + 0.5) / _NODES)) for k in range(_NODES)]
        values = [fit.function(centre + radius * t, order) for t in points]
        checkpoint()
        terms = _economised(_through(points, values), Decimal(tolerance) * max(map(abs, values)))
        return [float(term / radius**power) for power, term in enumerate(terms)]


def _through(points: Sequence[Decimal], values: Sequence[Decimal]) -> list[Decimal]:
    """Newton's divided differences, multiplied out."""
    differences, terms = list(values), [Decimal(0)] * len(points)
    for gap in range(1, len(points)):
        for at in reversed(range(gap, len(points))):
            rise = differences[at] - differences[at - 1]
            differences[at] = rise / (points[at] - points[at - gap])
    for point, difference in zip(reversed(points), reversed(differences), strict=True):
        terms = [
            lower - point * own for lower, own in zip([difference, *terms], terms, strict=False)
        ]
    return terms


def _economised(terms: list[Decimal], allowed: Decimal) -> list[Decimal]:
    """Without its highest Chebyshev terms, as far as those add up to what is `allowed`."""
    while len(terms) > 1:
        chebyshev = _chebyshev(len(terms) - 1)
        weight = terms[-1] / chebyshev[-1]
        allowed -= abs(weight)
        if allowed < 0:
            break
        terms = [term - weight * part for term, part in zip(terms[:-1], chebyshev, strict=False)]
    return terms


@cache
def _chebyshev(degree: int) -> tuple[int, ...]:
    if degree < 2:
        return ((1,), (0, 1))[degree]
    pairs = zip((0, *_chebyshev(degree - 1)), (*_chebyshev(degree - 2), 0, 0), strict=True)
    return tuple(2 * shifted - earlier for shifted, earlier in pairs)
