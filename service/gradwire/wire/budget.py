"""The limits on a body, and the account that one decoding keeps against them."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from gradwire.core.errors import TooLargeError
from gradwire_ops.errors import InvalidRequestError, quoted

# Called with a number of bytes before they are allocated. It refuses by raising.
Reserve: TypeAlias = Callable[[int], object]

_LONGEST_NAME = 256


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


@dataclass(slots=True)
class Reading:
    """One body's decoding: its options, and how much of each limit it has used."""

    limits: Limits
    reserve: Reserve
    void_is_bfloat16: bool = False
    saw_msgpack_numpy: bool = False
    tensors: int = 0
    items: int = 0
    json_bytes: int = 0
    unzipped_bytes: int = 0

    def count_items(self, count: int) -> None:
        self.items += count
        if self.items > self.limits.max_items:
            raise TooLargeError(
                f"the request writes {self.items} or more items as lists, above the limit of "
                f"{self.limits.max_items}; send large tensors in a binary form: "
                "msgpack bin, npy, npz, safetensors or data_base64"
            )

    def count_json(self, nbytes: int) -> None:
        self.json_bytes += nbytes
        if self.json_bytes > self.limits.max_json_body:
            raise TooLargeError(
                f"{self.json_bytes} bytes of JSON is above the limit of "
                f"{self.limits.max_json_body}; send msgpack, npy, npz or safetensors"
            )

    def count_unzipped(self, nbytes: int) -> None:
        self.unzipped_bytes += nbytes
        if self.unzipped_bytes > self.limits.max_body:
            raise TooLargeError(
                f"the npz members unpack to {self.unzipped_bytes} bytes, "
                f"above the limit of {self.limits.max_body}"
            )

    def count_tensors(self, count: int) -> None:
        self.tensors += count
        if self.tensors > self.limits.max_tensors:
            raise TooLargeError(
                f"the request has at least {self.tensors} tensors, above the limit of "
                f"{self.limits.max_tensors}"
            )


def let_others_run() -> None:
    """Called between slices of long work.

    NumPy drops the GIL for a moment and takes it straight back, which restarts a waiting thread's
    timer each time: without a real pause, that thread can starve until the work is done.
    """
    time.sleep(0)


def check_name(name: str) -> str:
    """Names go into messages and logs, so they are kept short."""
    if len(name) > _LONGEST_NAME:
        raise InvalidRequestError(
            f"the name {quoted(name)} has {len(name)} characters; the limit is {_LONGEST_NAME}"
        )
    return name
