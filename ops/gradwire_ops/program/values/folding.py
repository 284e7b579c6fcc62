"""Arithmetic on the numbers written in a program, so that they can serve as shapes and axes."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire_ops.errors import InvalidProgramError

# Beyond this an integer is not even a float64.
MAX_BITS = 1023

FOLDABLE: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "pow": operator.pow,
    "negative": operator.neg,
    "positive": operator.pos,
}


def is_number(value: object) -> bool:
    return type(value) in (int, float, complex)


def checked_number(value: Any) -> Any:
    if type(value) is int and value.bit_length() > MAX_BITS:
        raise _too_large()
    return value


def fold(name: str, *numbers: Any) -> Any:
    """Integers stay exact. Floats give infinities and NaN, as tensors do, and never raise."""
    whole = all(type(number) is int for number in numbers)
    if whole and name != "divide" and not (name == "pow" and numbers[1] < 0):
        if name in ("remainder", "floor_divide") and numbers[1] == 0:
            return 0
        if name == "pow" and (abs(numbers[0]).bit_length() - 1) * numbers[1] > MAX_BITS:
            raise _too_large()
        return checked_number(FOLDABLE[name](*numbers))
    any_complex = any(type(number) is complex for number in numbers)
    if any_complex and name in ("remainder", "floor_divide"):
        raise InvalidProgramError(f"{name} is not defined for complex numbers")
    with np.errstate(all="ignore"):
        return FOLDABLE[name](*map(np.complex128 if any_complex else np.float64, numbers)).item()


def _too_large() -> InvalidProgramError:
    return InvalidProgramError(f"this integer is too large: the limit is 2**{MAX_BITS}")
