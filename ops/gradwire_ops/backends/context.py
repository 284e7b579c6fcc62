"""What a caller lends to one run: memory, and a way to stop it."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod

import numpy as np

from gradwire_ops.errors import StoppedError
from gradwire_ops.plan.arena import ALIGNMENT
from gradwire_ops.tensor.dense import Array, Shape
from gradwire_ops.tensor.dtypes import DType

# In NumPy's ABI, an array's first field after Python's own is the address of its data.
DATA_POINTER = object.__basicsize__


def address_of(array: Array) -> int:
    """What `array.ctypes.data` gives, in a fifth of the time."""
    return ctypes.c_size_t.from_address(id(array) + DATA_POINTER).value


def allocate_fresh(nbytes: int) -> Array:
    block = np.empty(nbytes + ALIGNMENT, np.uint8)
    start = -address_of(block) % ALIGNMENT
    return block[start : start + nbytes]


class StopFlag:
    """Raised from any thread. Generated kernels read `cell` between blocks, without the GIL."""

    def __init__(self) -> None:
        self.cell, self._is_raised = np.zeros(1, np.int32), False
        self._copy: Array | None = None

    def stop(self) -> None:
        self._is_raised = True  # First, so that work which saw the cell is never taken as whole.
        self.cell[0] = 1
        if (copy := self._copy) is not None:
            copy[0] = 1

    @contextmanager
    def copied_to(self, cell: Array) -> Iterator[None]:
        """Within it another cell is raised too, such as one that a GPU can read."""
        cell[0], self._copy = 0, cell
        try:
            self.check()
            yield
        finally:
            self._copy = None

    def check(self) -> None:
        if self._is_raised:
            raise StoppedError


@dataclass(slots=True)
class RunContext:
    """`allocate(n)` gives n uninitialised `uint8`, aligned to 64 bytes.

    A block is in use for as long as any view of it is alive; nothing hands it back explicitly.
    """

    allocate: Callable[[int], Array] = allocate_fresh
    stop: StopFlag = field(default_factory=StopFlag)

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return self.allocate(prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
