"""Generated routines for runs of consecutive entries, such as the rows of a CSR matrix."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.cpu.codegen.emitter import Emitter, Value, constant
from gradwire_ops.backends.cpu.codegen.instructions import compute
from gradwire_ops.backends.cpu.codegen.jit import Compiled, CpuTarget
from gradwire_ops.backends.cpu.codegen.memory import first_lanes, load, memory_type, store
from gradwire_ops.backends.cpu.routines.parallel_routines import FIRST_FIELD, each_item, run_items
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.indexing import EXPAND_RUNS
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import FLOAT64, INT64, DType

_CHUNK_ENTRIES = 2**17
_OFFSETS, _OUTPUT, _VALUES = range(FIRST_FIELD, FIRST_FIELD + 3)


class SegmentRoutine(NamedTuple):
    """Sums each run of values, or else writes each run's number over it."""

    sums: bool
    offset_dtype: DType
    dtype: DType

    @classmethod
    def of(cls, node: Node) -> "SegmentRoutine":
        return cls(node.op is not EXPAND_RUNS, node.inputs[-1].dtype, node.dtype)

    def render(self, target: CpuTarget) -> str:
        e = Emitter(target)
        element = memory_type(self.dtype)
        output, values = e.argument(_OUTPUT, "ptr"), e.argument(_VALUES, "ptr")
        with self._each_run(e) as (run, start, stop):
            with e.loop(start, stop, e.lanes, [constant(0, "double", e.lanes)]) as loop:
                mask = first_lanes(e, e.binary("sub", stop, loop.index))
                if self.sums:
                    part = load(e, e.advance(values, element, loop.index), element, e.lanes, mask)
                    wide = compute(e, "cast", [part], self.dtype, FLOAT64)
                    loop.carried = [e.binary("fadd", loop.carried[0], wide)]
                else:
                    number = e.splat(compute(e, "cast", [run], INT64, self.dtype))
                    store(e, e.advance(output, element, loop.index), number, mask)
            if self.sums:
                total = e.across_lanes(loop.carried[0], lambda a, b: e.binary("fadd", a, b))
                narrow = compute(e, "cast", [total], FLOAT64, self.dtype)
                store(e, e.advance(output, element, run), narrow)
        return e.module()

    def run(
        self,
        compiled: Compiled,
        node: Node,
        operands: list[Array],
        context: RunContext,
        workers: Workers,
    ) -> Array:
        values, offsets = operands[0], operands[-1]
        output = context.empty(node.shape, node.dtype)
        runs, entries = len(offsets) - 1, int(offsets[-1])
        if not self.sums:
            output[entries:] = -1
        span = max(1, runs * _CHUNK_ENTRIES // (entries + 4 * runs + 1))
        addresses = [array.ctypes.data for array in (offsets, output, values)]
        run_items(compiled, runs, span, addresses, context.stop, workers)
        return output

    @contextmanager
    def _each_run(self, e: Emitter) -> Iterator[tuple[Value, Value, Value]]:
        offsets, element = e.argument(_OFFSETS, "ptr"), memory_type(self.offset_dtype)

        def offset(run: Value) -> Value:
            narrow = load(e, e.advance(offsets, element, run), element, 0, None)
            return compute(e, "cast", [narrow], self.offset_dtype, INT64)

        with each_item(e) as run:
            yield run, offset(run), offset(e.binary("add", run, 1))
