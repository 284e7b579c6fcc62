"""Polynomials that stand in for smooth functions, fitted in decimal arithmetic when first needed.

So no table of coefficients is kept, and a derivative of any order gets a polynomial of its own.
"""

import math
from collections.abc import Callable, Sequence
from decimal import Context, Decimal, localcontext
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from gradwire_ops.graph.node import Node, Term
from gradwire_ops.interruption import checkpoint
from gradwire_ops.primitives.arithmetic import where

PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494459230781640628620899")

_NODES, _BY_HORNER = 44, 4
# A derivative's recurrence may cancel so many digits for each order.
_DIGITS, _DIGITS_PER_ORDER = 70, 12


class Fit(NamedTuple):
    """`function(v, order)` for v from `low` to `high`. It should vary by a small factor only.

    Its value at `low` is added last, so near there it is as good as exact.
    """

    function: Callable[[Decimal, int], Decimal]
    low: float
    high: float

    def at(self, v: Node, order: int, tolerance: float) -> Node:
        """`tolerance` is relative to the function's largest value."""
        start, slopes = _coefficients(self, order, tolerance)
        rise = v - self.low if self.low else v
        return rise * polynomial(v - (self.low + self.high) / 2, slopes) + start


def squeezed(x: Node, pivot: int) -> Node:
    """x / (x + pivot), which takes all from 0 to infinity to between 0 and 1."""
    return where(x > 2.0**80, 1, x / (x + pivot))


def unsqueezed(v: Decimal, pivot: int) -> Decimal:
    return pivot * v / (1 - v)


def polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """The constant term comes first.

    The lowest terms decide the rounding, and follow Horner's rule. The rest go in pairs, and pairs
    of pairs, which a processor can work on side by side.
    """
    terms: list[Term] = list(coefficients[_BY_HORNER:])
    power = x
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [*(_step(power, high, low) for low, high in pairs), *terms[len(terms) // 2 * 2 :]]
        power = power * power
    total: Term = terms[0] if terms else 0
    for coefficient in reversed(coefficients[:_BY_HORNER]):
        total = _step(x, total, coefficient)
    return total if isinstance(total, Node) else x.filled(total)


def _step(x: Node, high: Term, low: Term) -> Term:
    """x * high + low. A term that is 0 is left out, since x may be infinite."""
    if not high:
        return low
    return x * high + low if low else x * high


@cache
def _coefficients(fit: Fit, order: int, tolerance: float) -> tuple[float, list[float]]:
    """The value at `low`, and the mean slope from there, in powers of v less the centre."""
    with localcontext(Context(prec=_DIGITS + _DIGITS_PER_ORDER * order)):
        centre, radius = Decimal((fit.low + fit.high) / 2), Decimal((fit.high - fit.low) / 2)
        points = [Decimal(math.cos(math.pi * (k + 0.5) / _NODES)) for k in range(_NODES)]
        values = [fit.function(centre + radius * t, order) for t in points]
        checkpoint()
        *slopes, start = accumulate(reversed(_through(points, values)), lambda rest, c: c - rest)
        terms = _economised(slopes[::-1], Decimal(tolerance) * max(map(abs, values)))
        return float(start), [float(term / radius ** (n + 1)) for n, term in enumerate(terms)]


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
