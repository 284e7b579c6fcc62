"""Reading a reply's body into the buffer that its arrays then live in."""

import weakref
from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from gradwire.wire.media import LARGE
from gradwire_ops.backends.context import allocate_fresh
from gradwire_ops.tensor.dense import Array

# Called with "upload" or "download", the bytes moved so far, and the total.
Progress: TypeAlias = Callable[[str, int, int], object]

_SMALLEST_KEPT = 1 << 20
_LARGEST_KEPT = 1 << 29


class Answer(NamedTuple):
    """A whole HTTP reply. Headers are looked up in lower case."""

    status: int
    headers: Mapping[str, str]
    body: memoryview


class Buffers:
    """Keeps one large buffer for reuse: faulting in fresh pages takes longer than the copy."""

    def __init__(self) -> None:
        # A deque needs no lock, which a finalizer could not safely take.
        self._spare: deque[Array] = deque(maxlen=1)

    def take(self, nbytes: int) -> memoryview:
        """Bytes that are used again only once every view of them is gone."""
        if nbytes < LARGE:  # Its arrays will be copied out, so it need not be aligned.
            return memoryview(bytearray(nbytes))
        if not _SMALLEST_KEPT <= nbytes <= _LARGEST_KEPT:
            return allocate_fresh(nbytes).data
        try:
            block = self._spare.pop()
        except IndexError:
            block = allocate_fresh(nbytes)
        if not nbytes <= len(block) <= 2 * nbytes:
            block = allocate_fresh(nbytes)
        lease = np.frombuffer(block.data, np.uint8, nbytes)
        weakref.finalize(lease, self._spare.append, block).atexit = False
        return lease.data

    def close(self) -> None:
        self._spare.clear()
        self._spare = deque(maxlen=0)


class Download:
    def __init__(
        self, headers: Mapping[str, str], buffers: Buffers, progress: Progress | None
    ) -> None:
        length = headers.get("content-length", "")
        # A proxy may have chunked or compressed the reply, and then its size is unknown.
        self.is_sized = length.isdecimal() and "content-encoding" not in headers
        self._buffer = buffers.take(int(length) if self.is_sized else 0)
        self._progress = progress if self.is_sized else None
        self._filled = 0

    def add(self, piece: bytes) -> None:
        end = self._filled + len(piece)
        if end > len(self._buffer):
            larger = allocate_fresh(2 * end).data
            larger[: self._filled] = self.body
            self._buffer = larger
        self._buffer[self._filled : end] = piece
        self._advance(len(piece))

    def fill(self, receive_into: Callable[[memoryview], int]) -> None:
        """Read the rest of a sized body straight into its place."""
        while self._filled < len(self._buffer):
            if not (count := receive_into(self._buffer[self._filled :])):
                raise ConnectionError("the connection closed in the middle of the reply")
            self._advance(count)

    def _advance(self, count: int) -> None:
        self._filled += count
        if self._progress:
            self._progress("download", self._filled, len(self._buffer))

    @property
    def body(self) -> memoryview:
        return self._buffer[: self._filled]
