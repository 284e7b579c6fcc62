"""The tails of the normal distribution: `erfcx`, `log_ndtr`, and the inverse of `erf`."""

import math
from collections import Counter
from decimal import Decimal

from gradwire_ops.catalog.numerics.fitting import PI, Fit, polynomial, squeezed, unsqueezed
from gradwire_ops.catalog.numerics.towers import over_powers, tower
from gradwire_ops.catalog.ops.exponentials import exp, log, log1p
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import apply, copysign, equal, sqrt, where

_PIVOT = 4
_ROOT_HALF = math.sqrt(0.5)
# The density is 0 in float64 from here.
_VANISHED = 40.0
# In w = -log(1 - erf²): where the inverse's tail begins, and what the least float gives.
_TAIL, _LAST = 6.25, 750.0


def _exact_erfcx(x: Decimal, order: int) -> list[Decimal]:
    """It and its derivatives up to that order, for x above -2."""
    slope = 2 / PI.sqrt()
    if x < 5:
        term, total = x, Decimal(0)
        for k in range(1, 60 + int(9 * x * x)):
            total, term = total + term, term * 2 * x * x / (2 * k + 1)
        value = (x * x).exp() - slope * total
    else:
        fraction = x
        for k in reversed(range(1, 160)):
            fraction = x + k / (2 * fraction)
        value = slope / (2 * fraction)
    found = [value, 2 * x * value - slope]
    for n in range(1, order):
        found.append(2 * x * found[n] + 2 * n * found[n - 1])
    return found[: order + 1]


def _offset(order: int) -> float:
    """A c for which a derivative times a power of x + c is much the same at 0 and far out."""
    return round(2 + 2 * math.sqrt(order)) / 4


def _scaled_erfcx(v: Decimal, order: int) -> Decimal:
    x = unsqueezed(v, _PIVOT)
    return _exact_erfcx(x, order)[-1] * (x + Decimal(_offset(order))) ** (order + 1)


def _exact_log_erfcx(x: Decimal, order: int) -> Decimal:
    """Derivatives of a logarithm follow from the function's as cumulants do from moments."""
    moments, cumulants = _exact_erfcx(x, order), [Decimal(0)]
    for n in range(1, order + 1):
        known = sum(math.comb(n - 1, k - 1) * cumulants[k] * moments[n - k] for k in range(1, n))
        cumulants.append((moments[n] - known) / moments[0])
    return cumulants[-1]


def _scaled_log_erfcx(v: Decimal, order: int) -> Decimal:
    x = unsqueezed(v, _PIVOT)
    return (
        _exact_log_erfcx(x, order) * (-(x + Decimal(_offset(order))) / Decimal(2).sqrt()) ** order
    )


def _exact_inverse(w: Decimal) -> tuple[Decimal, Decimal]:
    """The x with that w, and erfinv(x), by Newton's method on log(erfc)."""
    x, y = (1 - (-w).exp()).sqrt(), w.sqrt()
    log_rest = -w - (1 + x).ln()
    for _ in range(5):
        (scaled,) = _exact_erfcx(y, 0)
        y += (scaled.ln() - y * y - log_rest) * scaled * PI.sqrt() / 2
    return x, y


def _inverse_over_x(w: Decimal, order: int) -> Decimal:
    x, y = _exact_inverse(w)
    return y / x


_ERFCX_FIT = Fit(_scaled_erfcx, 0, 1)
_LOG_ERFCX_FIT = Fit(_scaled_log_erfcx, 0, 1)
# From the third derivative on, the terms of log_ndtr's cancel just above 0.
_SHOULDER_FIT = Fit(
    lambda z, order: _exact_log_erfcx(-z, order) / (-Decimal(2).sqrt()) ** order, 0, 1
)
_CENTRE_FIT = Fit(_inverse_over_x, 0, _TAIL)
_TAIL_FIT = Fit(lambda v, _: _exact_inverse(v**-4)[1] * v * v, _LAST**-0.25, _TAIL**-0.25)


def _erfcx_above_0(x: Node, order: int, tolerance: float) -> Node:
    scaled = _ERFCX_FIT.at(squeezed(x, _PIVOT), order, tolerance)
    return over_powers(scaled, x + _offset(order), order + 1)


def _erfcx(x: Node, order: int, tolerance: float) -> Node:
    """Below 0 it is 2 exp(x²) - erfcx(-x)."""
    value, terms = _erfcx_above_0(abs(x), order, tolerance), [2]
    for _ in range(order):
        slope = [power * term for power, term in enumerate(terms)][1:]
        terms = [2 * a + b for a, b in zip([0, *terms], [*slope, 0, 0], strict=True)]
    growing = polynomial(x, list(map(float, terms))) * exp(x * x)
    return where(x < 0, growing + value if order % 2 else growing - value, value)


def _log_ndtr_above_0(x: Node, order: int, scaled: Node) -> Node:
    """The slope h has the derivative -h (x + h)."""
    x = where(x > _VANISHED, _VANISHED, x)
    decay = exp(x * x * -0.5)
    if not order:
        return log1p(-0.5 * scaled * decay)
    h = decay / (1 - 0.5 * scaled * decay) * (1 / math.sqrt(2 * math.pi))
    terms = Counter({(0, 1): 1})
    for _ in range(1, order):
        earlier, terms = terms, Counter()
        for (of_x, of_h), term in earlier.items():
            terms[of_x - 1, of_h] += of_x * term
            terms[of_x + 1, of_h] -= of_h * term
            terms[of_x, of_h + 1] -= of_h * term
    total = x.filled(0)
    for of_h in range(order, 0, -1):
        total = (
            total + polynomial(x, [float(terms[k, of_h]) for k in range(order - of_h + 1)])
        ) * h
    return total


def _log_ndtr(x: Node, order: int, tolerance: float) -> Node:
    z = abs(x) * _ROOT_HALF
    scaled = _erfcx_above_0(z, 0, tolerance)
    if order == 0:
        below = log(scaled * 0.5) - x * (x * 0.5)
    elif order == 1:
        below = where(z > 1e10, -x, math.sqrt(2 / math.pi) / scaled)
    else:
        fitted = _LOG_ERFCX_FIT.at(squeezed(z, _PIVOT), order, tolerance)
        below = over_powers(fitted, z + _offset(order), order) - (order == 2)
    above = _log_ndtr_above_0(x, order, scaled)
    if order > 2:
        above = where(z < _SHOULDER_FIT.high, _SHOULDER_FIT.at(z, order, tolerance), above)
    return where(x <= 0, below, above)


def inverse_erf(x: Node, w: Node, tolerance: float) -> Node:
    """`w` is -log(1 - x²), which a caller may know better than x tells it."""
    root = sqrt(w)
    tail = where(equal(w, math.inf), w, root * _TAIL_FIT.at(1 / sqrt(root), 0, tolerance))
    return where(w < _TAIL, x * _CENTRE_FIT.at(w, 0, tolerance), copysign(tail, x))


def erfcx(x: Node) -> Node:
    return apply(_ERFCX, x, order=0)


_ERFCX = tower("erfcx", _erfcx)
LOG_NDTR = tower("log_ndtr", _log_ndtr)
