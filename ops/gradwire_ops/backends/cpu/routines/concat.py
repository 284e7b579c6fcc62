"""Concatenation of many pieces, as copies."""

from math import prod
from typing import NamedTuple

from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.routines.items import FIRST_FIELD, each_item, over_items
from gradwire_ops.backends.cpu.runtime.calls import Address, NativeCall
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.plan.kernel import LibraryCall

_PIECE, _ROW_BYTES, _OUTPUT, _PITCH = range(FIRST_FIELD, FIRST_FIELD + 4)
_ROW_COST = 64


class CopyRows(NamedTuple):
    def write(self, e: Emitter) -> None:
        piece, row_bytes = e.argument(_PIECE, "ptr"), e.argument(_ROW_BYTES)
        output, pitch = e.argument(_OUTPUT, "ptr"), e.argument(_PITCH)
        with each_item(e) as row:
            source = e.advance(piece, "i8", e.binary("mul", row, row_bytes))
            e.copy(e.advance(output, "i8", e.binary("mul", row, pitch)), source, row_bytes)


def concatenate(call: LibraryCall, workers: Workers) -> list[NativeCall]:
    node, axis, edges = call.node, call.node.attrs.axis, call.node.attrs.edges
    rows, step = prod(node.shape[:axis]), prod(node.shape[axis + 1 :]) * node.dtype.itemsize
    copies = []
    for piece, start in zip(call.operands, edges, strict=False):
        row_bytes = piece.shape[axis] * step
        fields = Address.of(piece), row_bytes, Address(node, start * step), edges[-1] * step
        copies.append(over_items(CopyRows(), rows, row_bytes + _ROW_COST, fields, workers.count))
    return copies
