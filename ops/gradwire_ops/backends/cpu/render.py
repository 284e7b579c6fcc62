"""A kernel as LLVM IR: chunks, outer loops, and an inner loop of whole vectors and a masked tail.

What does not change along the inner axis is a scalar, and is computed once for each row.
"""

from collections.abc import Sequence
from contextlib import ExitStack

from gradwire_ops.backends.cpu.accumulators import Accumulator, Route
from gradwire_ops.backends.cpu.arguments import axis_at, each_chunk, leave_if_stopped, slot_at
from gradwire_ops.backends.cpu.emitter import Emitter, Value, constant_like
from gradwire_ops.backends.cpu.instructions import compute, literal
from gradwire_ops.backends.cpu.jit import Target
from gradwire_ops.backends.cpu.memory import (
    first_lanes,
    load,
    memory_type,
    offsets_along,
    store,
    to_memory,
)
from gradwire_ops.plan.kernel import Instruction, Kernel, Stride
from gradwire_ops.tensor.dtypes import BOOL

_POSITIONS = ("position", "inside")
_ACCESSES = (*_POSITIONS, "load", "load_row")


def render(kernel: Kernel, target: Target) -> str:
    return _Renderer(kernel, Emitter(target)).module()


class _Cursor:
    """One slot's run-time fields. `row` is its pointer or position at the start of the row."""

    def __init__(
        self, e: Emitter, rank: int, slot: int, inner: Stride, element: str | None
    ) -> None:
        at = slot_at(rank, slot)
        self.inner, self.element = inner, element
        self.row = e.argument(at, "i64" if element is None else "ptr")
        self.extra, self.chunk_stride = e.argument(at + 1), e.argument(at + 2)
        self.strides = [e.argument(at + 3 + axis) for axis in range(rank)]

    def move(self, e: Emitter, distance: Value) -> None:
        self.row = self._plus(e, self.row, distance)

    def at(self, e: Emitter, column: Value | None, row_id: Value | None = None) -> Value:
        """One pointer if the lanes are consecutive or all the same; else one for each lane."""
        place = self.row
        if row_id is not None:
            extra = e.splat(self.extra) if row_id.lanes else self.extra
            place = self._plus(e, place, e.binary("mul", row_id, extra))
        if column is None or self.inner is Stride.ZERO:
            return place
        if self.inner is Stride.ONE and self.element is not None and not place.lanes:
            return self._plus(e, place, column)
        return self._plus(e, place, offsets_along(e, self.inner, self.strides[-1], column))

    def _plus(self, e: Emitter, place: Value, distance: Value) -> Value:
        if self.element is not None:
            return e.advance(place, self.element, distance)
        return e.binary("add", e.splat(place) if distance.lanes else place, distance)


class _Renderer:
    def __init__(self, kernel: Kernel, e: Emitter) -> None:
        self.kernel, self.e = kernel, e
        self.sinks = [Accumulator(kernel, sink) for sink in kernel.sinks]
        self.running = [sink for sink in self.sinks if sink.route.in_registers]
        elements: list[str | None] = [memory_type(slot.dtype) for slot in kernel.slots]
        self.varies: list[bool] = []
        for op, _, args, subject in kernel.code:
            moves = op in _ACCESSES and kernel.slots[subject].inner is not Stride.ZERO
            self.varies.append(moves or any(self.varies[arg] for arg in args))
            if op in _POSITIONS:
                elements[subject] = None
        for sink in self.sinks:
            if sink.route.has_table:
                elements[sink.sink.slot] = memory_type(sink.dtype)
        self.cursors = [
            _Cursor(e, kernel.rank, at, slot.inner, element)
            for at, (slot, element) in enumerate(zip(kernel.slots, elements, strict=True))
        ]
        for sink in self.sinks:
            cursor = self.cursors[sink.sink.slot]
            if sink.route.has_table and cursor.inner is Stride.OTHER:
                cursor.inner = Stride.ONE  # A table is dense even where its output is not.
        self.values: dict[int, Value] = {}

    def module(self) -> str:
        e = self.e
        axes = [[e.argument(axis_at(d) + at) for at in range(3)] for d in range(self.kernel.rank)]
        with each_chunk(e) as chunk, ExitStack() as outer_loops:
            bounds = []
            for extent, advance, span in axes:
                start = e.binary("mul", chunk, advance)
                bounds.append((start, e.intrinsic("smin", e.binary("add", start, span), extent)))
            for sink in self.sinks:
                if sink.route.has_table:
                    cursor = self.cursors[sink.sink.slot]
                    cursor.move(e, e.binary("mul", chunk, cursor.chunk_stride))
            for axis, (start, stop) in enumerate(bounds[:-1]):
                index = outer_loops.enter_context(e.loop(start, stop, 1)).index
                for cursor in self.cursors:
                    cursor.move(e, e.binary("mul", index, cursor.strides[axis]))
                leave_if_stopped(e)
            self._row(*bounds[-1])
        return e.module()

    def _row(self, start: Value, stop: Value) -> None:
        e = self.e
        self._run_code(None, None)
        whole = e.binary("add", start, e.binary("and", e.binary("sub", stop, start), -e.lanes))
        with e.loop(start, whole, e.lanes, [sink.start(e) for sink in self.running]) as main:
            main.carried = self._vector(main.index, None, main.carried)
        with e.loop(whole, stop, e.lanes, main.carried) as tail:
            mask = first_lanes(e, e.binary("sub", stop, tail.index))
            tail.carried = self._vector(tail.index, mask, tail.carried)
        for sink, lanes in zip(self.running, tail.carried, strict=True):
            total, place = sink.across_lanes(e, lanes), self.cursors[sink.sink.slot].row
            if sink.route is Route.ROW_TO_OUTPUT:
                store(e, place, sink.narrowed(e, total))
            else:
                self._add_to_table(sink, place, total, None)

    def _vector(self, column: Value, mask: Value | None, totals: Sequence[Value]) -> list[Value]:
        e = self.e
        self._run_code(column, mask)
        updated: list[Value] = []
        for sink in self.sinks:
            value, cursor = e.splat(self.values[sink.sink.value]), self.cursors[sink.sink.slot]
            if sink.route is Route.STORE:
                store(e, cursor.at(e, column), to_memory(e, value), mask)
                continue
            value = sink.widened(e, value)
            if sink.route.in_registers:
                value = value if mask is None else e.select(mask, value, sink.start(e))
                updated.append(sink.combined(e, totals[len(updated)], value))
                continue
            row_id = None if sink.sink.row is None else self.values[sink.sink.row]
            if row_id is None or cursor.inner is not Stride.ZERO:
                self._add_to_table(sink, cursor.at(e, column, row_id), value, mask)
                continue
            # Lanes may name the same row, so they take turns. The table has a row for -1.
            rows = e.splat(row_id)
            rows = rows if mask is None else e.select(mask, rows, constant_like(rows, -1))
            for lane in range(e.lanes):
                place = cursor.at(e, None, e.extract(rows, lane))
                self._add_to_table(sink, place, e.extract(value, lane), None)
        return updated

    def _add_to_table(
        self, sink: Accumulator, place: Value, value: Value, mask: Value | None
    ) -> None:
        total = load(self.e, place, value.element, value.lanes, mask)
        store(self.e, place, sink.combined(self.e, total, value), mask)

    def _run_code(self, column: Value | None, mask: Value | None) -> None:
        """The instructions that vary along the row, or with no `column` those that do not."""
        for number, instruction in enumerate(self.kernel.code):
            if self.varies[number] == (column is not None):
                self.values[number] = self._instruction(instruction, column, mask)

    def _instruction(
        self, instruction: Instruction, column: Value | None, mask: Value | None
    ) -> Value:
        e, (op, dtype, numbers, subject) = self.e, instruction
        args = [self.values[number] for number in numbers]
        if op == "constant":
            return literal(subject, dtype)
        if op not in _ACCESSES:
            return compute(e, op, args, self.kernel.code[numbers[-1]].dtype, dtype)
        cursor: _Cursor = self.cursors[subject]
        place = cursor.at(e, column, args[1] if op == "load_row" else None)
        if op == "position":
            return place
        if op == "inside":
            return e.binary(
                "icmp ult", place, e.splat(cursor.extra) if place.lanes else cursor.extra
            )
        if args:
            mask = args[0] if mask is None else e.binary("and", e.splat(args[0]), mask)
        element = memory_type(dtype)
        if column is not None and cursor.inner is Stride.ZERO and not place.lanes:
            # One element for the whole row, which exists only if some lane is within bounds.
            assert mask is not None
            wanted = e.call(f"llvm.vector.reduce.or.{mask.suffix}", e.extract(mask, 0), mask)
            value = load(e, place, element, 0, wanted)
            value = e.select(mask, e.splat(value), e.splat(constant_like(value, 0)))
        else:
            value = load(e, place, element, 0 if column is None else e.lanes, mask)
        return e.binary("icmp ne", value, 0) if dtype == BOOL else value
