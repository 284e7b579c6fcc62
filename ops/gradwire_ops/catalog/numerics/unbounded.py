"""Arrays of floats whose exponents have no bound, so that nothing overflows or underflows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from gradwire_ops.interruption import checkpoint

# The exponent of a zero, which so never sets the scale of a sum.
_ZERO = -(2.0**60)
# The exponent of a term that is not there. Unlike a zero, times an infinity it is still nothing.
_ABSENT = -math.inf
# A shift by this many places takes any float64 out of range.
_FURTHEST = 2200


@dataclass(frozen=True)
class Unbounded:
    """`mantissas * 2 ** exponents`, in arrays of `xp`. Each operation rounds as in float64."""

    xp: Any
    mantissas: Any
    exponents: Any

    @classmethod
    def of(cls, xp: Any, values: Any, zeros_are_absent: bool = False) -> Unbounded:
        """From float64 or complex128."""
        exponents = xp.where(values == 0, _ABSENT, 0.0) if zeros_are_absent else 0.0
        return _normalised(xp, values, exponents)

    def rounded(self) -> Any:
        return _shifted(self.xp, self.mantissas, self.exponents)

    def __len__(self) -> int:
        return len(self.mantissas)

    def __getitem__(self, rows: slice) -> Unbounded:
        return Unbounded(self.xp, self.mantissas[rows], self.exponents[rows])

    def __setitem__(self, rows: slice, other: Unbounded) -> None:
        self.mantissas[rows], self.exponents[rows] = other.mantissas, other.exponents

    def __mul__(self, other: Unbounded) -> Unbounded:
        xp, exponents = self.xp, self.exponents + other.exponents
        products = xp.where(exponents == _ABSENT, 0, self.mantissas * other.mantissas)
        return _normalised(xp, products, exponents)

    def __add__(self, other: Unbounded) -> Unbounded:
        xp, top = self.xp, self.xp.maximum(self.exponents, other.exponents)
        left, right = (_shifted(xp, x.mantissas, x.exponents - top) for x in (self, other))
        return _normalised(xp, left + right, top)


def _normalised(xp: Any, values: Any, exponents: Any) -> Unbounded:
    checkpoint()
    if values.dtype.kind == "c":
        _, places = xp.frexp(xp.maximum(xp.abs(values.real), xp.abs(values.imag)))
        mantissas = _shifted(xp, values, -places)
    else:
        mantissas, places = xp.frexp(values)
    return Unbounded(xp, mantissas, exponents + xp.where(values == 0, _ZERO, places))


def _shifted(xp: Any, values: Any, places: Any) -> Any:
    # Between two absent terms `places` is NaN, which fmax drops.
    places = xp.fmin(xp.fmax(places, -_FURTHEST), _FURTHEST).astype("int32")
    if values.dtype.kind != "c":
        return xp.ldexp(values, places)
    result = xp.empty_like(values)
    result.real, result.imag = xp.ldexp(values.real, places), xp.ldexp(values.imag, places)
    return result
