"""One pass of a kernel as CUDA C.

A thread takes `lanes` elements along the inner axis at a time. With no reduction it takes one
such pack; otherwise it walks its share of the reduced axes, and its team then folds the totals.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gradwire_ops.backends.cuda.codegen.instructions import expression
from gradwire_ops.backends.cuda.codegen.passes import ACCESSES, Geometry, packed_slots, reduced_axes
from gradwire_ops.backends.cuda.codegen.source import (
    Accumulation,
    kernel_source,
    literal,
    memory_type,
    register_type,
    words_parameter,
)
from gradwire_ops.plan.kernel import Instruction, Kernel, Sink, Stride
from gradwire_ops.tensor.dtypes import extremes

# A kernel's words are a `Geometry`, the loop's extents, and for each slot its start, its `extra`
# and its strides. A start is an address, or the offset of a bare position.
KEPT, REDUCED, _TEAM_SIZE, _TEAM_GAP, _SPLITS = (f"a[{n}]" for n in range(len(Geometry._fields)))


def slot_at(rank: int, slot: int) -> int:
    return len(Geometry._fields) + rank + slot * (2 + rank)


def render(kernel: Kernel, lanes: int) -> str:
    renderer = Renderer(kernel, lanes)
    body = renderer.reduction() if renderer.reduced else renderer.elementwise()
    return renderer.source("loops.cuh", body)


def accumulation_of(kernel: Kernel, sink: Sink) -> Accumulation:
    assert sink.combine is not None
    return Accumulation.of(sink.combine, kernel.slots[sink.slot].dtype)


class Renderer:
    """In the text, `iN` is the index along axis N, `pN` slot N's position and `vN` a value."""

    def __init__(self, kernel: Kernel, lanes: int) -> None:
        self.kernel, self.lanes = kernel, lanes
        self.inner = kernel.rank - 1
        self.reduced = reduced_axes(kernel)
        self.kept = [axis for axis in range(kernel.rank) if axis not in self.reduced]
        self.stores = [sink for sink in kernel.sinks if not sink.combine]
        self.totals = [sink for sink in kernel.sinks if sink.combine]
        self.packed = packed_slots(kernel) if lanes > 1 else []
        self.total_lanes = 1 if self.inner in self.reduced else lanes

    def source(self, header: str, body: Iterator[str]) -> str:
        words = slot_at(self.kernel.rank, len(self.kernel.slots))
        return kernel_source(header, words_parameter(words), body)

    def elementwise(self) -> Iterator[str]:
        yield "i64 item = thread_number();"
        yield f"if (item >= {KEPT}) return;"
        yield from self.indices("item", self.kept)
        yield from self._pack()

    def reduction(self) -> Iterator[str]:
        yield "i64 block = blockIdx.x;"
        yield f"const i64 split = peel(block, {_SPLITS});"
        yield f"const Team team(block, {_TEAM_SIZE}, {_TEAM_GAP});"
        yield f"const bool active = team.item < {KEPT};"
        yield "i64 item = team.item;"
        yield from self.indices("item", self.kept)
        for sink in self.totals:
            yield self.declare(
                f"total{sink.slot}", accumulation_of(self.kernel, sink), self.total_lanes
            )
        yield f"const i64 end = active ? {REDUCED} : 0, stride = {_SPLITS} * team.size;"
        yield "#pragma unroll 1"
        yield "for (i64 turn = split * team.size + team.member; turn < end; turn += stride) {"
        yield "i64 place = turn;"
        yield from self.indices("place", self.reduced)
        yield from self._pack()
        yield "}"
        yield from self.each_lane(self.total_lanes, self._results())

    def indices(self, flat: str, axes: Sequence[int]) -> Iterator[str]:
        for axis in reversed(axes):
            extent = self.extent(axis)
            in_packs = axis == self.inner and self.lanes > 1
            steps = f"divide_up({extent}, {self.lanes})" if in_packs else extent
            index = flat if axis == axes[0] else f"peel({flat}, {steps})"
            if in_packs:
                yield f"const i64 i{axis} = {self.lanes} * {index};"
                yield f"const int count = smaller<i64>({extent} - i{axis}, {self.lanes});"
            else:
                yield f"const i64 i{axis} = {index};"

    def _pack(self) -> Iterator[str]:
        """Loads a pack, runs the code on each of its lanes, and stores or adds the results."""
        totals = {sink.slot for sink in self.totals}
        for slot in range(len(self.kernel.slots)):
            if slot not in totals:
                yield f"const i64 p{slot} = {self.position(slot, range(self.kernel.rank))};"
        if self.lanes == 1:
            yield from self.each_lane(1, self._lane())
            return
        stored = [sink.slot for sink in self.stores]
        loaded = [slot for slot in self.packed if slot not in stored]
        for slot in (*loaded, *stored):
            yield f"Pack<{self.type(slot)}, {self.lanes}> pack{slot};"
        yield f"if (count == {self.lanes}) {{"
        yield from (f"pack{slot}.load({self.pointer(slot)} + p{slot});" for slot in loaded)
        yield "} else {"
        for slot in loaded:
            yield f"pack{slot}.load_first({self.pointer(slot)} + p{slot}, count);"
        yield "}"
        yield from self.each_lane(self.lanes, self._lane())
        for slot in stored:
            place = f"{self.pointer(slot)} + p{slot}"
            if slot in self.packed:
                yield f"if (count == {self.lanes}) pack{slot}.store({place}); else"
            yield f"pack{slot}.store_first({place}, count, {self.stride(slot, self.inner)});"

    def each_lane(self, lanes: int, body: Iterator[str]) -> Iterator[str]:
        yield "#pragma unroll"
        yield f"for (int lane = 0; lane < {lanes}; ++lane) {{"
        yield from body
        yield "}"

    def _lane(self) -> Iterator[str]:
        for number, instruction in enumerate(self.kernel.code):
            kind = register_type(instruction.dtype)
            position, args = f"p{instruction.subject}", [f"v{arg}" for arg in instruction.args]
            if self.lanes > 1 and instruction.op in ACCESSES:
                position += (
                    f" + smaller(lane, count - 1) * {self.stride(instruction.subject, self.inner)}"
                )
            yield f"const {kind} v{number} = {kind}({self.value(instruction, args, position)});"
        for slot, value, _, _, row in self.stores:
            at = f"p{slot}" if row is None else f"p{slot} + v{row} * {self.word(slot, 1)}"
            place = f"pack{slot}.at[lane]" if self.lanes > 1 else f"{self.pointer(slot)}[{at}]"
            yield f"{place} = v{value};"
        for sink in self.totals:
            total = f"total{sink.slot}[{'lane' if self.total_lanes > 1 else 0}]"
            update = self.combined(accumulation_of(self.kernel, sink), total, f"v{sink.value}")
            yield f"if (lane < count) {update}" if self.lanes > 1 else update

    def value(self, instruction: Instruction, args: list[str], position: str) -> str:
        """`position` is that of its slot, if it has one."""
        op, dtype, numbers, subject = instruction
        if op == "constant":
            return literal(subject, dtype)
        if op not in ACCESSES:
            return expression(op, args, self.kernel.code[numbers[-1]].dtype, dtype)
        if op == "load" and not args and subject in self.packed:
            return f"pack{subject}.at[lane]"
        start, extra = self.word(subject, 0), self.word(subject, 1)
        if op == "position":
            return f"{start} + {position}"
        if op == "inside":
            return f"u64({start} + {position}) < u64({extra})"
        if op == "load_row":
            position += f" + {args.pop()} * {extra}"
        element = f"{self.pointer(subject)}[{position}]"
        return f"{args[0]} ? {element} : 0" if args else element

    def declare(self, name: str, accumulation: Accumulation, cells: int) -> str:
        combiner, dtype = accumulation
        lowest, highest = extremes(dtype)
        neutral = np.array({"Max": lowest, "Min": highest}.get(combiner, 0), dtype)
        values = ", ".join([literal(neutral.tobytes(), dtype)] * cells)
        return f"{memory_type(dtype)} {name}[] = {{{values}}};"

    def combined(self, accumulation: Accumulation, total: str, term: str) -> str:
        combiner, dtype = accumulation
        return f"{total} = {combiner}::of({total}, {memory_type(dtype)}({term}));"

    def _results(self) -> Iterator[str]:
        """With splits, a slot is a table of totals in which `extra` steps from split to split."""
        writes = "active && !team.member" + (" && lane < count" if self.total_lanes > 1 else "")
        for sink in self.totals:
            slot, (combiner, dtype) = sink.slot, accumulation_of(self.kernel, sink)
            total, position = f"total{slot}[lane]", self.position(slot, self.kept)
            if self.total_lanes > 1:
                position += f" + lane * {self.word(slot, 2 + self.inner)}"
            table = f"pointer<{memory_type(dtype)}>({self.word(slot, 0)})"
            yield f"{total} = team.fold<{combiner}>({total});"
            yield f"if ({writes}) {{"
            yield f"const i64 at = {position};"
            yield f"if ({_SPLITS} > 1) {table}[at + split * {self.word(slot, 1)}] = {total};"
            yield f"else {self.pointer(slot)}[at] = {self.type(slot)}({total});"
            yield "}"

    def position(self, slot: int, axes: Sequence[int]) -> str:
        is_total = any(sink.slot == slot for sink in self.totals)
        strides = (self.word(slot, 2 + n) if is_total else self.stride(slot, n) for n in axes)
        terms = (f"i{axis} * {stride}" for axis, stride in zip(axes, strides, strict=True))
        return " + ".join(terms) or "0"

    def stride(self, slot: int, axis: int) -> str:
        inner = self.kernel.slots[slot].inner
        known = axis == self.inner and inner is not Stride.OTHER
        return str(inner.value) if known else self.word(slot, 2 + axis)

    def extent(self, axis: int) -> str:
        return f"a[{len(Geometry._fields) + axis}]"

    def pointer(self, slot: int) -> str:
        return f"pointer<{self.type(slot)}>({self.word(slot, 0)})"

    def type(self, slot: int) -> str:
        return memory_type(self.kernel.slots[slot].dtype)

    def word(self, slot: int, field: int) -> str:
        return f"a[{slot_at(self.kernel.rank, slot) + field}]"
