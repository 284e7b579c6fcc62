"""The logarithm of the gamma function and its derivatives, and their rises from x to x + y.

Order 0 is `lgamma`, and order n + 1 is `polygamma` n. An argument is moved up by the recurrence
until Stirling's series serves, and a negative one is reflected.
"""

import math
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from functools import cache, reduce
from itertools import count, islice
from operator import add, mul

from gradwire_ops.catalog.numerics.fitting import PI, Fit, polynomial
from gradwire_ops.catalog.numerics.floats import RINT, by_squaring, floor, is_finite
from gradwire_ops.catalog.numerics.periodic import cot_pi, sinc_near_0
from gradwire_ops.catalog.numerics.towers import next_order, over_powers, tower
from gradwire_ops.catalog.ops.exponentials import log, log1p
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import apply, equal, isnan, where

_STIRLING_FROM = 8
_MOST_TERMS = 12
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@cache
def _bernoulli(n: int) -> Fraction:
    earlier = (math.comb(n + 1, k) * _bernoulli(k) for k in range(n))
    return -sum(earlier, Fraction(0)) / (n + 1) if n else Fraction(1)


def _exact(x: Decimal, order: int = 0) -> Decimal:
    z, terms = x + 40, ((k, _bernoulli(k) / (k * (k - 1))) for k in range(2, 40, 2))
    series = sum(Decimal(c.numerator) / c.denominator / z ** (k - 1) for k, c in terms)
    shift = abs(math.prod((x + k for k in range(40)), start=Decimal(1)))
    return (z - Decimal("0.5")) * z.ln() - z + ((2 * PI).sqrt() / shift).ln() + series


_BETWEEN_ROOTS = Fit(lambda u, _: _exact(1 + u) / (u * (u - 1)), 0, 1)
# Here the reflection's terms cancel while the condition number falls to 0.
_TROUGH = Fit(_exact, -2.66, -2.56)


def _series(order: int, start: float, tolerance: float) -> list[float] | None:
    """What Stirling's series adds, in powers of 1 / z², for z from `start`.

    Each is over the factorial of order - 1. `None` if it does not converge that far.
    """
    terms = []
    for k in range(2, 2 * _MOST_TERMS + 2, 2):
        scale = math.factorial(k) * math.factorial(max(order - 1, 0))
        terms.append(float(_bernoulli(k) * math.factorial(k + order - 2) / scale))
        if abs(terms[-1]) * max(order - 1, 1) / start**k < tolerance:
            return terms[:-1]
    return None


@cache
def _shift(order: int, tolerance: float) -> tuple[int, list[float]]:
    """How far an argument is moved up, and the series from there."""
    found = ((n, _series(order, n, tolerance)) for n in count(4))
    return next((n, terms) for n, terms in found if terms is not None)


def _correction(z: Node, tolerance: float) -> Node:
    """What lgamma has beyond Stirling's formula."""
    terms, inverse = _series(0, _STIRLING_FROM, tolerance), 1 / z
    assert terms is not None
    return polynomial(inverse * inverse, terms) * inverse


def _positive_parts(size: Node, tolerance: float) -> tuple[Node, Node, Node]:
    """lgamma; and from 1 up, a number and a product of which that is the sum with the logarithm."""
    u, is_small = size - floor(size), size < _STIRLING_FROM
    factors = (where(size > k + 1, size - k, 1) for k in range(1, _STIRLING_FROM - 1))
    product = where(is_small, reduce(mul, factors), 1)
    core = u * (u - 1) * _BETWEEN_ROOTS.at(u, 0, tolerance)
    logarithm = log(where(is_small & (size >= 1), product, size))
    stirling = (size - 0.5) * (logarithm - 1) + (
        _correction(size, tolerance) + (_LOG_ROOT_TWO_PI - 0.5)
    )
    small = core + where(size < 1, -logarithm, logarithm)
    return where(is_small, small, stirling), where(is_small, core, stirling), product


def _lgamma(x: Node, tolerance: float) -> Node:
    size = abs(x)
    value, rest, product = _positive_parts(size, tolerance)
    distance = abs(size - apply(RINT, size))
    sine = distance * sinc_near_0(distance, tolerance)
    reflected = -(log(sine * where(size < 1, 1, size) * product) + rest)
    if tolerance < 2.0**-40:
        in_trough = (x > _TROUGH.low) & (x < _TROUGH.high)
        reflected = where(in_trough, _TROUGH.at(x, 0, tolerance), reflected)
    return where(x < 0, where(distance > 0, reflected, math.inf), value)


def _polygamma_above_0(x: Node, n: int, tolerance: float) -> Node:
    shift, terms = _shift(n + 1, tolerance)
    z = x + shift
    inverse = 1 / z
    series = inverse * (polynomial(inverse * inverse, terms) * inverse + 0.5)
    if not n:
        return log(z) - reduce(add, (1 / (x + k) for k in reversed(range(shift))), series)
    # n! goes into the powers, which alone could leave the range.
    root = 2.0 ** round(math.lgamma(n + 1) / (n + 1) / math.log(2))
    rest = float(math.factorial(n) / Fraction(root) ** (n + 1))
    tail = by_squaring(root * inverse, n) * ((series + 1 / n) * (root * rest))
    bases = (root / (x + k) for k in reversed(range(shift)))
    total = reduce(add, (by_squaring(base, n) * (base * rest) for base in bases), tail)
    return total if n % 2 else -total


def _cot_derivative(n: int) -> list[float]:
    """Of π cot(πx), as a polynomial in the cotangent."""
    terms = [0, 1]
    for _ in range(n):
        slope = [power * term for power, term in enumerate(terms)][1:]
        terms = [-(a + b) for a, b in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    return [float(term * PI ** (n + 1)) for term in terms]


def _polygamma(x: Node, n: int, tolerance: float) -> Node:
    is_negative, offset = x < 0, x - apply(RINT, x)
    value = _polygamma_above_0(where(is_negative, 1 - x, x), n, tolerance)
    reflected = (-value if n % 2 else value) - polynomial(cot_pi(offset), _cot_derivative(n))
    at_pole = where(equal(offset, 0), math.inf if n % 2 else math.nan, reflected)
    return where(is_negative, at_pole, value)


def _value(x: Node, order: int, tolerance: float) -> Node:
    return _polygamma(x, order - 1, tolerance) if order else _lgamma(x, tolerance)


def _geometric_sums(ratio: Node) -> Iterator[Node]:
    """(1 - ratio**m) / (1 - ratio), from m = 1."""
    total = ratio.filled(1)
    while True:
        yield total
        total = total * ratio + 1


def _rise_above_0(x: Node, y: Node, n: int, tolerance: float) -> Node:
    """Term by term, with x**-m - (x + y)**-m as a product."""
    shift, terms = _shift(n + 1, tolerance / 16)
    # A share that is denormal would lose digits before it is divided up again.
    lift = where(y < x * 2.0**-900, 2.0**100, y.filled(1))

    def parts(z: Node, powers: int) -> tuple[Node, list[Node]]:
        half = where(z > 1, 0.5, z.filled(1))  # So that the sum stays in range.
        total = z * half + y * half
        sums = list(islice(_geometric_sums(z * half / total), powers))
        return where(is_finite(y), y * lift * half / total, 1), sums

    z = x + shift
    share, sums = parts(z, n + 2 * len(terms) + 1)
    inverse, series = 1 / z, z.filled(0)
    for at, term in reversed(list(enumerate(terms))):
        series = series * (inverse * inverse) + term * sums[n + 2 * at + 1]
    series = inverse * (series * inverse + 0.5 * sums[n])
    if n:
        total = over_powers(share * (math.factorial(n) * (series + sums[n - 1] / n)), z, n)
    else:
        total = log1p(y * lift / z) + share * series
    for k in reversed(range(shift)):
        share, sums = parts(x + k, n + 1)
        total = total + over_powers(share * (math.factorial(n) * sums[n]), x + k, n + 1)
    return (-total if n % 2 else total) / lift


def _betaln(x: Node, y: Node, tolerance: float) -> Node:
    low, high = where(x < y, x, y), where(x < y, y, x)
    plain = _lgamma(low, tolerance) + (_lgamma(high, tolerance) - _lgamma(x + y, tolerance))
    corrections = _correction(high, tolerance) - _correction(x + y, tolerance)
    ratio, log_high = low / high, log(high)
    growth = log1p(ratio)
    # What lgamma(high) - lgamma(x + y) has beside -low * log(high). It is small.
    rest = corrections + (low - where(ratio > 2.0**-60, high * growth, low)) - (low - 0.5) * growth
    one_large = _lgamma(low, tolerance) - low * log_high + rest
    both = (low - 0.5) * (log(ratio) - growth) - high * growth - 0.5 * log_high
    both = both + (_LOG_ROOT_TWO_PI + (corrections + _correction(low, tolerance)))
    large = where(low < _STIRLING_FROM, one_large, both)
    value = where(
        (high < _STIRLING_FROM) | (low <= 0), plain, where(is_finite(high), large, -math.inf)
    )
    return where(isnan(x) | isnan(y), math.nan, value)


def _beta_value(x: Node, y: Node, order: int, tolerance: float) -> Node:
    """The derivatives are in x."""
    if not order:
        return _betaln(x, y, tolerance)
    plain = _value(x, order, tolerance) - _value(x + y, order, tolerance)
    careful = where(is_finite(x), -_rise_above_0(x, y, order - 1, tolerance), y - y)
    return where((x > 0) & (y > 0), careful, plain)


def lgamma(x: Node, order: int = 0) -> Node:
    return apply(_LGAMMA, x, order=order)


def betaln(x: Node, y: Node, order: int = 0) -> Node:
    return apply(_BETALN, x, y, order=order)


_LGAMMA = tower("lgamma", _value)
_BETALN = tower(
    "betaln",
    _beta_value,
    next_order,
    lambda t, out, x, y: (
        t * (-lgamma(x + y, out.attrs.order + 1) if out.attrs.order else betaln(y, x, 1))
    ),
)
