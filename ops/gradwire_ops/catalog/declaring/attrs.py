"""The types of ops' attributes: how each is checked, read from a query string and described."""

import json
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from gradwire_ops.errors import InvalidRequestError, RefusalError, quoted
from gradwire_ops.tensor import dtypes
from gradwire_ops.tensor.dense import MAX_RANK

_INTEGER: dict[str, Any] = {"type": "integer"}
_INTEGERS = {"type": "array", "items": _INTEGER}
_NON_FINITE = ("NaN", "Infinity", "-Infinity")


@dataclass(frozen=True, eq=False)
class AttrType:
    """`convert` returns a hashable value, or raises `ValueError` if it is not `expected`."""

    name: str
    expected: str
    schema: Mapping[str, Any]
    convert: Callable[[object], Hashable]
    is_text: bool = False


class _Required:
    def __repr__(self) -> str:
        return "required"


REQUIRED: Any = _Required()


@dataclass(frozen=True, eq=False)
class Attr:
    """A default of `None` also makes null an accepted value.

    One that `is_extra` came after its op. Kernels under test hear of it only if it is asked for.
    """

    name: str
    type: AttrType
    summary: str
    default: Any = REQUIRED
    is_extra: bool = False

    @property
    def required(self) -> bool:
        return self.default is REQUIRED

    @property
    def schema(self) -> Mapping[str, Any]:
        """JSON Schema for the attribute's value."""
        if self.default is None:
            return {"anyOf": [self.type.schema, {"type": "null"}]}
        return self.type.schema

    def check(self, value: object) -> Hashable:
        if value is None and self.default is None:
            return None
        try:
            return self.type.convert(value)
        except RefusalError as error:
            detail = f"{self.name}: {error.detail}"
        except (ValueError, OverflowError):
            detail = f"{self.name} must be {self.type.expected}, not {quoted(value)}"
        raise InvalidRequestError(detail, f"attrs.{self.name}")

    def from_text(self, text: str) -> object:
        """What a query string's value means. Text that means nothing is left for `check`."""
        if self.default is None and text.lower() in ("null", "none"):
            return None
        if self.type.is_text:
            return text
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        if self.type is FLAG and text in ("0", "1"):
            return text == "1"
        for read in (int, float, json.loads, lambda items: json.loads(f"[{items}]")):
            try:
                return read(text)
            except (ValueError, RecursionError):
                continue
        return text


def _integer(value: object) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # Some languages' encoders write every number so.
    if type(value) is not int or abs(value) >= 2**63:
        raise ValueError
    return value


def _integers(value: object) -> tuple[int, ...]:
    if not isinstance(value, list | tuple):
        return (_integer(value),)
    if len(value) > 2 * MAX_RANK:
        raise ValueError
    return tuple(map(_integer, value))


def _pairs(value: object) -> tuple[tuple[int, ...], ...]:
    nested = isinstance(value, list | tuple) and all(isinstance(v, list | tuple) for v in value)
    rows = tuple(map(_integers, value)) if nested else (_integers(value),)  # type: ignore[call-overload]
    if any(len(row) not in (1, 2) or min(row) < 0 for row in rows):
        raise ValueError
    return tuple((row[0], row[-1]) for row in rows)


def _at_least(least: int, value: object) -> tuple[int, ...]:
    numbers = _integers(value)
    if not numbers or min(numbers) < least or max(numbers) >= 2**31:
        raise ValueError
    return numbers


def _padding(value: object) -> Hashable:
    if value in ("same", "valid"):
        return _text(value)
    sides = value if isinstance(value, list | tuple) else [value]
    return _pairs([_at_least(0, side) for side in sides[:MAX_RANK]] or None)


def _contracted(value: object) -> Hashable:
    if not isinstance(value, list | tuple):
        return _at_least(0, value)[0]
    of_x, of_y = map(_integers, value)
    if len(of_x) != len(of_y):
        raise ValueError
    return of_x, of_y


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError
    return value


def _scalar(value: object) -> float:
    if isinstance(value, str) and value in (*_NON_FINITE, "Inf", "-Inf"):
        return float(value)
    if not isinstance(value, int | float):
        raise ValueError
    float(value)  # An integer beyond every float raises OverflowError.
    return value


def _number(value: object) -> float:
    number = float(_scalar(value))
    if isinstance(value, bool) or math.isnan(number):
        raise ValueError
    return number


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError
    return value


def whole(least: int, most: int | None = None) -> AttrType:
    def convert(value: object) -> int:
        number = _integer(value)
        if number < least or (most is not None and number > most):
            raise ValueError
        return number

    limits = {"minimum": least} | ({} if most is None else {"maximum": most})
    expected = f"an integer from {least} {'up' if most is None else f'to {most}'}"
    return AttrType("integer", expected, _INTEGER | limits, convert)


def choice(*options: str) -> AttrType:
    def convert(value: object) -> str:
        return options[options.index(_text(value))]

    expected = "one of " + ", ".join(map(repr, options))
    return AttrType(" | ".join(options), expected, {"enum": list(options)}, convert, is_text=True)


_NUMBER = {"anyOf": [{"type": "number"}, {"enum": list(_NON_FINITE)}]}

INTEGER = AttrType("integer", "an integer", _INTEGER, _integer)
INTEGERS = AttrType(
    "integers", "an integer or a list of integers", {"anyOf": [_INTEGER, _INTEGERS]}, _integers
)
PAIRS = AttrType(
    "pairs",
    "a count, a [before, after] pair, or one such pair for each axis, none negative",
    {"anyOf": [_INTEGER, _INTEGERS, {"type": "array", "items": _INTEGERS}]},
    _pairs,
)
COUNTS, MARGINS = (
    AttrType(
        "integers",
        f"an integer from {n} up, or one for each axis",
        INTEGERS.schema,
        partial(_at_least, n),
    )
    for n in (1, 0)
)
_LISTS = {"type": "array", "items": INTEGERS.schema}
PADDING = AttrType(
    "padding",
    "'same', 'valid', a count, or for each axis a count or a [before, after] pair, none negative",
    {"anyOf": [{"enum": ["same", "valid"]}, _INTEGER, _LISTS]},
    _padding,
)
CONTRACTED = AttrType(
    "axes", "a count, or two lists of as many axes", {"anyOf": [_INTEGER, _LISTS]}, _contracted
)
FLAG = AttrType("boolean", "true or false", {"type": "boolean"}, _flag)
NUMBER = AttrType("number", "a number", _NUMBER, _number)
# Unlike NUMBER it keeps integers exact, since it becomes an element of a tensor.
SCALAR = AttrType("scalar", "a number", _NUMBER, _scalar)
TEXT = AttrType("string", "a string", {"type": "string"}, _text, is_text=True)
DTYPE = AttrType(
    "dtype",
    "a dtype name",
    {"enum": list(dtypes.BY_NAME)},
    lambda value: dtypes.native(dtypes.parse_dtype(value)),
    is_text=True,
)
