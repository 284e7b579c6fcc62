"""A kernel as LLVM IR: chunks, outer loops, and an inner loop of whole vectors with masked edges.

What does not change along the inner axis is a scalar, and is computed once for each row.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from gradwire_ops.backends.cpu.codegen.accumulators import Accumulator, Route
from gradwire_ops.backends.cpu.codegen.addressing import Cursor
from gradwire_ops.backends.cpu.codegen.arguments import axis_at, each_chunk, leave_if_stopped
from gradwire_ops.backends.cpu.codegen.emitter import Emitter, Value, constant, constant_like
from gradwire_ops.backends.cpu.codegen.instructions import compute, literal
from gradwire_ops.backends.cpu.codegen.jit import CpuTarget
from gradwire_ops.backends.cpu.codegen.memory import (
    first_lanes,
    load,
    memory_type,
    store,
    store_past_cache,
    to_memory,
)
from gradwire_ops.plan.kernel import Instruction, Kernel, Stride
from gradwire_ops.tensor.dtypes import BOOL

_POSITIONS = ("position", "inside")
_ACCESSES = (*_POSITIONS, "load", "load_row")


def render(kernel: Kernel, target: CpuTarget) -> str:
    return _Renderer(kernel, Emitter(target)).module()


def _whole_vectors(e: Emitter, start: Value, stop: Value) -> Value:
    """Where the whole vectors from `start` end, short of `stop`."""
    return e.binary("add", start, e.binary("and", e.binary("sub", stop, start), -e.lanes))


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
            Cursor(e, kernel.rank, at, slot.inner, element)
            for at, (slot, element) in enumerate(zip(kernel.slots, elements, strict=True))
        ]
        for sink in self.sinks:
            cursor = self.cursors[sink.sink.slot]
            if sink.route.has_table and cursor.inner is Stride.OTHER:
                cursor.inner = Stride.ONE  # A table is dense even where its output is not.
        bounds = [self.cursors[subject] for op, _, _, subject in kernel.code if op == "inside"]
        self.borders = [cursor for cursor in bounds if cursor.inner is Stride.ONE]
        self.guarded: dict[int | None, list[Accumulator]] = {}
        for sink in self.running:
            self.guarded.setdefault(sink.guard(kernel.code, self.varies), []).append(sink)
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
        for (_, _, args, _), varies in zip(self.kernel.code, self.varies, strict=True):
            for arg in args:
                if varies and not self.varies[arg]:
                    e.splat(self.values[arg])  # Once for the row; the loops find it made.
        totals = [sink.start(e) for sink in self.running]
        if not self.borders:
            edge = _whole_vectors(e, start, stop)
            totals = self._edge(edge, stop, self._middle(start, edge, totals))
        else:
            first, last = self._interior(start, stop)
            # The leading edge, the middle, the trailing edge; as a loop, to hold the code but once.
            with e.loop(constant(0, "i64"), constant(2, "i64"), 1, totals) as side:
                leading = e.binary("icmp eq", side.index, 0)
                edge_span = e.select(leading, start, last), e.select(leading, first, stop)
                totals = self._edge(*edge_span, side.carried)
                side.carried = self._middle(e.select(leading, first, last), last, totals)
            totals = side.carried
        for sink, lanes in zip(self.running, totals, strict=True):
            total, place = sink.across_lanes(e, lanes), self.cursors[sink.sink.slot].row
            if sink.route is Route.ROW_TO_OUTPUT:
                store(e, place, sink.narrowed(e, total))
            else:
                self._add_to_table(sink, place, total, None)

    def _interior(self, start: Value, stop: Value) -> tuple[Value, Value]:
        """The whole vectors of the row that are inside every pad, and so need no bounds test."""
        e, low, high = self.e, start, stop
        for cursor in self.borders:
            low = e.intrinsic("smax", low, e.binary("sub", constant(0, "i64"), cursor.row))
            high = e.intrinsic("smin", high, e.binary("sub", cursor.extra, cursor.row))
        first = e.intrinsic(
            "smin", _whole_vectors(e, start, e.binary("add", low, e.lanes - 1)), stop
        )
        return first, _whole_vectors(e, first, e.intrinsic("smax", first, high))

    def _middle(self, start: Value, stop: Value, totals: Sequence[Value]) -> list[Value]:
        with self.e.loop(start, stop, self.e.lanes, totals) as loop:
            loop.carried = self._vector(loop.index, None, loop.carried)
        return loop.carried

    def _edge(self, start: Value, stop: Value, totals: Sequence[Value]) -> list[Value]:
        with self.e.loop(start, stop, self.e.lanes, totals) as loop:
            mask = first_lanes(self.e, self.e.binary("sub", stop, loop.index))
            loop.carried = self._vector(loop.index, mask, loop.carried)
        return loop.carried

    def _vector(self, column: Value, mask: Value | None, totals: Sequence[Value]) -> list[Value]:
        e = self.e
        self._run_code(column, mask)
        for sink in self.sinks:
            if sink.route.in_registers:
                continue
            value, cursor = e.splat(self.values[sink.sink.value]), self.cursors[sink.sink.slot]
            if sink.route is Route.STORE:
                self._store(cursor, cursor.at(e, column), to_memory(e, value), mask)
                continue
            value = sink.widened(e, value)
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
        return self._running_totals(dict(zip(self.running, totals, strict=True)), mask)

    def _running_totals(self, totals: dict[Accumulator, Value], mask: Value | None) -> list[Value]:
        """A selected value is often rare, as a lane's maximum is, so idle vectors are skipped."""
        e = self.e

        def updated(sinks: list[Accumulator]) -> Iterator[Value]:
            for sink in sinks:
                value = sink.widened(e, e.splat(self.values[sink.sink.value]))
                value = value if mask is None else e.select(mask, value, sink.start(e))
                yield sink.combined(e, totals[sink], value)

        for guard, sinks in self.guarded.items():
            if guard is None or mask is not None:
                after = list(updated(sinks))
            else:
                before, selects = [totals[sink] for sink in sinks], e.any_lane(self.values[guard])
                after = e.unless_rare(selects, before, partial(updated, sinks))
            totals.update(zip(sinks, after, strict=True))
        return list(totals.values())

    def _store(self, cursor: Cursor, place: Value, value: Value, mask: Value | None) -> None:
        if mask is None and cursor.inner is Stride.ONE and self.e.target.bypasses_cache:
            store_past_cache(self.e, self.e.binary("icmp ne", cursor.extra, 0), place, value)
        else:
            store(self.e, place, value, mask)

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
        cursor: Cursor = self.cursors[subject]
        if op == "inside" and mask is None and cursor in self.borders:
            return constant(1, "i1", e.lanes)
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
            wanted = e.any_lane(mask)
            value = load(e, place, element, 0, wanted)
            value = e.select(mask, e.splat(value), e.splat(constant_like(value, 0)))
        else:
            value = load(e, place, element, 0 if column is None else e.lanes, mask)
        return e.binary("icmp ne", value, 0) if dtype == BOOL else value
