"""Greedy colouring of a matrix's columns, so that no row has two of one colour."""

from typing import NamedTuple

import numpy as np

from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.values import Value, constant
from gradwire_ops.backends.cpu.runtime.linker import Compiler
from gradwire_ops.interruption import checkpoint
from gradwire_ops.sparsity.relations import Relation, lengths
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import INT64

_POINTERS, _ROWS, _TAKEN, _PENDING, _CHOSEN, _COUNT = range(6)
_PALETTE = 64


class _FirstFit(NamedTuple):
    """Gives each pending column the first of 64 colours that its rows lack, or else 64.

    A row's colours are the bits of one word, so a column costs its entries and not their rows'.
    """

    def write(self, e: Emitter) -> None:
        pointers, rows, taken, pending, chosen = (e.argument(at, "ptr") for at in range(_COUNT))
        with e.loop(constant(0, "i64"), e.argument(_COUNT), 1) as columns:
            column = e.field(pending, columns.index)
            start, stop = (e.field(pointers, e.binary("add", column, end)) for end in (0, 1))
            with e.loop(start, stop, 1, [constant(0, "i64")]) as looking:
                colours = e.field(taken, e.field(rows, looking.index))
                looking.carried = [e.binary("or", looking.carried[0], colours)]
            free: Value = e.binary("xor", looking.carried[0], -1)
            colour = e.intrinsic("cttz", free, constant(0, "i1"))
            e.set_field(chosen, columns.index, colour)
            with e.when(e.binary("icmp ne", free, 0)), e.loop(start, stop, 1) as marking:
                row, bit = e.field(rows, marking.index), e.binary("shl", constant(1, "i64"), colour)
                e.set_field(taken, row, e.binary("or", e.field(taken, row), bit))


def colour_columns(by_column: Relation, compiler: Compiler) -> Array:
    """`by_column` holds the rows of each column. One that has none gets -1."""
    (routine,) = compiler.compiled([_FirstFit()])
    pointers, rows = by_column.indptr.astype(INT64), by_column.indices.astype(INT64)
    colours, pending = np.full(by_column.shape[0], -1), np.flatnonzero(lengths(by_column))
    first = 0
    while len(pending):
        checkpoint()
        taken, chosen = np.zeros(by_column.shape[1], INT64), np.empty(len(pending), INT64)
        addresses = (array.ctypes.data for array in (pointers, rows, taken, pending, chosen))
        arguments = np.array([*addresses, len(pending)], INT64)
        routine.call(arguments.ctypes.data, 0, 0)
        colours[pending] = first + chosen
        pending, first = pending[chosen == _PALETTE], first + _PALETTE
    return colours
