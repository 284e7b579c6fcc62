"""What JSON and msgpack have in common: a tree that is decoded one level at a time.

A value stays as `Raw` bytes until its size has been checked and its meaning is known.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, TypeAlias

from msgspec import DecodeError, Raw

from gradwire.core.errors import MalformedBodyError, TooLargeError
from gradwire.wire.budget import Reading
from gradwire.wire.elements import Items
from gradwire_ops.errors import InvalidRequestError, quoted
from gradwire_ops.tensor.dense import Array

Kind: TypeAlias = Literal["map", "list", "bytes", "string", "null", "scalar"]

# What msgspec raises for bad input. ValueError covers broken UTF-8 and impossible timestamps.
DECODE_ERRORS = (DecodeError, ValueError, OverflowError, TypeError, RecursionError)
# Python objects take up to about 70 times the bytes that they were written in.
LONGEST_VALUE = 1 << 17
_LONGEST_GAP = 256


class Syntax(ABC):
    name: ClassVar[str]

    @abstractmethod
    def parse(self, body: memoryview, reading: Reading) -> Raw:
        """The one value that `body` holds, once it is known to be well formed."""

    @abstractmethod
    def kind(self, raw: Raw) -> Kind: ...

    @abstractmethod
    def members(self, raw: Raw, most: int) -> dict[str, Raw]:
        """A map's entries. Refuses more than `most` of them, and a key that is repeated."""

    @abstractmethod
    def items(self, raw: Raw, reading: Reading) -> Items:
        """A list's shape and leaves, counted against the limit before any is decoded."""

    @abstractmethod
    def binary(self, raw: Raw, reading: Reading) -> memoryview:
        """The bytes that a value of kind `bytes` (msgpack) or `string` (JSON) stands for."""

    @abstractmethod
    def _decode(self, raw: Raw) -> Any: ...

    def plain_dense(self, raw: Raw, reading: Reading) -> Array | None:
        """A short cut for the commonest form of tensor. None leaves it to the general reader."""
        return None

    def value(self, raw: Raw, longest: int = LONGEST_VALUE) -> Any:
        """A small value as Python objects."""
        if len(raw) > longest:
            raise TooLargeError(f"this value takes {len(raw)} bytes; the limit is {longest}")
        try:
            return self._decode(raw)
        except DECODE_ERRORS as error:
            raise self.malformed(error) from None

    def scalar(self, raw: Raw) -> Any:
        """A small value where a scalar belongs."""
        return unboxed(self.value(raw))

    def is_empty_list(self, raw: Raw) -> bool:
        """R and MATLAB write an empty map so."""
        return self.kind(raw) == "list" and len(raw) <= _LONGEST_GAP and self.value(raw) == []

    def unboxed(self, raw: Raw) -> Raw:
        """The item, if `raw` is a list of one long string. Only JSON has writers that box those."""
        return raw

    def malformed(self, error: Exception) -> MalformedBodyError:
        if isinstance(error, RecursionError):
            reason = "it is nested too deeply"
        elif isinstance(error, UnicodeError):
            reason = "its text is not valid Unicode; save it as UTF-8"
        else:
            reason = str(error)[:200]
        return MalformedBodyError(f"not valid {self.name}: {reason}")


def unboxed(value: object) -> Any:
    """A list of one stands for its item, since R writes every scalar so."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def repeated_key(key: object) -> InvalidRequestError:
    return InvalidRequestError(f"the key {quoted(key)} is given twice; keep one")


def too_many_keys(most: int) -> TooLargeError:
    return TooLargeError(f"the map has more than the limit of {most} entries")
