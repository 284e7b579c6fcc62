"""What a loop kernel keeps in memory, and the proof that its rows keep out of each other's way."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from gradwire_ops.graph.node import Node
from gradwire_ops.plan.registers.code import LoopCode
from gradwire_ops.plan.registers.kernel import Place
from gradwire_ops.plan.registers.rows import RowAxes, require
from gradwire_ops.plan.scalars import Parts
from gradwire_ops.primitives.tables import Window
from gradwire_ops.tensor.dense import Array, Shape, row_major
from gradwire_ops.tensor.dtypes import COMPLEXES, INT64, DType, component

# One row of a tensor: an array of objects, each the `Parts` of an element.
Registers: TypeAlias = Array

MOST_REGISTERS = 256


@dataclass(eq=False)
class Memory:
    """A row-major buffer. `row_strides` are those of its accesses, with `None` for a doubtful one.

    One that never changes may have been `loaded` already.
    """

    dtype: DType
    shape: Shape
    row_strides: set[int | None] = field(default_factory=set)
    is_read: bool = False
    is_written: bool = False
    loaded: Registers | None = None

    @classmethod
    def like(cls, node: Node) -> "Memory":
        return cls(node.dtype, node.shape)

    @property
    def whole(self) -> Window:
        return Window(self.shape, 0, row_major(self.shape))

    def check_rows_apart(self) -> None:
        """Rows may also all write the same things, if none reads them."""
        if self.is_written:
            require(len(self.row_strides) == 1 and None not in self.row_strides)
            require(not (self.is_read and 0 in self.row_strides))


def registers(shape: Shape, elements: Sequence[Parts]) -> Registers:
    array = np.empty(len(elements), object)
    for at, parts in enumerate(elements):
        array[at] = parts
    return array.reshape(shape)


class Accesses:
    """Writes loads and stores. Until the end, a `Place` names its buffer by that `Memory`."""

    def __init__(self, code: LoopCode, rows: RowAxes) -> None:
        self._code, self._rows = code, rows
        self.used: dict[Memory, None] = {}

    def load(self, memory: Memory, window: Window, starts: Registers | None = None) -> Registers:
        memory.is_read, dtype = True, component(memory.dtype)
        elements = [
            tuple(self._code.emit("load", dtype, *index, subject=place) for place in places)
            for places, index in self._places(memory, window, starts)
        ]
        return registers(self._rows.one_row(window.shape), elements)

    def store(
        self, memory: Memory, window: Window, values: Registers, starts: Registers | None = None
    ) -> None:
        memory.is_written, dtype = True, component(memory.dtype)
        targets = self._places(memory, window, starts)
        for (places, index), parts in zip(targets, values.flat, strict=True):
            for place, part in zip(places, parts, strict=True):
                self._code.emit("store", dtype, part, *index, subject=place)

    def _places(
        self, memory: Memory, window: Window, starts: Registers | None
    ) -> list[tuple[list[Place], tuple[int, ...]]]:
        """For each element, the place of each part, and what is added to those."""
        code, rows, parts = self._code, self._rows, 1 + (memory.dtype in COMPLEXES)
        shape, stride = rows.one_row(window.shape), rows.stride(window.shape, window.strides)
        require(np.prod(shape) <= MOST_REGISTERS)
        is_apart = rows.keeps_apart(memory.shape, window.shape, window.strides)
        memory.row_strides.add(stride if is_apart else None)
        self.used[memory] = None
        offsets = np.broadcast_to(window._replace(shape=shape).positions(), shape)
        firsts = registers((), [(code.number(0),)]) if starts is None else starts
        found: list[tuple[list[Place], tuple[int, ...]]] = []
        for offset, (start,) in zip(offsets.flat, np.broadcast_to(firsts, shape).flat, strict=True):
            known = code.known(start)
            index = (
                ()
                if known is not None
                else (code.emit("multiply", INT64, start, code.number(parts)),)
            )
            first = parts * int(offset + (known or 0))
            found.append(
                ([Place(memory, first + at, parts * stride) for at in range(parts)], index)
            )
        return found
