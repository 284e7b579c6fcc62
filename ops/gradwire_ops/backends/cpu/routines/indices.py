"""A generated check of a user's indices."""

from dataclasses import replace
from typing import NamedTuple

from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.instructions import compute
from gradwire_ops.backends.cpu.codegen.memory import load, memory_type, store
from gradwire_ops.backends.cpu.codegen.values import Value, integer
from gradwire_ops.backends.cpu.routines.items import FIRST_FIELD, for_vectors, over_items
from gradwire_ops.backends.cpu.runtime.calls import Address, NativeCall
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.plan.kernel import LibraryCall
from gradwire_ops.primitives.indexing import out_of_range
from gradwire_ops.tensor.dtypes import INT64, SIGNED, DType

_INDICES, _OUTPUT, _EXTENT, _LOWEST = range(FIRST_FIELD, FIRST_FIELD + 4)
_COST = 8


class IndexCheck(NamedTuple):
    dtype: DType

    def write(self, e: Emitter) -> None:
        element = memory_type(self.dtype)
        indices, output = e.argument(_INDICES, "ptr"), e.argument(_OUTPUT, "ptr")
        extent = e.splat(e.argument(_EXTENT))

        def check(first: Value, mask: Value | None) -> None:
            given = load(e, e.advance(indices, element, first), element, e.lanes, mask)
            ids = compute(e, "cast", [given], self.dtype, INT64)
            if self.dtype in SIGNED:
                wrapped = e.binary("sub", ids, e.splat(e.argument(_LOWEST)))
                ids = e.select(e.binary("icmp slt", ids, 0), wrapped, ids)
            e.leave_if(e.any_lane(e.binary("icmp uge", ids, extent)), integer(1))
            store(e, e.place(output, first), ids, mask)

        for_vectors(e, check)


def check_indices(call: LibraryCall, workers: Workers) -> list[NativeCall]:
    node, (indices,) = call.node, call.operands
    fields = Address.of(indices), Address(node), node.attrs.extent, node.attrs.lowest
    native = over_items(IndexCheck(indices.buffer.dtype), node.size, _COST, fields, workers.count)
    return [replace(native, refusal=lambda _, operands: out_of_range(node, operands[0]))]
