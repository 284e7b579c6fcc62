"""Generated routines for runs of consecutive entries, such as the rows of a CSR matrix."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.instructions import compute
from gradwire_ops.backends.cpu.codegen.memory import first_lanes, load, memory_type, store
from gradwire_ops.backends.cpu.codegen.values import Value, constant, integer
from gradwire_ops.backends.cpu.routines.items import FIRST_FIELD, ITEMS, each_item, over_items
from gradwire_ops.backends.cpu.runtime.calls import Address, NativeCall
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.plan.kernel import LibraryCall
from gradwire_ops.primitives.indexing import EXPAND_RUNS
from gradwire_ops.tensor.dtypes import FLOAT64, INT64, DType

# In additions.
_ENTRY_COST, _RUN_COST = 8, 32
_OFFSETS, _OUTPUT, _VALUES, _ENTRIES = range(FIRST_FIELD, FIRST_FIELD + 4)


class SegmentRoutine(NamedTuple):
    """Sums each run of values, or else writes each run's number over it."""

    sums: bool
    offset_dtype: DType
    dtype: DType

    def write(self, e: Emitter) -> None:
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

    @contextmanager
    def _each_run(self, e: Emitter) -> Iterator[tuple[Value, Value, Value]]:
        offsets, element = e.argument(_OFFSETS, "ptr"), memory_type(self.offset_dtype)

        def offset(run: Value) -> Value:
            narrow = load(e, e.advance(offsets, element, run), element, 0, None)
            return compute(e, "cast", [narrow], self.offset_dtype, INT64)

        with each_item(e) as run:
            if self.sums:
                yield run, offset(run), offset(e.binary("add", run, 1))
                return
            # The last item is what follows the last run, and has the number -1.
            is_run = e.binary("icmp ne", e.binary("add", run, 1), e.argument(ITEMS))
            stop = offset(e.binary("add", run, e.convert("zext", is_run, "i64")))
            yield (
                e.select(is_run, run, integer(-1)),
                offset(run),
                e.select(is_run, stop, e.argument(_ENTRIES)),
            )


def over_runs(call: LibraryCall, workers: Workers) -> list[NativeCall]:
    node, values, offsets = call.node, call.operands[0], call.operands[-1]
    sums = node.op is not EXPAND_RUNS
    runs, entries = offsets.shape[0] - sums, (values if sums else node).shape[0]
    fields = Address.of(offsets), Address(node), Address.of(values), entries
    routine, cost = (
        SegmentRoutine(sums, offsets.buffer.dtype, node.dtype),
        _ENTRY_COST * entries // runs + _RUN_COST,
    )
    return [over_items(routine, runs, cost, fields, workers.count)]
