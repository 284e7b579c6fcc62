"""Native calls, written out as the interpreter reads them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gradwire_ops.backends.cpu.codegen.arguments import FAILURE, HEADER, SIZE, STOP_FLAG
from gradwire_ops.backends.cpu.runtime.calls import Address, Buffer, NativeCall, Scratch, Source
from gradwire_ops.backends.cpu.runtime.interpreter import NO_FAILURE, TAPE_HEADER
from gradwire_ops.interruption import checkpoint
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import INT64

# It stands for the run's stop flag.
STOP = Scratch(4)
# A buffer's region, and its offset there.
Places = Mapping[Buffer, tuple[int, int]]


class Tape:
    """`frame` is the memory in which a run keeps its own copy of the fields."""

    def __init__(self, calls: Sequence[NativeCall]) -> None:
        self.calls = calls
        self._starts: list[tuple[int, NativeCall]] = []
        self._fields: list[int] = []
        self._addresses: list[tuple[int, Buffer]] = []
        self._functions: list[tuple[int, Source]] = []
        for call in calls:
            self._write(call)
        self.helpers = max((call.threads - 1 for _, call in self._starts), default=0)
        self.frame = Scratch(8 * len(self._fields))

    @property
    def sources(self) -> Iterator[Source]:
        return (source for _, source in self._functions)

    def linked(self, places: Places, functions: Iterator[int]) -> bytes:
        """It takes an address from `functions` for each of its `sources`."""
        fields = self._fields.copy()
        pairs: list[int] = []
        for position, _ in self._functions:
            fields[position] = next(functions)
        for position, buffer in self._addresses:
            region, offset = places[buffer]
            fields[position] += offset
            pairs += position, region
        header = [*places[self.frame], len(self.calls), len(fields), len(pairs), self.helpers]
        assert len(header) == TAPE_HEADER
        return np.array([*header, *fields, *pairs], INT64).tobytes()

    def refused(self, frame: Array) -> tuple[NativeCall, int]:
        """The innermost call that refused, and the item."""
        failures = ((call, int(frame.view(INT64)[at + FAILURE])) for at, call in self._starts[::-1])
        return next((call, item) for call, item in failures if item != NO_FAILURE)

    def _write(self, call: NativeCall) -> None:
        checkpoint()
        start, fields = len(self._fields), self._fields
        self._starts.append((start, call))
        fields += 0, 0, call.chunks, call.threads, 0, 0, 0, NO_FAILURE
        assert len(fields) == start + HEADER
        self._functions.append((start, call.source))
        self._addresses.append((start + STOP_FLAG, STOP))
        for field in call.fields:
            if isinstance(field, NativeCall):
                self._write(field)
                continue
            if isinstance(field, Address):
                self._addresses.append((len(fields), field.buffer))
            fields.append(field.offset if isinstance(field, Address) else field)
        fields[start + SIZE] = len(fields) - start
