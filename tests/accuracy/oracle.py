"""True values with their condition numbers, and errors measured against them."""

from functools import cache
from typing import NamedTuple

import numpy as np

from tests.accuracy.closed_forms import mp
from tests.accuracy.points import points_for

BOUND, HIGHER_BOUND = 8, 32
_NUDGE = mp.mpf(2) ** -100


class Truth(NamedTuple):
    """True values, as `(high + low) * 2**exponent`. `high` is NaN unless one is a normal number."""

    high: np.ndarray
    low: np.ndarray
    exponent: np.ndarray
    condition: np.ndarray

    @classmethod
    def of(cls, values, conditions, dtype):
        info = np.finfo(dtype)
        smallest, largest = mp.mpf(float(info.smallest_normal)), mp.mpf(float(info.max))
        rows = []
        for value, condition in zip(values, conditions, strict=True):
            if _is_real(value) and smallest <= abs(value) <= largest:
                mantissa, exponent = mp.frexp(value)
                high = float(mantissa)
                rows.append((high, float(mantissa - high), exponent, float(max(condition, 1))))
            else:
                rows.append((np.nan, 0, 0, 1))
        high, low, exponent, condition = np.array(rows).T
        return cls(high, low, exponent.astype(int), condition)

    @property
    def applies(self):
        return ~np.isnan(self.high)

    @property
    def values(self):
        return np.ldexp(self.high, self.exponent)

    def errors(self, got):
        """In ULP over the condition number: 0 where the bound does not apply, inf for a NaN."""
        info = np.finfo(got.dtype)
        with np.errstate(all="ignore"):
            # An infinity is what the number after the largest rounds to.
            beyond = np.copysign(np.ldexp(1.0, info.maxexp - self.exponent), got)
            scaled = np.where(np.isinf(got), beyond, np.ldexp(got.astype(float), -self.exponent))
            errors = abs(scaled - self.high - self.low) * 2.0 ** (info.nmant + 1) / self.condition
        return np.where(self.applies, np.where(np.isnan(errors), np.inf, errors), 0)


def with_conditions(forms, point):
    """The numbers `forms(*point)`, and for each the sum over inputs of |x g'(x) / g(x)|."""
    values = forms(*point)
    moves = [0] * len(values)
    for at, x in enumerate(point):
        # Towards zero, which stays inside every open domain.
        nudged = forms(*point[:at], x * (1 - _NUDGE), *point[at + 1 :])
        for index, (value, moved) in enumerate(zip(values, nudged, strict=False)):
            if value and moved is not None:
                moves[index] += abs(moved / value - 1)
    return values, [move / _NUDGE for move in moves]


@cache
def sampled(function, dtype, count):
    return truths_at(function, points_for(function, dtype, count))


def truths_at(function, columns):
    """The inputs by name, and the `Truth` of each derivative at them."""
    dtype, width = columns[0].dtype, len(function.derivatives)
    values, conditions = [], []
    for point in zip(*columns, strict=True):
        exact = [mp.mpf(float(x)) for x in point]
        found, condition = (
            (function.forms(*exact), ())
            if function.jumps
            else with_conditions(function.forms, exact)
        )
        values.append(found or [None] * width)
        conditions.append(condition or [1] * width)
    truths = {
        name: Truth.of([row[at] for row in values], [row[at] for row in conditions], dtype)
        for at, name in enumerate(function.derivatives)
    }
    return dict(zip(function.inputs, columns, strict=True)), truths


def _is_real(value):
    return isinstance(value, int | mp.mpf)
