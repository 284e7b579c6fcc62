"""Factorisations and their uses as calls of LAPACK."""

from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.memory import load
from gradwire_ops.backends.cpu.codegen.values import Value, integer
from gradwire_ops.backends.cpu.routines.fortran import routine_address
from gradwire_ops.backends.cpu.routines.items import FIRST_FIELD, each_item, over_items
from gradwire_ops.backends.cpu.runtime.calls import Address, NativeCall
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.backends.factorising import GETRS, TRTRS
from gradwire_ops.plan.kernel import LibraryCall
from gradwire_ops.plan.registers.linalg import refusal_by

# In additions: starting one matrix. Small ones also run far below LAPACK's full rate.
_MATRIX_COST, _SMALL = 2**12, 256
# With smaller matrices, threads spend their time waiting for OpenBLAS's lock on its buffers.
_LEAST_SHARED = 16
# Threads share the right-hand sides of a large system in panels about so wide.
_PANEL = 256
# Then an address and the bytes of one matrix: the input, its copy, and what else the routine uses.
_ROUTINE, _ORDER, _SIDES, _PANELS, _FORM, _TRIANGLE, _ARRAYS = range(FIRST_FIELD, FIRST_FIELD + 7)


class EachMatrix(NamedTuple):
    """An item is one panel of one matrix."""

    routine: str
    refuses: bool

    def write(self, e: Emitter) -> None:
        n, form, triangle = (e.by_reference(e.argument(at)) for at in (_ORDER, _FORM, _TRIANGLE))
        plain, status = (e.by_reference(integer(x)) for x in (ord("N"), 0))
        order, panels = e.argument(_ORDER), e.argument(_PANELS)
        with each_item(e) as item:
            matrix, panel = e.binary("udiv", item, panels), e.binary("urem", item, panels)
            first, stop = (
                e.binary("udiv", e.binary("mul", e.argument(_SIDES), at), panels)
                for at in (panel, e.binary("add", panel, 1))
            )
            given, copy, third, fourth = (_array(e, number, matrix) for number in range(4))
            given, copy = (
                e.advance(x, "double", e.binary("mul", first, order)) for x in (given, copy)
            )
            width = e.binary("sub", stop, first)
            e.copy(copy, given, e.binary("mul", e.binary("mul", width, order), 8))
            sides, refusal = e.by_reference(width), e.binary("add", item, 1)
            arguments = {
                "getrf": (n, n, copy, n, third),
                "potrf": (triangle, n, copy, n),
                "getrs": (form, n, sides, third, n, fourth, copy, n),
                "trtrs": (triangle, form, plain, n, sides, third, n, copy, n),
            }
            if (
                self.routine == "getrs" and self.refuses
            ):  # It does not look for a pivot of 0, as the others do.
                with e.loop(integer(0), order, 1) as loop:
                    at = e.binary("mul", loop.index, e.binary("add", order, 1))
                    pivot = load(e, e.advance(third, "double", at), "double", 0, None)
                    e.leave_if(e.binary("fcmp oeq", pivot, 0.0), refusal)
            e.invoke(e.argument(_ROUTINE, "ptr"), *arguments[self.routine], status)
            if self.refuses:
                e.leave_if(e.binary("icmp ne", e.field(status, 0, "i32"), 0), refusal)


def _array(e: Emitter, number: int, matrix: Value) -> Value:
    at = _ARRAYS + 2 * number
    return e.advance(e.argument(at, "ptr"), "i8", e.binary("mul", matrix, e.argument(at + 1)))


def call_lapack(call: LibraryCall, workers: Workers) -> list[NativeCall]:
    node, (given, *others) = call.node, call.operands
    (*batch, sides, order), dtype = given.shape, given.buffer.dtype
    count, form = prod(batch), getattr(node.attrs, "form", "N")
    panels = -(-sides // _PANEL) if node.op in (GETRS, TRTRS) and order >= _LEAST_SHARED else 1
    triangle = "L" if getattr(node.attrs, "lower", True) else "U"
    fields: list[int | Address] = [routine_address(node.op.name, dtype), order, sides, panels]
    fields += ord(form), ord(triangle)
    for view in [given, *call.results, *others, given, given][:4]:
        fields += Address.of(view), prod(view.shape) // count * view.buffer.dtype.itemsize
    cost = order * sides // panels * (order + _SMALL) + _MATRIX_COST
    threads = workers.count if workers.own_blas and order >= _LEAST_SHARED else 1
    native = over_items(
        EachMatrix(node.op.name, bool(getattr(node.attrs, "by", None))),
        count * panels,
        cost,
        fields,
        threads,
    )
    return [
        replace(
            native,
            refusal=lambda item, _: refusal_by(node, np.unravel_index(item // panels, batch)),
        )
    ]
