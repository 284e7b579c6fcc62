"""What a caller lends to one run: memory, and a way to stop it."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod

import numpy as np

from gradwire_ops.errors import StoppedError
from gradwire_ops.tensor.dense import Array, Shape
from gradwire_ops.tensor.dtypes import DType

ALIGNMENT = 64


def allocate_fresh(nbytes: int) -> Array:
    block = np.empty(nbytes + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + nbytes]


class StopFlag:
    """Raised from any thread. Generated kernels read `address` between blocks, without the GIL."""

    def __init__(self) -> None:
        self._cell = ctypes.c_int32()

    @property
    def address(self) -> int:
        return ctypes.addressof(self._cell)

    def stop(self) -> None:
        self._cell.value = 1

    def check(self) -> None:
        if self._cell:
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
