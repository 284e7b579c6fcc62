"""The values of products and of their derivatives, on arrays whose first axis holds the factors.

The derivative of a product along v, w, ... is the coefficient of ab... in the product of the
factors x + av + bw + .... Each coefficient follows a linear recurrence from factor to factor.
Nothing divides, so zeros are right at every order.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from gradwire_ops.catalog.numerics.unbounded import Unbounded
from gradwire_ops.interruption import checkpoint
from gradwire_ops.tensor.dtypes import INEXACT, widest

_SHORT = 32


class _Ordinary:
    """Arithmetic on arrays as they are."""

    def __init__(self, xp: Any, x: Any) -> None:
        self.xp, self._lanes, self._dtype = xp, x.shape[1:], widest(x.dtype)

    def read(self, array: Any, is_factor: bool = False) -> Any:
        # NumPy is slow along a short innermost axis.
        return array.astype(self._dtype, "C" if len(array) < _SHORT else "K", copy=False)

    def filled(self, length: int, value: int) -> Any:
        return self.read(self.xp.full((length, *self._lanes), value, self._dtype))

    def placed(self, values: Any, start: int, length: int) -> Any:
        """`values`, with nothing before and after them."""
        checkpoint()
        result = self.filled(length, 0)
        result[start : start + len(values)] = values
        return result

    def written(self, values: Any) -> Any:
        return values

    def total(self, factors: Any) -> Any:
        total = self.filled(1, 1)
        while len(factors):
            if len(factors) % 2:
                total = total * factors[-1:]
            factors = factors[:-1:2] * factors[1::2]
        return total

    def running(self, factors: Any, start: Any) -> Any:
        """`start`, which is one row, and then its products with one more factor each time."""
        result = self.placed(start, 0, len(factors) + 1)
        if len(factors):
            into_odd, into_even = factors[::2], factors[1::2]
            odd = self.running(into_odd[1:] * into_even[: len(into_odd) - 1], start * factors[:1])
            result[1::2], result[2::2] = odd, into_even * odd[: len(into_even)]
        return result

    def recurrence(self, factors: Any, terms: Any) -> Any:
        """y[0] = terms[0], and y[i + 1] = factors[i] * y[i] + terms[i + 1]. It takes log steps."""
        if not len(factors):
            return terms
        into_odd, into_even = factors[::2], factors[1::2]
        pairs = len(into_odd)
        odd = self.recurrence(
            into_odd[1:] * into_even[: pairs - 1], into_odd * terms[: 2 * pairs : 2] + terms[1::2]
        )
        result = self.placed(terms[:1], 0, len(terms))
        result[1::2] = odd
        result[2::2] = into_even * odd[: len(into_even)] + terms[2::2]
        return result


class _Native(_Ordinary):
    """The same, where NumPy has a loop of its own."""

    def total(self, factors: Any) -> Any:
        return factors.prod(0, keepdims=True)

    def running(self, factors: Any, start: Any) -> Any:
        joined = np.concatenate([start, factors])
        return np.cumprod(joined, 0, out=joined)


class _Unbounded(_Ordinary):
    """Arithmetic that cannot leave the float range. A direction's zeros add no terms."""

    def read(self, array: Any, is_factor: bool = False) -> Any:
        return Unbounded.of(self.xp, super().read(array), zeros_are_absent=not is_factor)

    def written(self, values: Any) -> Any:
        return values.rounded()


def products(xp: Any, x: Any, *directions: Any, running: bool) -> Any:
    """The product of x, or every running product, differentiated along each direction."""

    def compute(numbers: _Ordinary) -> Any:
        factors = numbers.read(x, is_factor=True)
        if not running and not directions:
            return numbers.total(factors)
        along = [numbers.read(v) for v in directions]
        found = _coefficients(numbers, factors, along, numbers.filled(1, 1))[-1]
        return found[1:] if running else found[-1:]

    return _within_range(xp, compute, x, *directions)


def cofactors(xp: Any, x: Any, seed: Any, *directions: Any) -> Any:
    """The gradient of `products`, given `seed`: one row, or one for each running product."""

    def compute(numbers: _Ordinary) -> Any:
        factors, along = numbers.read(x, is_factor=True), [numbers.read(v) for v in directions]
        before, after = (
            _coefficients(numbers, factors[rows], [v[rows] for v in along], start)
            for rows, start in [
                (slice(-1), numbers.filled(1, 1)),
                (slice(None, 0, -1), numbers.read(seed)[::-1]),
            ]
        )
        # Each direction goes to a factor either before or after the one that is left out.
        return reduce(add, (b * a[::-1] for b, a in zip(before, reversed(after), strict=True)))

    return _within_range(xp, compute, x, seed, *directions)


def _coefficients(
    numbers: _Ordinary, factors: Any, directions: Sequence[Any], start: Any
) -> list[Any]:
    """For each subset of the directions, as bits, its coefficient after 0, 1, ... factors.

    `start` is what the factors multiply: one row, or a row to add in at every step.
    """
    table = [(numbers.running if len(start) == 1 else numbers.recurrence)(factors, start)]
    for subset in range(1, 2 ** len(directions)):
        members = [(v, 1 << at) for at, v in enumerate(directions) if subset >> at & 1]
        terms = reduce(add, (v * table[subset - bit][:-1] for v, bit in members))
        table.append(numbers.recurrence(factors, numbers.placed(terms, 1, len(factors) + 1)))
    return table


def _within_range(xp: Any, compute: Callable[[_Ordinary], Any], x: Any, *others: Any) -> Any:
    """Ordinary floats are several times as fast, and NumPy says when they were not enough."""
    if x.dtype not in INEXACT:
        return compute((_Native if xp is np else _Ordinary)(xp, x))
    if xp is np and all(np.isfinite(array).all() for array in (x, *others)):
        with suppress(FloatingPointError), np.errstate(all="raise"):
            return compute(_Native(xp, x))
    numbers = _Unbounded(xp, x)
    with np.errstate(all="ignore"):
        return numbers.written(compute(numbers))
