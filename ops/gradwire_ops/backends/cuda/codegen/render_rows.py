"""A row kernel as CUDA C.

It runs in stages, each of which ends with the totals that the next needs. A value that differs
along the row is computed in a loop over the thread's packs, and held in an array for later stages.
"""

from collections.abc import Iterator

from gradwire_ops.backends.cuda.codegen.passes import ACCESSES
from gradwire_ops.backends.cuda.codegen.render import KEPT, REDUCED, Renderer, accumulation_of
from gradwire_ops.backends.cuda.codegen.row_teams import RowTeams
from gradwire_ops.backends.cuda.codegen.source import Accumulation, memory_type, register_type
from gradwire_ops.plan.kernel import Launch, Sink, Stride


def render_rows(launch: Launch, teams: RowTeams) -> str:
    renderer = _RowRenderer(launch, teams)
    return renderer.source("rows.cuh", renderer.rows())


class _RowRenderer(Renderer):
    """In the text, `rN` is where slot N's row starts, and `heldN` the array for value N."""

    def __init__(self, launch: Launch, teams: RowTeams) -> None:
        super().__init__(launch.kernel, teams.lanes)
        kernel, self.size, self.packs = launch.kernel, teams.size, teams.packs
        # The slots of which each row has elements of its own, and which no cache will hold.
        self.streamed = [at for at, x in enumerate(launch.accesses) if all(x.strides[-2:])]
        self.varies: list[bool] = []
        self.stages: list[int] = []
        for op, _, args, subject in kernel.code:
            moves = op in ACCESSES and kernel.slots[subject].inner is not Stride.ZERO
            self.varies.append(op != "total" and (moves or any(self.varies[x] for x in args)))
            self.stages.append(max((self.stages[x] for x in args), default=0) + (op == "total"))
        self._postpone()

    def rows(self) -> Iterator[str]:
        yield f"const int member = threadIdx.x % {self.size}, count = {self.lanes};"
        yield f"const i64 team = thread_number() / {self.size};"
        yield f"const int columns = {self.extent(self.inner)};"
        for sink in self.totals:
            cells = self.packs * self.lanes if self._is_by_column(sink) else 1
            yield self.declare(f"total{sink.slot}", accumulation_of(self.kernel, sink), cells)
        yield "#pragma unroll 1"
        yield f"for (i64 turn = 0; turn < {REDUCED}; turn += {KEPT}) {{"
        yield f"const bool active = turn + team < {REDUCED};"
        yield f"i64 row = smaller(turn + team, {REDUCED} - 1);"
        yield from self.indices("row", range(self.inner))
        for slot in range(len(self.kernel.slots)):
            yield f"const i64 r{slot} = {self.position(slot, range(self.inner))};"
        for stage in range(max(self.stages) + 1):
            yield from self._stage(stage)
        yield "__syncthreads();" if self.totals else "break;"
        yield "}"
        for sink in self.totals:
            yield from self._table_line(sink)

    def _postpone(self) -> None:
        """All is computed as late as it can be, to spare registers. Only rows are read at once."""
        code, latest = self.kernel.code, dict[int, int]()
        for sink in self.kernel.sinks:
            latest[sink.value] = self.stages[sink.value]
        for number in reversed(range(len(code))):
            op, _, args, subject = code[number]
            is_row = op == "load" and not args and subject in self.streamed
            if op != "total" and not is_row:
                self.stages[number] = latest[number]
            needed = self.stages[number] - (op == "total")
            latest.update((arg, min(needed, latest.get(arg, needed))) for arg in args)

    def _stage(self, stage: int) -> Iterator[str]:
        code = self.kernel.code
        now = [number for number, own in enumerate(self.stages) if own == stage]
        totals = [
            n for n, own in enumerate(self.stages) if own == stage + 1 and code[n].op == "total"
        ]
        sinks = [sink for sink in self.kernel.sinks if sink.value in now]
        for number in (n for n in now if not self.varies[n] and code[n].op != "total"):
            yield self._assign(number, f"const {register_type(code[number].dtype)} v{number}")
        each = [sink for sink in sinks if self._is_by_column(sink) or self.inner in sink.axes]
        for sink in (sink for sink in sinks if sink not in each):
            place = f"{self.pointer(sink.slot)}[r{sink.slot}] = v{sink.value};"
            yield f"if (active && !member) {self._added(sink, '0') if sink.combine else place}"
        varying = [number for number in now if self.varies[number]]
        for number in varying:
            yield f"{register_type(code[number].dtype)} held{number}[{self.packs * self.lanes}];"
        for number in totals:
            yield self.declare(f"part{number}", self._accumulation(number), 1)
        yield from self._each_pack(self._one_pack(varying, totals, each))
        yield from self._fold(totals)

    def _each_pack(self, body: Iterator[str]) -> Iterator[str]:
        """A pack beyond the row's end repeats its last, and is not `live`."""
        yield "#pragma unroll"
        yield f"for (int pack = 0; pack < {self.packs}; ++pack) {{"
        yield f"const int wanted = (pack * {self.size} + member) * count;"
        yield f"const bool live = pack < {self.packs - 1} || wanted < columns;"
        yield "const int column = live ? wanted : columns - count;"
        yield from body
        yield "}"

    def _one_pack(self, values: list[int], totals: list[int], sinks: list[Sink]) -> Iterator[str]:
        code = self.kernel.code
        stores = [sink.slot for sink in sinks if not sink.combine]
        loads = [code[n].subject for n in values if code[n].op == "load" and not code[n].args]
        for slot in dict.fromkeys([*stores, *(x for x in loads if x in self.packed)]):
            yield f"Pack<{self.type(slot)}, {self.lanes}> pack{slot};"
            if slot not in stores:
                yield f"pack{slot}.load({self.pointer(slot)} + {self._at(slot)});"
        if self.totals and self.inner == 1:
            for slot in set(loads).intersection(self.streamed):
                ahead = f"{self._at(slot)} + {KEPT} * {self.stride(slot, 0)}"
                yield f"if (turn + team + {KEPT} < {REDUCED})"
                yield f"prefetch({self.pointer(slot)} + {ahead});"
        yield from self.each_lane(self.lanes, self._element(values, totals, sinks))
        for slot in stores:
            place, stride = (
                f"{self.pointer(slot)} + {self._at(slot)}",
                self.stride(slot, self.inner),
            )
            store = (
                f"store({place})"
                if slot in self.packed
                else f"store_first({place}, count, {stride})"
            )
            yield f"if (active && live) pack{slot}.{store};"

    def _element(self, values: list[int], totals: list[int], sinks: list[Sink]) -> Iterator[str]:
        yield "const int at = pack * count + lane;"
        yield from (self._assign(number, f"held{number}[at]") for number in values)
        for number in totals:
            update = self.combined(
                self._accumulation(number),
                f"part{number}[0]",
                self._read(self.kernel.code[number].args[0]),
            )
            yield f"if (live) {update}"
        for sink in sinks:
            if sink.combine:
                cell = "at" if self._is_by_column(sink) else "0"
                yield f"if (active && live) {self._added(sink, cell)}"
            else:
                yield f"pack{sink.slot}.at[lane] = {self._read(sink.value)};"

    def _fold(self, totals: list[int]) -> Iterator[str]:
        for number in totals:
            combiner, dtype = self._accumulation(number)
            yield f"__shared__ {memory_type(dtype)} cells{number}[THREADS / WARP];"
            posted = f"post<{combiner}, {self.size}>(part{number}[0], cells{number})"
            yield f"part{number}[0] = {posted};"
        if totals:
            yield f"if ({self.size} > WARP) __syncthreads();"
        for number in totals:
            kind, combiner = (
                register_type(self.kernel.code[number].dtype),
                self._accumulation(number).combiner,
            )
            total = f"collect<{combiner}, {self.size}>(part{number}[0], cells{number})"
            yield f"const {kind} v{number} = {kind}({total});"

    def _table_line(self, sink: Sink) -> Iterator[str]:
        line = f"({self.pointer(sink.slot)} + team * {self.word(sink.slot, 1)})"
        if not self._is_by_column(sink):
            yield f"{line}[member] = total{sink.slot}[0];"
            return
        cell = f"if (live) {line}[column + lane] = total{sink.slot}[pack * count + lane];"
        yield from self._each_pack(self.each_lane(self.lanes, iter([cell])))

    def _assign(self, number: int, target: str) -> str:
        instruction = self.kernel.code[number]
        slot = instruction.subject
        if instruction.op in ACCESSES and self.kernel.slots[slot].inner is not Stride.ZERO:
            position = f"r{slot} + (column + lane) * {self.stride(slot, self.inner)}"
        else:
            position = f"r{slot}"
        value = self.value(instruction, list(map(self._read, instruction.args)), position)
        return f"{target} = {register_type(instruction.dtype)}({value});"

    def _read(self, number: int) -> str:
        return f"held{number}[at]" if self.varies[number] else f"v{number}"

    def _at(self, slot: int) -> str:
        return f"r{slot} + column * {self.stride(slot, self.inner)}"

    def _added(self, sink: Sink, cell: str) -> str:
        total = f"total{sink.slot}[{cell}]"
        return self.combined(accumulation_of(self.kernel, sink), total, self._read(sink.value))

    def _accumulation(self, number: int) -> Accumulation:
        return Accumulation.of(self.kernel.code[number].subject, self.kernel.code[number].dtype)

    def _is_by_column(self, sink: Sink) -> bool:
        return self.kernel.slots[sink.slot].inner is not Stride.ZERO
