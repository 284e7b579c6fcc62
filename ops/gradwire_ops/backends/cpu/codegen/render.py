"""A kernel as LLVM IR: a chunk's outer loops, and an inner loop of vectors, the last one masked.

What does not change along the inner axis is a scalar, and is computed once for each row.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from gradwire_ops.backends.cpu.codegen.accumulators import Total
from gradwire_ops.backends.cpu.codegen.addressing import Cursor
from gradwire_ops.backends.cpu.codegen.arguments import axis_at, leave_if_stopped
from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.instructions import compute, literal
from gradwire_ops.backends.cpu.codegen.memory import (
    Apart,
    first_lanes,
    load,
    memory_type,
    prefetch,
    register_type,
    store,
    store_past_cache,
    to_memory,
    whole_or_masked,
)
from gradwire_ops.backends.cpu.codegen.values import CHUNK, Value, constant, constant_like, integer
from gradwire_ops.plan.arena import ALIGNMENT
from gradwire_ops.plan.chunks import Route
from gradwire_ops.plan.costs import is_double
from gradwire_ops.plan.kernel import Instruction, Kernel, Sink, Stride
from gradwire_ops.tensor.dtypes import BOOL, INT64, UINT64

_POSITIONS = ("position", "inside")
_ACCESSES = (*_POSITIONS, "load", "load_row")
_BOUNDS = UINT64, BOOL  # A negative position is then beyond any limit.
_ROWS_AHEAD, _LINES_AHEAD = 8, 4


class KernelSource(NamedTuple):
    kernel: Kernel

    def write(self, e: Emitter) -> None:
        if is_double(self.kernel):  # One register for a value is half as much to compile.
            e.lanes //= 2
        _Renderer(self.kernel, e).write()


class _Reduction(NamedTuple):
    sink: Sink
    route: Route
    total: Total


def _whole_vectors(e: Emitter, start: Value, stop: Value) -> Value:
    """Where the whole vectors from `start` end, short of `stop`."""
    return e.binary("add", start, e.binary("and", e.binary("sub", stop, start), -e.lanes))


def _known_conditions(e: Emitter) -> tuple[Value, Value]:
    return constant(0, "i1", e.lanes), constant(1, "i1", e.lanes)


def _decided(e: Emitter, op: str, args: Sequence[Value]) -> Value | None:
    """What follows from a known condition. LLVM sees it only after making a load's branches."""
    never, always = _known_conditions(e)
    if op in ("where", "not") and args[0] in (never, always):
        chosen, other = args[1:] or (never, always)
        return e.splat(chosen if args[0] == always else other)
    if op == "and" and always in args:
        return e.splat(args[args[0] == always])
    return never if op == "and" and never in args else None


class _Renderer:
    def __init__(self, kernel: Kernel, e: Emitter) -> None:
        self.kernel, self.e = kernel, e
        self.stores = [sink for sink in kernel.sinks if sink.combine is None]
        reductions = [
            _Reduction(sink, Route.of(kernel, sink), Total.of(sink, kernel.slots[sink.slot].dtype))
            for sink in kernel.sinks
            if sink.combine is not None
        ]
        self.running = [one for one in reductions if one.route.in_registers]
        in_memory = [one for one in reductions if not one.route.in_registers]
        self.scatters = [x for x in in_memory if kernel.slots[x.sink.slot].inner is Stride.ZERO]
        self.by_vector = [one for one in in_memory if one not in self.scatters]
        self.tables = [one for one in reductions if one.route.has_table]
        elements: list[str | None] = [memory_type(slot.dtype) for slot in kernel.slots]
        self.varies: list[bool] = []
        for op, _, args, subject in kernel.code:
            moves = op in _ACCESSES and kernel.slots[subject].inner is not Stride.ZERO
            self.varies.append(moves or any(self.varies[arg] for arg in args))
            if op in _POSITIONS:
                elements[subject] = None
        # The loads that walk through memory, with no condition.
        self.streams = [
            number
            for number, (op, _, args, subject) in enumerate(kernel.code)
            if (op, len(args)) in (("load", 0), ("load_row", 1))
            and kernel.slots[subject].inner is Stride.ONE
            and not any(self.varies[arg] for arg in args)
        ]
        for sink, _, total in self.tables:
            elements[sink.slot] = memory_type(total.dtype)
        self.cursors = [
            Cursor(e, kernel.rank, at, slot.inner, element)
            for at, (slot, element) in enumerate(zip(kernel.slots, elements, strict=True))
        ]
        bounds = [self.cursors[subject] for op, _, _, subject in kernel.code if op == "inside"]
        self.borders = [cursor for cursor in bounds if cursor.inner is Stride.ONE]
        self.guarded: dict[int | None, list[_Reduction]] = {}
        for one in self.running:
            guard = one.total.guard(one.sink.value, kernel.code, self.varies)
            self.guarded.setdefault(guard, []).append(one)
        self.values: dict[int, Value] = {}
        self.left: Value | None = None  # As `_vector` was last given it.

    def write(self) -> None:
        e = self.e
        if self._is_scalar():
            self._run_code(None, None)
            for sink in self.stores:
                store(e, self._place_of(sink, None), to_memory(e, self.values[sink.value]))
            return
        axes = [[e.argument(axis_at(d) + at) for at in range(3)] for d in range(self.kernel.rank)]
        with ExitStack() as outer_loops:
            bounds = []
            for extent, advance, span in axes:
                start = e.binary("mul", CHUNK, advance)
                bounds.append((start, e.intrinsic("smin", e.binary("add", start, span), extent)))
            for cursor in (self.cursors[one.sink.slot] for one in self.tables):
                cursor.move(e, e.binary("mul", CHUNK, cursor.chunk_stride))
            for axis, (start, stop) in enumerate(bounds[:-1]):
                index = outer_loops.enter_context(e.loop(start, stop, 1)).index
                for cursor in self.cursors:
                    cursor.move(e, e.binary("mul", index, cursor.stride(axis)))
                leave_if_stopped(e)
            if self.kernel.rank == 2:
                last = e.binary("sub", bounds[0][1], 1)
                ahead = e.intrinsic("smin", e.binary("sub", last, index), integer(_ROWS_AHEAD))
                self._prefetch_rows(ahead, bounds[1][0])
            self._row(*bounds[-1])

    def _prefetch_rows(self, ahead: Value, column: Value) -> None:
        """A row that an id names lies anywhere, so the processor cannot guess the next."""
        e, code = self.e, self.kernel.code
        named = [(args[-1], slot) for op, _, args, slot in code if op == "load_row"]
        named += [(sink.row, sink.slot) for sink in self.kernel.sinks if sink.row is not None]
        for number, slot in named:
            op, dtype, args, ids = code[
                code[number].args[0] if code[number].op == "cast" else number
            ]
            cursor = self.cursors[slot]
            if op != "load" or args or self.varies[number] or cursor.inner is not Stride.ONE:
                continue
            element, source = memory_type(dtype), self.cursors[ids]
            place = e.advance(source.row, element, e.binary("mul", ahead, source.stride(0)))
            row = compute(e, "cast", [load(e, place, element, 0, None)], dtype, INT64)
            start = cursor.at(e, column, row)
            for line in range(_LINES_AHEAD):
                prefetch(e, e.advance(start, "i8", integer(line * ALIGNMENT)))

    def _is_scalar(self) -> bool:
        """A store that does not move has only one element."""
        kernel = self.kernel
        still = all(slot.inner is Stride.ZERO for slot in kernel.slots)
        return still and kernel.rank == 1 and len(self.stores) == len(kernel.sinks)

    def _row(self, start: Value, stop: Value) -> None:
        e = self.e
        self._run_code(None, None)
        for (_, _, args, _), varies in zip(self.kernel.code, self.varies, strict=True):
            for arg in args:
                if varies and not self.varies[arg]:
                    e.splat(self.values[arg])  # Once for the row; the loops find it made.
        totals = [one.total.start(e) for one in self.running]
        if not self.borders:
            totals = self._any_vectors(start, stop, totals)
        else:
            first, last = self._interior(start, stop)
            # The leading edge, the middle, the trailing edge; as a loop, to hold the code but once.
            with e.loop(integer(0), integer(2), 1, totals) as side:
                leading = e.binary("icmp eq", side.index, 0)
                edge_span = e.select(leading, start, last), e.select(leading, first, stop)
                totals = self._any_vectors(*edge_span, side.carried)
                side.carried = self._middle(e.select(leading, first, last), last, totals)
            totals = side.carried
        for (sink, route, total), lanes in zip(self.running, totals, strict=True):
            value, place = total.across_lanes(e, lanes), self.cursors[sink.slot].row
            if route is Route.ROW_TO_OUTPUT:
                store(e, place, total.narrowed(e, value))
            else:
                self._add_to_table(total, place, value, None)

    def _interior(self, start: Value, stop: Value) -> tuple[Value, Value]:
        """The whole vectors of the row that are inside every pad, and so need no bounds test."""
        e, low, high = self.e, start, stop
        for cursor in self.borders:
            low = e.intrinsic("smax", low, e.binary("sub", integer(0), cursor.row))
            high = e.intrinsic("smin", high, e.binary("sub", cursor.extra, cursor.row))
        first = e.intrinsic(
            "smin", _whole_vectors(e, start, e.binary("add", low, e.lanes - 1)), stop
        )
        return first, _whole_vectors(e, first, e.intrinsic("smax", first, high))

    def _middle(self, start: Value, stop: Value, totals: Sequence[Value]) -> list[Value]:
        with self.e.loop(start, stop, self.e.lanes, totals) as loop:
            loop.carried = self._vector(loop.index, None, loop.carried)
        return loop.carried

    def _any_vectors(self, start: Value, stop: Value, totals: Sequence[Value]) -> list[Value]:
        with self.e.loop(start, stop, self.e.lanes, totals) as loop:
            left = self.e.binary("sub", stop, loop.index)
            loop.carried = self._vector(loop.index, left, loop.carried)
        return loop.carried

    def _vector(self, column: Value, left: Value | None, totals: Sequence[Value]) -> list[Value]:
        """`left` counts the elements from `column` on, unless they are known to fill it."""
        e, self.left = self.e, left
        mask = None if left is None else first_lanes(e, left)
        streams = whole_or_masked(e, left, partial(self._load_streams, column))
        self.values.update(zip(self.streams, streams, strict=True))
        self._run_code(column, mask)
        whole_or_masked(e, left, partial(self._write_streams, column))
        if self.scatters:
            self._scatter(left)
        return self._running_totals(dict(zip(self.running, totals, strict=True)), mask)

    def _load_streams(self, column: Value, mask: Value | None) -> list[Value]:
        return [self._instruction(self.kernel.code[n], column, mask) for n in self.streams]

    def _write_streams(self, column: Value, mask: Value | None) -> None:
        e = self.e
        for sink in self.stores:
            value, cursor = to_memory(e, e.splat(self.values[sink.value])), self.cursors[sink.slot]
            place = self._place_of(sink, column)
            as_usual = partial(store, e, place, value, mask)
            is_plain = mask is None and sink.row is None and cursor.inner is Stride.ONE
            if is_plain and e.target.is_x86 and isinstance(place, Value):
                past_cache = partial(store_past_cache, e, place, value)
                e.either(e.binary("icmp ne", cursor.extra, 0), past_cache, as_usual)
            else:
                as_usual()
        for sink, _, total in self.by_vector:
            self._add_to_table(
                total, self._place_of(sink, column), self._widened(sink, total), mask
            )

    def _place_of(self, sink: Sink, column: Value | None) -> Value | Apart:
        row = None if sink.row is None else self.values[sink.row]
        return self.cursors[sink.slot].unguarded(self.e, column, self.left, row)

    def _scatter(self, left: Value | None) -> None:
        """Lanes may name the same row, so they take turns. The table has a row for -1."""
        e = self.e
        vectors = [
            (e.splat(self.values[sink.row]), self._widened(sink, total))
            for sink, _, total in self.scatters
            if sink.row is not None
        ]

        def add(lane: Value | int) -> None:
            for (sink, _, total), (rows, values) in zip(self.scatters, vectors, strict=True):
                place = self.cursors[sink.slot].at(e, None, e.extract(rows, lane))
                self._add_to_table(total, place, e.extract(values, lane), None)

        def add_lanes(mask: Value | None) -> None:
            if mask is None or left is None:  # Unrolled, more of its cache misses overlap.
                for lane in range(e.lanes):
                    add(lane)
                return
            with e.loop(integer(0), left, 1) as loop:
                add(loop.index)

        whole_or_masked(e, left, add_lanes)

    def _widened(self, sink: Sink, total: Total) -> Value:
        return total.widened(self.e, self.e.splat(self.values[sink.value]))

    def _running_totals(self, totals: dict[_Reduction, Value], mask: Value | None) -> list[Value]:
        """A selected value is often rare, as a lane's maximum is, so idle vectors are skipped."""
        e = self.e

        def updated(sinks: list[_Reduction]) -> Iterator[Value]:
            for one in sinks:
                value = self._widened(one.sink, one.total)
                value = value if mask is None else e.select(mask, value, one.total.start(e))
                yield one.total.combined(e, totals[one], value)

        for guard, sinks in self.guarded.items():
            if guard is None:
                after = list(updated(sinks))
            else:
                before, selects = [totals[sink] for sink in sinks], e.any_lane(self.values[guard])
                after = e.unless_rare(selects, before, partial(updated, sinks))
            totals.update(zip(sinks, after, strict=True))
        return list(totals.values())

    def _add_to_table(
        self, total: Total, place: Value | Apart, value: Value, mask: Value | None
    ) -> None:
        so_far = load(self.e, place, value.element, value.lanes, mask)
        store(self.e, place, total.combined(self.e, so_far, value), mask)

    def _run_code(self, column: Value | None, mask: Value | None) -> None:
        """The instructions that vary along the row, or with no `column` those that do not."""
        for number, instruction in enumerate(self.kernel.code):
            if self.varies[number] == (column is not None) and number not in self.streams:
                self.values[number] = self._instruction(instruction, column, mask)

    def _instruction(
        self, instruction: Instruction, column: Value | None, mask: Value | None
    ) -> Value:
        e, (op, dtype, numbers, subject) = self.e, instruction
        args = [self.values[number] for number in numbers]
        if op == "constant":
            return literal(subject, dtype)
        never, always = _known_conditions(e)
        if op not in _ACCESSES:
            known = _decided(e, op, args) if column else None
            return known or compute(e, op, args, self.kernel.code[numbers[-1]].dtype, dtype)
        cursor: Cursor = self.cursors[subject]
        if op == "inside" and mask is None and cursor in self.borders:
            return always
        if op in _POSITIONS:
            place = cursor.at(e, column)
            return (
                place if op == "position" else compute(e, "less", [place, cursor.extra], *_BOUNDS)
            )
        row = args.pop() if op == "load_row" else None
        if args == [never]:
            return constant(0, register_type(dtype), e.lanes)
        guard = args[0] if args and args[0] != always else None
        value = self._load(cursor, column, row, guard, mask)
        return e.binary("icmp ne", value, 0) if dtype == BOOL else value

    def _load(
        self,
        cursor: Cursor,
        column: Value | None,
        row: Value | None,
        guard: Value | None,
        mask: Value | None,
    ) -> Value:
        e, element, lanes = self.e, str(cursor.element), 0 if column is None else self.e.lanes
        if guard is not None:
            mask = guard if mask is None else e.binary("and", e.splat(guard), mask)
        if lanes and cursor.inner is Stride.ZERO and not (row and row.lanes):
            # One element for the whole row, which exists only if some lane is within bounds.
            value = load(e, cursor.at(e, column, row), element, 0, mask and e.any_lane(mask))
            nothing = e.splat(constant_like(value, 0))
            return e.select(mask, e.splat(value), nothing) if mask else e.splat(value)
        place = cursor.at(e, column, row) if guard else cursor.unguarded(e, column, self.left, row)
        return load(e, place, element, lanes, mask)
