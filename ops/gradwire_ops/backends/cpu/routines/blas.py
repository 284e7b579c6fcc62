"""Matrix products as calls of BLAS, shared among the runtime's own threads."""

from math import prod
from typing import NamedTuple

import numpy as np

from gradwire_ops.backends.cpu.codegen.accumulators import Total
from gradwire_ops.backends.cpu.codegen.arguments import HEADER, leave_if_stopped
from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.values import ARGS, CHUNK, Value, integer
from gradwire_ops.backends.cpu.routines.fortran import LARGEST_COUNT, routine_address
from gradwire_ops.backends.cpu.routines.tables import Table
from gradwire_ops.backends.cpu.runtime.calls import Address, KernelCalls, NativeCall
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.backends.tiling import BLAS_COSTS, LONG_INNER, Tiling
from gradwire_ops.graph.node import Node
from gradwire_ops.plan.kernel import LibraryCall
from gradwire_ops.plan.strided import View, lies_by_columns
from gradwire_ops.plan.walks import axis_of_rows
from gradwire_ops.tensor.dtypes import INT64, component

# In multiply-adds: the least that repays a thread.
_LEAST_SHARE = 2**19
# A product with a vector is bound by memory, so it repays a thread sooner.
_LEAST_WIDTH = 8
# In additions: starting one matrix of a batch.
_MATRIX_COST = 2**11

# The fields, in the terms of BLAS: C (m by n) = A (m by k) times B, with columns contiguous.
# `_ONE` and `_ZERO` take two fields each. Then come the axes: m, n, k, the whole batch, and each
# of the batch's own, from the last.
_ROUTINE, _A, _B, _C, _A_FORM, _A_PITCH, _B_FORM, _B_PITCH, _C_PITCH = range(HEADER, HEADER + 9)
_RESULTS, _RESULT_BYTES, _BATCH_RANK, _ONE, _, _ZERO, _, _AXES = range(HEADER + 9, HEADER + 17)


class _Axis(NamedTuple):
    """A step along it moves so many bytes in A, B and C.

    Its `spans` are equal parts of `reach`, as far as they lie within its `extent`.
    """

    extent: int
    spans: int
    in_a: int
    in_b: int
    in_c: int
    reach: int


_REACH = _Axis._fields.index("reach")


class Product(NamedTuple):
    """A chunk is a tile of C for a span of the batch, summed over its share of the spans of k."""

    with_vector: bool

    def write(self, e: Emitter) -> None:
        width = len(_Axis._fields)
        m, n, k, batch, batch_axes = (e.place(ARGS, _AXES + at * width) for at in range(5))
        results, rank = e.argument(_RESULTS), e.argument(_BATCH_RANK)
        share, rest = e.binary("urem", CHUNK, results), e.binary("udiv", CHUNK, results)
        starts = [e.argument(at, "ptr") for at in (_A, _B, _C)]
        starts[2] = e.advance(starts[2], "i8", e.binary("mul", share, e.argument(_RESULT_BYTES)))
        sizes = []
        for axis in (m, n):
            first, stop = _span(e, axis, e.binary("urem", rest, e.field(axis, 1)))
            starts, rest = _moved(e, starts, axis, first), e.binary("udiv", rest, e.field(axis, 1))
            sizes.append(e.binary("sub", stop, first))
        with e.loop(*_span(e, batch, rest), 1) as item:
            with e.loop(integer(0), rank, 1, [item.index, *starts]) as loop:
                axis = e.place(batch_axes, e.binary("mul", loop.index, width))
                left, extent = loop.carried[0], e.field(axis, 0)
                moved = _moved(e, loop.carried[1:], axis, e.binary("urem", left, extent))
                loop.carried = [e.binary("udiv", left, extent), *moved]
            with e.loop(share, e.field(k, 1), results) as inner:
                leave_if_stopped(e)
                first, stop = _span(e, k, inner.index)
                is_first = e.binary("icmp eq", inner.index, share)
                kept = e.select(is_first, e.place(ARGS, _ZERO), e.place(ARGS, _ONE))
                matrices = _moved(e, loop.carried[1:], k, first)
                self._multiply(e, [*sizes, e.binary("sub", stop, first)], matrices, kept)

    def _multiply(self, e: Emitter, sizes: list[Value], matrices: list[Value], kept: Value) -> None:
        (a, b, c), one = matrices, e.place(ARGS, _ONE)
        m, n, k = map(e.by_reference, sizes)
        forms = a_form, _ = [e.by_reference(e.argument(at)) for at in (_A_FORM, _B_FORM)]
        pitches = [e.by_reference(e.argument(at)) for at in (_A_PITCH, _B_PITCH, _C_PITCH)]
        if self.with_vector:  # gemv wants the shape of A as it lies.
            is_plain = e.binary("icmp eq", e.argument(_A_FORM), ord("N"))
            shape = [a_form, e.select(is_plain, m, k), e.select(is_plain, k, m)]
        else:
            shape = [*forms, m, n, k]
        routine = e.argument(_ROUTINE, "ptr")
        e.invoke(routine, *shape, one, a, pitches[0], b, pitches[1], kept, c, pitches[2])


def _span(e: Emitter, axis: Value, number: Value) -> tuple[Value, Value]:
    first, stop = (
        e.binary("udiv", e.binary("mul", e.field(axis, _REACH), at), e.field(axis, 1))
        for at in (number, e.binary("add", number, 1))
    )
    return first, e.intrinsic("smin", stop, e.field(axis, 0))


def _moved(e: Emitter, matrices: list[Value], axis: Value, steps: Value) -> list[Value]:
    return [
        e.advance(matrix, "i8", e.binary("mul", steps, e.field(axis, at)))
        for at, matrix in enumerate(matrices, 2)
    ]


def multiply(call: LibraryCall, workers: Workers) -> list[NativeCall] | None:
    """Threads take tiles of the result. Where they share the inner axis, each has a result."""
    calls = _in_tiles(call, *_shared(call.node, workers))
    return None if calls is None else [calls.kernel, *calls.after]


def multiply_in_blocks(call: LibraryCall, span: int, threads: int) -> KernelCalls:
    """A chunk is `span` indices of its axis of rows. It fits BLAS's counts."""
    whole, axis = Tiling.whole(call.node), axis_of_rows(call)
    blocks = -(-whole.extents[axis] // span)
    results, matrices = blocks if axis == call.node.ndim else 1, prod(call.node.shape[1:-2])
    calls = _in_tiles(call, whole.cut(axis, blocks), threads, results, span * matrices)
    assert calls is not None
    return calls


def _in_tiles(
    call: LibraryCall, tiling: Tiling, threads: int, results: int, span: int = 0
) -> KernelCalls | None:
    """Given a `span`, an axis is cut into pieces of that length, and not evenly."""

    def axis(extent: int, spans: int, in_a: int, in_b: int, in_c: int) -> _Axis:
        return _Axis(
            extent, spans, in_a, in_b, in_c, span * spans if span and spans > 1 else extent
        )

    node, (a, b), (c,) = call.node, call.operands, call.results
    *batch_spans, m_spans, n_spans, k_spans = tiling.counts
    if c.shape[-1] > 1 and (c.shape[-2] == 1 or c.strides[-2] != 1):
        a, b, c, m_spans, n_spans = b.transposed, a.transposed, c.transposed, n_spans, m_spans
    (*batch, m, n), k, size = c.shape, a.shape[-1], node.dtype.itemsize
    forms = [*_form(a), *_form(b), _form(c)[1]]
    if n == 1:  # The pitch of a vector is the step between its elements.
        forms[3:] = b.strides[-2], 1
    if max(*tiling.tile[-3:], *forms) > LARGEST_COUNT:
        return None

    in_a, in_b, in_c = ([size * stride for stride in view.strides] for view in (a, b, c))
    axes = [
        axis(m, m_spans, in_a[-2], 0, in_c[-2]),
        axis(n, n_spans, 0, in_b[-1], in_c[-1]),
        axis(k, k_spans, in_a[-1], in_b[-2], 0),
        axis(prod(batch), prod(batch_spans), 0, 0, 0),
        *(axis(batch[at], 1, in_a[at], in_b[at], in_c[at]) for at in reversed(range(len(batch)))),
    ]
    output, real, after, part_bytes = Address(node), component(node.dtype), [], 0
    if results > 1:
        table = Table(Total("sum", real, real), results, node.nbytes // real.itemsize)
        after.append(table.combining(output, threads))
        output, part_bytes = table.start, table.part_stride * real.itemsize
    one = np.frombuffer(np.ones(1, node.dtype).tobytes().ljust(16, b"\0"), INT64).tolist()
    routine = routine_address("gemv" if n == 1 else "gemm", node.dtype)
    fields: list[int | Address] = [routine, Address.of(a), Address.of(b), output, *forms]
    fields += [
        results,
        part_bytes,
        len(batch),
        *one,
        0,
        0,
        *(field for one in axes for field in one),
    ]
    chunks = results * m_spans * n_spans * prod(batch_spans)
    work = _multiply_adds(node) * BLAS_COSTS[node.dtype] + prod(batch) * _MATRIX_COST
    return KernelCalls(
        [], NativeCall(Product(n == 1), fields, work, chunks, min(threads, chunks)), after
    )


def _multiply_adds(node: Node) -> int:
    return node.op.multiply_adds(node) * max(1, _LEAST_WIDTH // min(node.shape[-2:]))


def _shared(node: Node, workers: Workers) -> tuple[Tiling, int, int]:
    """The tiles, the threads that take them, and how many results are added up at the end."""
    tiling, results = Tiling.whole(node), 1
    *batch, rows, columns, inner = tiling.extents
    most = workers.count if workers.own_blas else 1
    threads = max(1, min(most, _multiply_adds(node) // _LEAST_SHARE))
    if inner >= LONG_INNER * max(rows, columns, threads):
        axis, results = -1, threads
    elif batch and batch[0] >= threads:
        axis = 0
    else:
        axis = -3 if rows >= columns else -2
    cores = 1 if workers.own_blas else workers.count
    return tiling.cut(axis, threads).shortened(BLAS_COSTS[node.dtype], cores), threads, results


def _form(view: View) -> tuple[int, int]:
    """Whether BLAS takes it as it is or transposed, and the pitch of its contiguous lines."""
    (rows, columns), (down, across) = view.shape[-2:], view.strides[-2:]
    if lies_by_columns(view.shape, view.strides):
        return ord("N"), across if columns > 1 else rows
    return ord("T"), down if rows > 1 else columns
