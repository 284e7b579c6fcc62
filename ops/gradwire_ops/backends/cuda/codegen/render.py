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
_KEPT, _REDUCED, _TEAM_SIZE, _TEAM_GAP, _SPLITS = (f"a[{n}]" for n in range(len(Geometry._fields)))


def slot_at(rank: int, slot: int) -> int:
    return len(Geometry._fields) + rank + slot * (2 + rank)


def render(kernel: Kernel, lanes: int) -> str:
    renderer = _Renderer(kernel, lanes)
    body = renderer.reduction() if renderer.reduced else renderer.elementwise()
    parameter = words_parameter(slot_at(kernel.rank, len(kernel.slots)))
    return kernel_source("loops.cuh", parameter, body)


def accumulation_of(kernel: Kernel, sink: Sink) -> Accumulation:
    assert sink.combine is not None
    return Accumulation.of(sink.combine, kernel.slots[sink.slot].dtype)


class _Renderer:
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

    def elementwise(self) -> Iterator[str]:
        yield "i64 item = thread_number();"
        yield f"if (item >= {_KEPT}) return;"
        yield from self._indices("item", self.kept)
        yield from self._pack()

    def reduction(self) -> Iterator[str]:
        yield "i64 block = blockIdx.x;"
        yield f"const i64 split = peel(block, {_SPLITS});"
        yield f"const Team team(block, {_TEAM_SIZE}, {_TEAM_GAP});"
        yield f"const bool active = team.item < {_KEPT};"
        yield "i64 item = team.item;"
        yield from self._indices("item", self.kept)
        for sink in self.totals:
            yield self._declare_total(sink)
        yield f"const i64 end = active ? {_REDUCED} : 0, stride = {_SPLITS} * team.size;"
        yield "#pragma unroll 1"
        yield "for (i64 turn = split * team.size + team.member; turn < end; turn += stride) {"
        yield "i64 place = turn;"
        yield from self._indices("place", self.reduced)
        yield from self._pack()
        yield "}"
        yield from self._each_lane(self.total_lanes, self._results())

    def _indices(self, flat: str, axes: Sequence[int]) -> Iterator[str]:
        for axis in reversed(axes):
            extent = f"a[{len(Geometry._fields) + axis}]"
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
                yield f"const i64 p{slot} = {self._position(slot, range(self.kernel.rank))};"
        if self.lanes == 1:
            yield from self._each_lane(1, self._lane())
            return
        stored = [sink.slot for sink in self.stores]
        loaded = [slot for slot in self.packed if slot not in stored]
        for slot in (*loaded, *stored):
            yield f"Pack<{self._type(slot)}, {self.lanes}> pack{slot};"
        yield f"if (count == {self.lanes}) {{"
        yield from (f"pack{slot}.load({self._pointer(slot)} + p{slot});" for slot in loaded)
        yield "} else {"
        for slot in loaded:
            yield f"pack{slot}.load_first({self._pointer(slot)} + p{slot}, count);"
        yield "}"
        yield from self._each_lane(self.lanes, self._lane())
        for slot in stored:
            place = f"{self._pointer(slot)} + p{slot}"
            if slot in self.packed:
                yield f"if (count == {self.lanes}) pack{slot}.store({place}); else"
            yield f"pack{slot}.store_first({place}, count, {self._stride(slot, self.inner)});"

    def _each_lane(self, lanes: int, body: Iterator[str]) -> Iterator[str]:
        yield "#pragma unroll"
        yield f"for (int lane = 0; lane < {lanes}; ++lane) {{"
        yield from body
        yield "}"

    def _lane(self) -> Iterator[str]:
        for number, instruction in enumerate(self.kernel.code):
            kind = register_type(instruction.dtype)
            yield f"const {kind} v{number} = {kind}({self._value(instruction)});"
        for slot, value, _, _, row in self.stores:
            at = f"p{slot}" if row is None else f"p{slot} + v{row} * {self._word(slot, 1)}"
            place = f"pack{slot}.at[lane]" if self.lanes > 1 else f"{self._pointer(slot)}[{at}]"
            yield f"{place} = v{value};"
        for sink in self.totals:
            combiner, dtype = accumulation_of(self.kernel, sink)
            total = f"total{sink.slot}[{'lane' if self.total_lanes > 1 else 0}]"
            update = f"{total} = {combiner}::of({total}, {memory_type(dtype)}(v{sink.value}));"
            yield f"if (lane < count) {update}" if self.lanes > 1 else update

    def _value(self, instruction: Instruction) -> str:
        op, dtype, numbers, subject = instruction
        args = [f"v{number}" for number in numbers]
        if op == "constant":
            return literal(subject, dtype)
        if op not in ACCESSES:
            return expression(op, args, self.kernel.code[numbers[-1]].dtype, dtype)
        if op == "load" and not args and subject in self.packed:
            return f"pack{subject}.at[lane]"
        position = f"p{subject}"
        if self.lanes > 1:
            position += f" + smaller(lane, count - 1) * {self._stride(subject, self.inner)}"
        start, extra = self._word(subject, 0), self._word(subject, 1)
        if op == "position":
            return f"{start} + {position}"
        if op == "inside":
            return f"u64({start} + {position}) < u64({extra})"
        if op == "load_row":
            position += f" + {args.pop()} * {extra}"
        element = f"{self._pointer(subject)}[{position}]"
        return f"{args[0]} ? {element} : 0" if args else element

    def _declare_total(self, sink: Sink) -> str:
        dtype = accumulation_of(self.kernel, sink).dtype
        lowest, highest = extremes(self.kernel.slots[sink.slot].dtype)
        neutral = np.array({"max": lowest, "min": highest}.get(sink.combine or "", 0), dtype)
        values = ", ".join([literal(neutral.tobytes(), dtype)] * self.total_lanes)
        return f"{memory_type(dtype)} total{sink.slot}[] = {{{values}}};"

    def _results(self) -> Iterator[str]:
        """With splits, a slot is a table of totals in which `extra` steps from split to split."""
        writes = "active && !team.member" + (" && lane < count" if self.total_lanes > 1 else "")
        for sink in self.totals:
            slot, (combiner, dtype) = sink.slot, accumulation_of(self.kernel, sink)
            total, position = f"total{slot}[lane]", self._position(slot, self.kept)
            if self.total_lanes > 1:
                position += f" + lane * {self._word(slot, 2 + self.inner)}"
            table = f"pointer<{memory_type(dtype)}>({self._word(slot, 0)})"
            yield f"{total} = team.fold<{combiner}>({total});"
            yield f"if ({writes}) {{"
            yield f"const i64 at = {position};"
            yield f"if ({_SPLITS} > 1) {table}[at + split * {self._word(slot, 1)}] = {total};"
            yield f"else {self._pointer(slot)}[at] = {self._type(slot)}({total});"
            yield "}"

    def _position(self, slot: int, axes: Sequence[int]) -> str:
        is_total = any(sink.slot == slot for sink in self.totals)
        strides = (self._word(slot, 2 + n) if is_total else self._stride(slot, n) for n in axes)
        terms = (f"i{axis} * {stride}" for axis, stride in zip(axes, strides, strict=True))
        return " + ".join(terms) or "0"

    def _stride(self, slot: int, axis: int) -> str:
        inner = self.kernel.slots[slot].inner
        known = axis == self.inner and inner is not Stride.OTHER
        return str(inner.value) if known else self._word(slot, 2 + axis)

    def _pointer(self, slot: int) -> str:
        return f"pointer<{self._type(slot)}>({self._word(slot, 0)})"

    def _type(self, slot: int) -> str:
        return memory_type(self.kernel.slots[slot].dtype)

    def _word(self, slot: int, field: int) -> str:
        return f"a[{slot_at(self.kernel.rank, slot) + field}]"
