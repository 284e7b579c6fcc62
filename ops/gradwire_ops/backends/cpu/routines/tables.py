"""The tables in which chunks leave their parts of a reduction: filling and combining them."""

from typing import NamedTuple

from gradwire_ops.backends.cpu.codegen.accumulators import Total
from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.memory import load, memory_type, offsets_along, store
from gradwire_ops.backends.cpu.codegen.values import Value, integer
from gradwire_ops.backends.cpu.routines.items import FIRST_FIELD, for_vectors, over_items
from gradwire_ops.backends.cpu.runtime.calls import Address, NativeCall, Scratch
from gradwire_ops.plan.arena import aligned
from gradwire_ops.plan.kernel import Stride
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import INT64

_TABLE, _PATTERN = range(FIRST_FIELD, FIRST_FIELD + 2)
_PARTS, _PART_STRIDE, _OUTPUT = range(_TABLE + 1, _TABLE + 4)
# Of moving one cell, in additions.
_CELL_COST = 4


class Fill(NamedTuple):
    def write(self, e: Emitter) -> None:
        table, pattern = e.argument(_TABLE, "ptr"), e.splat(e.argument(_PATTERN))
        for_vectors(e, lambda word, mask: store(e, e.place(table, word), pattern, mask))


class Combine(NamedTuple):
    """Parts are taken in order. `is_half` writes every other cell: one half of complex values."""

    total: Total
    is_half: bool = False

    def write(self, e: Emitter) -> None:
        total = self.total
        table, output = e.argument(_TABLE, "ptr"), e.argument(_OUTPUT, "ptr")
        parts, stride, element = (
            e.argument(_PARTS),
            e.argument(_PART_STRIDE),
            memory_type(total.dtype),
        )

        def combine(cell: Value, mask: Value | None) -> None:
            first = e.advance(table, element, cell)
            with e.loop(integer(1), parts, 1, [load(e, first, element, e.lanes, mask)]) as loop:
                part = e.advance(first, element, e.binary("mul", loop.index, stride))
                value = load(e, part, element, e.lanes, mask)
                loop.carried = [total.combined(e, loop.carried[0], value)]
            result = total.narrowed(e, loop.carried[0])
            at = offsets_along(e, Stride.OTHER, integer(2), cell) if self.is_half else cell
            store(e, e.advance(output, result.element, at), result, mask)

        for_vectors(e, combine)


class Table:
    """Each of its `parts` has the result's `cells`, in the result's order, after `spare` others."""

    def __init__(self, total: Total, parts: int, cells: int, spare: int = 0) -> None:
        self._total, self._parts, self._cells = total, parts, cells
        size = total.dtype.itemsize
        # Threads that share a cache line slow each other down.
        self.part_stride = aligned((spare + cells) * size) // size
        self._memory = Scratch(parts * self.part_stride * size)
        self.start = Address(self._memory, spare * size)

    def filling(self, threads: int) -> NativeCall:
        fields = Address(self._memory), _repeated(self._total.neutral)
        return over_items(Fill(), self._memory.nbytes // 8, _CELL_COST, fields, threads)

    def combining(self, output: Address, threads: int, is_half: bool = False) -> NativeCall:
        fields = self.start, self._parts, self.part_stride, output
        cost = _CELL_COST * (self._parts + 1)
        return over_items(Combine(self._total, is_half), self._cells, cost, fields, threads)


def _repeated(value: Array) -> int:
    return int(value.repeat(8 // value.itemsize).view(INT64)[0])
