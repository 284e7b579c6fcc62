"""Counts an analysis's memory against the caller's budget."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import finalize

from gradwire_ops.interruption import checkpoint, will_hold

T = TypeVar("T")

# What an entry of a pattern takes while it is added, sorted and given its place.
BYTES_PER_ENTRY = 48


class TooManyEntriesError(Exception):
    """A pattern has passed the limit that the analysis set itself."""


class Meter:
    """It asks for the most that is held at once. The budget refuses by raising."""

    def __init__(self) -> None:
        self._most_entries: float = float("inf")
        self._held = self._granted = 0

    def reserve(self, nbytes: int) -> None:
        """For what is about to be made, beside all that is counted."""
        checkpoint()
        if self._held + nbytes > self._granted:
            will_hold(self._held + nbytes - self._granted)
            self._granted = self._held + nbytes

    @contextmanager
    def at_most(self, entries: int) -> Iterator[None]:
        """Within it, a larger pattern raises `TooManyEntriesError`."""
        before, self._most_entries = self._most_entries, entries
        try:
            yield
        finally:
            self._most_entries = before

    def reserve_entries(self, count: int) -> None:
        if count > self._most_entries:
            raise TooManyEntriesError
        self.reserve(count * BYTES_PER_ENTRY)

    def counted(self, made: T) -> T:
        """An array or a CSR matrix, which counts for as long as it lives."""
        held: Any = made
        arrays = (held.indptr, held.indices, held.data) if hasattr(held, "indptr") else (held,)
        nbytes = sum(array.nbytes for array in arrays)
        self._held += nbytes
        finalize(held, self._release, nbytes).atexit = False
        return made

    def _release(self, nbytes: int) -> None:
        self._held -= nbytes
