"""The limits on a body, and the account that one decoding keeps against them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

# Called with a number of bytes before they are allocated. It refuses by raising.
Reserve: TypeAlias = Callable[[int], object]


@dataclass(frozen=True, slots=True)
class Limits:
    """Body sizes are in bytes, after decompression. `max_items` counts what is written as lists."""

    max_body: int = 2 << 30
    max_json_body: int = 128 << 20
    max_items: int = 1 << 22
    max_tensors: int = 1024


DEFAULT_LIMITS = Limits()


def reserve_nothing(nbytes: int) -> None:
    """For a caller that does not account for memory."""
