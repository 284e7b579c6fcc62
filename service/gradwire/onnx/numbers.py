"""Numbers that a program knows before it runs: literals, and formulas such as `x.shape[0] * 2`."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np


@dataclass(frozen=True)
class Formula:
    """`declared` is its value for the shapes that the model declares, if they settle it."""

    text: str
    declared: Any = None
    is_atom: bool = True
    is_natural: bool = False


Number: TypeAlias = int | float | bool | Formula

# The operators that are written alike for numbers and for tensors.
SYMBOLS = {"Add": "+", "Sub": "-", "Mul": "*", "Equal": "==", "Less": "<", "LessOrEqual": "<="}
SYMBOLS |= {"Greater": ">", "GreaterOrEqual": ">="}

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": math.pow,
    "==": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "and": lambda a, b: a and b,
    "or": lambda a, b: a or b,
}
_NEUTRAL = {"+": 0, "-": 0, "*": 1, "//": 1}
_KEEP_NATURAL = ("+", "*", "/", "//", "%")
_AGAINST_A_NEGATIVE = {"==": False, "<": False, "<=": False, ">": True, ">=": True}
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "int": int,
    "float": float,
    "onnx_single": lambda value: np.float32(value).item(),
}


def written(item: object) -> str:
    """The program text of a number, or of nested lists of them. Nothing else can be written."""
    if isinstance(item, Formula):
        return item.text
    if isinstance(item, np.ndarray | np.generic):
        return written(item.tolist())
    if isinstance(item, list | tuple):
        return f"[{', '.join(map(written, item))}]"
    if not isinstance(item, int | float | None):
        raise TypeError(f"a number is needed, not a {type(item).__name__}")
    return repr(item)


def short_float(value: float) -> float:
    """The fewest digits that give the same float32, as an attribute was meant."""
    return float(str(np.float32(value)))


def operand(number: Number) -> str:
    text = written(number)
    is_atom = number.is_atom if isinstance(number, Formula) else not text.startswith("-")
    return text if is_atom else f"({text})"


def declared(number: Number) -> Any:
    return number.declared if isinstance(number, Formula) else number


def is_natural(number: Number) -> bool:
    return number.is_natural if isinstance(number, Formula) else number >= 0


def combine(a: Number, symbol: str, b: Number) -> Number:
    """Raises `ArithmeticError` or `ValueError` where Python would."""
    known = declared(a), declared(b)
    value = None if None in known else _OPERATORS[symbol](*known)
    if not isinstance(a, Formula) and not isinstance(b, Formula):
        return value  # type: ignore[return-value]
    if not isinstance(b, Formula):
        if b == _NEUTRAL.get(symbol):
            return a
        if b < 0 and is_natural(a) and symbol in _AGAINST_A_NEGATIVE:
            return _AGAINST_A_NEGATIVE[symbol]
    elif symbol in ("+", "*") and a == _NEUTRAL[symbol]:
        return b
    natural = symbol in _KEEP_NATURAL and is_natural(a) and is_natural(b)
    return Formula(f"{operand(a)} {symbol} {operand(b)}", value, False, natural)


def choose(condition: Number, a: Number, b: Number) -> Number:
    if not isinstance(condition, Formula):
        return a if condition else b
    value = None if condition.declared is None else declared(a if condition.declared else b)
    text = f"{operand(a)} if {operand(condition)} else {operand(b)}"
    return Formula(text, value, False, is_natural(a) and is_natural(b))


def call(function: str, number: Number) -> Number:
    value = None if declared(number) is None else _FUNCTIONS[function](declared(number))
    if not isinstance(number, Formula):
        return value  # type: ignore[return-value]
    return Formula(f"{function}({number.text})", value, True, number.is_natural)


def truncated_quotient(a: Number, b: Number) -> Number:
    if is_natural(a) and is_natural(b):
        return combine(a, "//", b)
    size = combine(magnitude(a), "//", magnitude(b))
    return choose(combine(combine(a, "*", b), "<", 0), combine(0, "-", size), size)


def magnitude(a: Number) -> Number:
    return a if is_natural(a) else choose(combine(a, "<", 0), combine(0, "-", a), a)


def floor(a: Number) -> Number:
    value = None if declared(a) is None else float(math.floor(declared(a)))
    if not isinstance(a, Formula):
        return value  # type: ignore[return-value]
    return Formula(f"{operand(a)} // 1", value, False, a.is_natural)
