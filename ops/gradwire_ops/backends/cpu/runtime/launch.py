"""Cuts a kernel's loop into chunks, and runs it.

Chunks follow from the shapes alone, and each has its own part of a reduction's table, so the
bits of a result do not depend on how many threads took part or in what order.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.cpu.codegen.accumulators import Accumulator, Route
from gradwire_ops.backends.cpu.codegen.arguments import STOP_FLAG, AxisFields, SlotFields, slot_at
from gradwire_ops.backends.cpu.codegen.jit import Compiled
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.graph.node import Node
from gradwire_ops.interruption import checkpoint
from gradwire_ops.plan.kernel import Access, Kernel, Launch
from gradwire_ops.plan.strided import row_major
from gradwire_ops.tensor.dense import Array, Shape

# In additions: enough for a chunk to outweigh waking a thread for it.
CHUNK_WORK = 2**20
MOST_CHUNKS = 4096
# The tables of all chunks together are at most this fraction of the loop.
_TABLE_SHARE = 8
ENOUGH_CHUNKS = 64
_WHOLE_VECTORS = 64
_WIDEST_VECTOR = 16
_BEYOND_CACHE = 8 * 2**20
_COMBINERS = {"sum": np.add, "max": np.maximum, "min": np.minimum}


@dataclass(frozen=True)
class _Table:
    """`shape` is [chunks or 1, rows + 1 or 1, the loop's extents with the reduced axes as 1s]."""

    sink: Accumulator
    output: Access
    shape: Shape

    def finish(self, table: Array, output: Array) -> None:
        size = self.sink.result_dtype.itemsize
        strides = [size * stride for stride in (self.output.extra, *self.output.strides)]
        parts = table[:, self.sink.route is Route.SCATTER :]
        target: Array = np.ndarray(
            parts.shape[1:],
            self.sink.result_dtype,
            output.reshape(-1).view(np.uint8).data,
            size * self.output.offset,
            strides,
        )
        combine = _COMBINERS[self.sink.combine or "sum"]
        if len(parts) > 2:
            parts[0] = combine.reduce(parts, dtype=parts.dtype)
        elif len(parts) == 2:
            combine(parts[0], parts[1], out=parts[0])
        np.copyto(target, parts[0], casting="unsafe")


class ChunkedLaunch:
    """The last three arguments are for a sweep: the axis to cut and a chunk's span, the buffers
    whose addresses the sweep supplies, and those that it reads while they are still cached.
    """

    def __init__(
        self,
        launch: Launch,
        cut: tuple[int, int] | None = None,
        supplied: Collection[Node] = (),
        reread: Collection[Node] = (),
    ) -> None:
        checkpoint()
        self.kernel = kernel = launch.kernel
        self.writes = [buffer for buffer in launch.writes if buffer not in supplied]
        sinks = [Accumulator(kernel, sink) for sink in kernel.sinks]
        split, span = cut or _choose_split(launch)
        self._chunks = -(-launch.extents[split] // span)
        self._tables = {
            sink.sink.slot: _Table(
                sink,
                launch.accesses[sink.sink.slot],
                (self._chunks if split in sink.sink.axes else 1, *_table_shape(launch, sink)),
            )
            for sink in sinks
            if sink.route.has_table
        }
        self.scratch = sum(
            (prod(table.shape) + prod(table.shape[1:]) * (table.shape[0] > 2))
            * table.sink.dtype.itemsize
            for table in self._tables.values()
        )
        fields = [0, self._chunks, 0]
        for axis, extent in enumerate(launch.extents):
            fields += (
                AxisFields(extent, span, span) if axis == split else AxisFields(extent, 0, extent)
            )
        for slot, access in enumerate(launch.accesses):
            fields += self._slot_fields(slot, access)
        self.arguments = np.array(fields, np.int64)
        whole_vectors = split < kernel.rank - 1 or span % _WIDEST_VECTOR == 0
        for sink in sinks:
            slot = sink.sink.slot
            leaves = launch.accesses[slot].buffer not in reread and _outgrows_cache(launch, slot)
            if sink.route is Route.STORE and whole_vectors and leaves:
                self.arguments[slot_at(kernel.rank, slot) + 1] = 1
        self._buffers = [
            (slot_at(kernel.rank, slot), access.buffer)
            for slot, access in enumerate(launch.accesses)
            if access.buffer is not None
            and access.buffer not in supplied
            and slot not in self._tables
        ]

    def run(
        self,
        compiled: Callable[[Kernel], Compiled],
        buffers: dict[Node, Any],
        context: RunContext,
        workers: Workers,
    ) -> None:
        kernel = compiled(self.kernel)
        arguments, tables = self.bind(buffers, context)
        address = arguments.ctypes.data
        workers.share(lambda: kernel.call(address), self._chunks)
        self.finish(tables, buffers)

    def bind(self, buffers: dict[Node, Any], context: RunContext) -> tuple[Array, dict[int, Array]]:
        """Adds the results to `buffers`, and returns the arguments and each slot's table."""
        for node in self.writes:
            buffers[node] = context.empty(node.shape, node.dtype)
        arguments = self.arguments.copy()
        arguments[STOP_FLAG] = context.stop.address
        for position, node in self._buffers:
            arguments[position] += buffers[node].ctypes.data
        tables = {}
        for slot, table in self._tables.items():
            tables[slot] = context.empty(table.shape, table.sink.dtype)
            tables[slot][...] = table.sink.neutral
            arguments[slot_at(self.kernel.rank, slot)] += tables[slot].ctypes.data
        return arguments, tables

    def finish(self, tables: dict[int, Array], buffers: dict[Node, Any]) -> None:
        for slot, table in self._tables.items():
            assert table.output.buffer is not None
            table.finish(tables[slot], buffers[table.output.buffer])

    def _slot_fields(self, slot: int, access: Access) -> list[int]:
        table = self._tables.get(slot)
        if table is None:
            size = 1 if access.buffer is None else self.kernel.slots[slot].dtype.itemsize
            return [*SlotFields(access.offset * size, access.extra, 0), *access.strides]
        steps = zip(table.shape, row_major(table.shape), strict=True)
        chunk, row, *strides = (0 if extent == 1 else stride for extent, stride in steps)
        return [*SlotFields(row * table.sink.dtype.itemsize, row, chunk), *strides]


def _outgrows_cache(launch: Launch, slot: int) -> bool:
    """Whether a result is too large to stay cached until it is read, and its rows are aligned."""
    buffer, _, strides, _ = launch.accesses[slot]
    aligned = all(stride % _WIDEST_VECTOR == 0 for stride in strides[:-1])
    return aligned and buffer is not None and buffer.nbytes >= _BEYOND_CACHE


def _table_shape(launch: Launch, sink: Accumulator) -> Shape:
    output = launch.accesses[sink.sink.slot].buffer
    assert output is not None
    rows = output.shape[0] + 1 if sink.route is Route.SCATTER else 1
    return (rows, *(1 if axis in sink.sink.axes else n for axis, n in enumerate(launch.extents)))


def most_chunks(launch: Launch, axis: int) -> int:
    """Cutting an axis that is reduced takes a table for each chunk, which limits their number."""
    count = launch.extents[axis]
    for sink in (Accumulator(launch.kernel, s) for s in launch.kernel.sinks if axis in s.axes):
        if sink.route is Route.ROW_TO_OUTPUT:
            return 0
        tables = prod(launch.extents) // (_TABLE_SHARE * prod(_table_shape(launch, sink)))
        most = MOST_CHUNKS if sink.route is Route.ROW_TO_TABLE else ENOUGH_CHUNKS
        count = min(count, tables, most)
    return max(count, 1)


def _choose_split(launch: Launch) -> tuple[int, int]:
    """The axis to cut, which is the outermost that gives enough chunks, and a chunk's span."""
    iterations, inner = prod(launch.extents), launch.kernel.rank - 1
    wanted = max(1, min(iterations * launch.cost // CHUNK_WORK, MOST_CHUNKS))

    def chunks_along(axis: int) -> int:
        # Short runs along the inner axis would waste most of each cache line and page.
        runs = max(1, launch.extents[axis] // (1024 if axis == inner else 1))
        return min(wanted, runs, most_chunks(launch, axis))

    axis = max(range(inner + 1), key=lambda axis: min(chunks_along(axis), ENOUGH_CHUNKS))
    span = -(-launch.extents[axis] // chunks_along(axis))
    return axis, -(-span // _WHOLE_VECTORS) * _WHOLE_VECTORS if axis == inner else span
