"""Cuts a kernel's loop into the chunks that a processor's threads take.

Chunks follow from the shapes alone, and each has its own part of a reduction's table, so the
bits of a result do not depend on how many threads took part or in what order.
"""

from enum import Enum, auto
from math import prod
from typing import NamedTuple

from gradwire_ops.plan.costs import work_of
from gradwire_ops.plan.kernel import Kernel, Launch, Sink

# In additions: enough to outweigh claiming a chunk, and waking a thread.
CHUNK_WORK, _THREAD_WORK = 2**20, 2**22
MOST_CHUNKS = 4096
ENOUGH_CHUNKS = 64
# The tables of all chunks together are at most this fraction of the loop.
_TABLE_SHARE = 8
_WHOLE_VECTORS = 64
# A scatter that is cut by columns has multiples of so many in a chunk: whole cache lines.
_STRIP, _MOST_STRIPS = 32, 8


class Route(Enum):
    """All but the first two go through a table, which is combined and converted afterwards."""

    STORE = auto()
    ROW_TO_OUTPUT = auto()  # Only the inner axis is reduced: each row gives a finished value.
    ROW_TO_TABLE = auto()  # The inner axis is, and others are too or rows may be cut.
    VECTOR_TO_TABLE = auto()  # Only outer axes are.
    SCATTER = auto()

    @classmethod
    def of(cls, kernel: Kernel, sink: Sink) -> "Route":
        inner = kernel.rank - 1
        if sink.combine is None:
            return cls.STORE
        if sink.row is not None:
            return cls.SCATTER
        if inner not in sink.axes:
            return cls.VECTOR_TO_TABLE
        by_row = inner and sink.axes == (inner,) and not kernel.few_rows
        return cls.ROW_TO_OUTPUT if by_row else cls.ROW_TO_TABLE

    @property
    def in_registers(self) -> bool:
        return self in (Route.ROW_TO_OUTPUT, Route.ROW_TO_TABLE)

    @property
    def has_table(self) -> bool:
        return self not in (Route.STORE, Route.ROW_TO_OUTPUT)


class Cut(NamedTuple):
    """A chunk is `span` indices of the loop's `axis`."""

    axis: int
    span: int


def threads_for(work: int, chunks: int, most: int) -> int:
    return max(1, min(most, chunks, work // _THREAD_WORK))


def most_chunks(launch: Launch, axis: int) -> int:
    """Cutting an axis that is reduced takes a table for each chunk, which limits their number."""
    count = launch.extents[axis]
    for sink in (sink for sink in launch.kernel.sinks if axis in sink.axes):
        route, result = Route.of(launch.kernel, sink), launch.accesses[sink.slot].buffer
        if route is Route.ROW_TO_OUTPUT:
            return 0
        assert result is not None
        tables = prod(launch.extents) // (_TABLE_SHARE * result.size)
        count = min(count, tables, MOST_CHUNKS if route is Route.ROW_TO_TABLE else ENOUGH_CHUNKS)
    return max(count, 1)


def choose_cut(launch: Launch) -> Cut:
    """Along the outermost axis that gives enough chunks."""
    inner, wanted = launch.kernel.rank - 1, max(1, min(work_of(launch) // CHUNK_WORK, MOST_CHUNKS))

    def chunks_along(axis: int) -> int:
        # Short runs along the inner axis would waste most of each cache line and page.
        runs = max(1, launch.extents[axis] // (1024 if axis == inner else 1))
        return min(wanted, runs, most_chunks(launch, axis))

    axis = max(range(inner + 1), key=lambda axis: min(chunks_along(axis), ENOUGH_CHUNKS))
    scatters = any(sink.row is not None and sink.combine for sink in launch.kernel.sinks)
    if scatters and chunks_along(axis) == 1 and inner and most_chunks(launch, inner) > 1:
        # The table is too large to have several, but threads can share its columns.
        strips = -(-launch.extents[inner] // (_STRIP * min(wanted, _MOST_STRIPS)))
        return Cut(inner, strips * _STRIP)
    span = -(-launch.extents[axis] // chunks_along(axis))
    return Cut(axis, -(-span // _WHOLE_VECTORS) * _WHOLE_VECTORS if axis == inner else span)
