"""The operands of LLVM instructions."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

_SUFFIXES = {"float": "f32", "double": "f64", "half": "f16", "ptr": "p0"}


class Value(NamedTuple):
    """`lanes` is 0 for a scalar. As text, it is the typed operand."""

    element: str
    lanes: int
    name: str

    @property
    def type(self) -> str:
        return type_of(self.element, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    @property
    def suffix(self) -> str:
        """How an overloaded intrinsic's name spells the type."""
        element = _SUFFIXES.get(self.element, self.element)
        return f"v{self.lanes}{element}" if self.lanes else element

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


# The parameters of every function.
ARGS, CHUNK, THREAD = (
    Value("ptr", 0, "%args"),
    Value("i64", 0, "%chunk"),
    Value("i64", 0, "%thread"),
)


def type_of(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def constant(value: float, element: str, lanes: int = 0) -> Value:
    if element in ("float", "double"):
        exact = struct.unpack("f", struct.pack("f", value))[0] if element == "float" else value
        text = f"0x{struct.unpack('Q', struct.pack('d', exact))[0]:016X}"
    else:
        text = str(int(value))
    return Value(element, lanes, f"splat ({element} {text})" if lanes else text)


def integer(value: int) -> Value:
    return constant(value, "i64")


def constant_like(like: Value, value: float) -> Value:
    return constant(value, like.element, like.lanes)


def counting(element: str, numbers: Sequence[int]) -> Value:
    return Value(element, len(numbers), f"<{', '.join(f'{element} {n}' for n in numbers)}>")
