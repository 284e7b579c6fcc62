"""A loop kernel as LLVM IR. With several rows, each lane of a vector runs one of them."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from gradwire_ops.backends.cpu.codegen.arguments import HEADER, leave_if_stopped
from gradwire_ops.backends.cpu.codegen.emitter import Emitter, Loop
from gradwire_ops.backends.cpu.codegen.instructions import compute, literal
from gradwire_ops.backends.cpu.codegen.memory import (
    Apart,
    first_lanes,
    lane_indices,
    lane_numbers,
    load,
    memory_type,
    store,
    to_memory,
)
from gradwire_ops.backends.cpu.codegen.values import CHUNK, Value, integer
from gradwire_ops.plan.kernel import Instruction
from gradwire_ops.plan.registers.kernel import Place
from gradwire_ops.tensor.dtypes import BOOL, FLOAT64

# A chunk is `SPAN` of the `ROWS`. The addresses of the report and of each buffer follow.
ROWS, SPAN, REPORT, BUFFERS = range(HEADER, HEADER + 4)
# In instructions. Shorter code takes two registers of doubles at once, as each waits for the last.
_LONG = 600


class LoopSource(NamedTuple):
    """A refusal is that of the first row of a vector, whose part of the report is filled in."""

    code: tuple[Instruction, ...]
    has_rows: bool

    def write(self, e: Emitter) -> None:
        if not self.has_rows:
            _Renderer(self.code, e, integer(0), None).write()
            return
        if len(self.code) > _LONG and any(one.dtype == FLOAT64 for one in self.code):
            e.lanes //= 2
        first = e.binary("mul", CHUNK, e.argument(SPAN))
        stop = e.intrinsic("smin", e.binary("add", first, e.argument(SPAN)), e.argument(ROWS))
        with e.loop(first, stop, e.lanes) as vectors:
            _Renderer(self.code, e, vectors.index, e.binary("sub", stop, vectors.index)).write()


def _varying(code: Sequence[Instruction]) -> set[int]:
    """The instructions whose values differ from row to row."""
    found, count = set[int](), -1
    while len(found) != count:
        count, begins = len(found), []
        for at, (op, _, args, subject) in enumerate(code):
            if op in ("begin", "end"):
                begins += [at] * (op == "begin")
                first = (at if op == "begin" else begins.pop()) + 2
                found.update(first + k for k, arg in enumerate(args) if arg in found)
            elif op == "row" or (op == "load" and subject.row_stride) or not found.isdisjoint(args):
                found.add(at)
    return found


class _Renderer:
    """`row` is that of the first lane, and so many rows are `left` from there on."""

    def __init__(
        self, code: Sequence[Instruction], e: Emitter, row: Value, left: Value | None
    ) -> None:
        self.code, self.e, self.row, self.left = code, e, row, left
        self.mask = left and first_lanes(e, left)
        self.varying = set() if left is None else _varying(code)
        self.values: dict[int, Value] = {}
        self.remaining: Iterator[tuple[int, Instruction]] = enumerate(code)

    def write(self) -> list[Value]:
        """Up to the end of the loop that it is in, whose next values it gives."""
        for number, instruction in self.remaining:
            args = [self.values[arg] for arg in instruction.args]
            if instruction.op == "end":
                return args
            if instruction.op == "begin":
                self._loop(args)
            elif instruction.op == "check":
                self._check(instruction.subject, *args)
            elif instruction.op == "store":
                self._store(instruction, *args)
            else:
                self.values[number] = self._value(instruction, args)
        return []

    def _loop(self, inits: Sequence[Value]) -> None:
        e, (counter, _) = self.e, next(self.remaining)
        carried = [next(self.remaining)[0] for _ in inits]

        def fitted(values: Sequence[Value]) -> list[Value]:
            pairs = zip(carried, values, strict=True)
            return [e.splat(value) if at in self.varying else value for at, value in pairs]

        def going(loop: Loop) -> Value:
            self.values.update(zip([counter, *carried], [loop.index, *loop.carried], strict=True))
            for number, instruction in self.remaining:
                args = [self.values[arg] for arg in instruction.args]
                if instruction.op == "while":
                    break
                self.values[number] = self._value(instruction, args)
            index = loop.index
            tests = (e.binary("icmp slt", e.splat(index) if x.lanes else index, x) for x in args)
            return reduce(lambda x, y: e.binary("or", x, y), map(self._in_any_row, tests))

        with e.loop(integer(0), going, 1, fitted(inits)) as loop:
            leave_if_stopped(e)
            loop.carried = fitted(self.write())

    def _in_any_row(self, condition: Value) -> Value:
        if self.mask is None or not condition.lanes:
            return condition
        return self.e.any_lane(self.e.binary("and", condition, self.mask))

    def _check(self, number: int, is_bad: Value, value: Value) -> None:
        e, refuses = self.e, self._in_any_row(is_bad)
        with e.when(refuses):
            codes = [integer(number + 1), integer(0)]
            if self.mask is not None:
                is_bad, value, *codes = map(e.splat, (is_bad, value, *codes))
            numbers = e.place(e.argument(REPORT, "ptr"), self.row)
            store(e, numbers, e.select(is_bad, *codes), self.mask)
            store(e, e.place(numbers, e.argument(ROWS)), value, self.mask)
            e.leave_if(refuses, e.binary("add", self.row, 1))

    def _store(self, instruction: Instruction, value: Value, *index: Value) -> None:
        e, place = self.e, self._address(instruction, index)
        if self.mask is None or not instruction.subject.row_stride:
            store(e, place, to_memory(e, value))
        else:
            store(e, place, to_memory(e, e.splat(value)), self.mask)

    def _value(self, instruction: Instruction, args: Sequence[Value]) -> Value:
        e, (op, dtype, numbers, subject) = self.e, instruction
        if op == "constant":
            return literal(subject, dtype)
        if op == "row":
            return e.binary("add", e.splat(self.row), lane_numbers(e))
        if op != "load":
            return compute(e, op, args, self.code[numbers[-1]].dtype, dtype)
        place = self._address(instruction, args)
        lanes = e.lanes if subject.row_stride or any(index.lanes for index in args) else 0
        value = load(e, place, memory_type(dtype), lanes, self.mask if lanes else None)
        return e.binary("icmp ne", value, 0) if dtype == BOOL else value

    def _address(self, instruction: Instruction, index: Sequence[Value]) -> Value | Apart:
        """One pointer if the lanes are consecutive or all the same; else one for each lane."""
        e, element = self.e, memory_type(instruction.dtype)
        place: Place = instruction.subject
        pointer = e.argument(BUFFERS + place.buffer, "ptr")
        if place.planes:
            pointer = e.advance(pointer, element, e.binary("mul", e.argument(ROWS), place.planes))

        def in_row(row: Value) -> Value:
            down = [e.binary("mul", row, place.row_stride)] if place.row_stride else []
            distances = *down, *index, integer(place.offset)
            return reduce(lambda at, x: e.advance(at, element, x), distances, pointer)

        is_strided = place.row_stride not in (0, 1) and not any(x.lanes for x in index)
        if is_strided and self.mask and not e.target.has_lane_masks:
            return Apart(list(map(in_row, lane_indices(e, self.row, self.left))))
        first = in_row(self.row)
        if place.row_stride == 0 or (place.row_stride == 1 and not first.lanes):
            return first
        return e.advance(first, element, e.binary("mul", lane_numbers(e), place.row_stride))
