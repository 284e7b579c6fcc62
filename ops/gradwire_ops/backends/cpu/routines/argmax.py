"""A generated routine for the place of the largest value in each group."""

from typing import NamedTuple

from gradwire_ops.backends.cpu.codegen.arguments import HEADER
from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.instructions import compute
from gradwire_ops.backends.cpu.codegen.memory import load, memory_type, store
from gradwire_ops.backends.cpu.codegen.values import Value, integer
from gradwire_ops.backends.cpu.runtime.calls import Address, NativeCall
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.plan.kernel import LibraryCall
from gradwire_ops.tensor.dtypes import BOOL, FLOATS, INT64, UINT8, DType

_VALUES, _IDS, _PLACES, _COUNT, _ROWS = range(HEADER, HEADER + 5)


class GroupArgmax(NamedTuple):
    dtype: DType
    id_dtype: DType

    def write(self, e: Emitter) -> None:
        def item(field: int, dtype: DType, at: Value) -> Value:
            element = memory_type(dtype)
            return load(e, e.advance(e.argument(field, "ptr"), element, at), element, 0, None)

        def holds(op: str, *args: Value) -> Value:
            return compute(e, op, args, self.dtype, BOOL)

        places = e.argument(_PLACES, "ptr")
        with e.loop(integer(0), e.argument(_ROWS), 1) as loop:
            store(e, e.advance(places, "i64", loop.index), integer(-1))
        with e.loop(integer(0), e.argument(_COUNT), 1) as loop:
            row = compute(e, "cast", [item(_IDS, self.id_dtype, loop.index)], self.id_dtype, INT64)
            with e.when(e.binary("icmp sge", row, 0)):
                place = item(_PLACES, INT64, row)
                place = e.select(e.binary("icmp slt", place, 0), loop.index, place)
                best, value = (item(_VALUES, self.dtype, at) for at in (place, loop.index))
                stays = holds("less_equal", value, best)
                if self.dtype in FLOATS:
                    stays = e.binary("or", stays, holds("not_equal", best, best))
                store(e, e.advance(places, "i64", row), e.select(stays, place, loop.index))


def largest_in_groups(call: LibraryCall, workers: Workers) -> list[NativeCall]:
    node, (values, ids) = call.node, call.operands
    dtype = UINT8 if values.buffer.dtype == BOOL else values.buffer.dtype
    fields = Address.of(values), Address.of(ids), Address(node), values.shape[0], node.size
    return [NativeCall(GroupArgmax(dtype, ids.buffer.dtype), fields, 4 * node.op.work(node))]
