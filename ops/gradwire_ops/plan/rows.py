"""Finds the runs of kernels that can take their rows a block at a time.

Softmax, variance and their like pass over each row several times. Kernel by kernel, every pass
reads memory; block by block, only the first does.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

from gradwire_ops.graph.node import Node
from gradwire_ops.interruption import checkpoint
from gradwire_ops.plan.chunks import (
    CHUNK_WORK,
    ENOUGH_CHUNKS,
    MOST_CHUNKS,
    Route,
    most_chunks,
)
from gradwire_ops.plan.kernel import Launch, Loop, Rows, Step

# A block stays in a core's own cache.
_BLOCK_BYTES = 256 * 2**10
# A smaller tensor is in the cache anyway when the next kernel reads it.
_WORTH_BLOCKING = 2**20
_MOST_KERNELS = 16


def in_rows(steps: Sequence[Step]) -> Iterator[Step]:
    """The same steps in the same order, with runs of them joined where that saves reading."""
    run: list[Launch] = []
    for step in steps:
        checkpoint()
        launch = step if isinstance(step, Launch) and not step.overwrites else None
        if launch and run and _can_join(run, launch):
            run.append(launch)
            continue
        yield from _joined(run)
        run = [launch] if launch else []
        if not run:
            yield (
                replace(step, steps=tuple(in_rows(step.steps))) if isinstance(step, Loop) else step
            )
    yield from _joined(run)


def written_by_row(launch: Launch) -> set[Node]:
    """The results of which each row is finished when the loop leaves that row."""
    unfinished = {
        launch.accesses[sink.slot].buffer
        for sink in launch.kernel.sinks
        if Route.of(launch.kernel, sink).has_table or not _keeps_to_row(launch, sink.slot)
    }
    return set(launch.writes) - unfinished


def _joined(run: list[Launch]) -> Sequence[Launch | Rows]:
    passes = Counter(buffer for launch in run for buffer in _walked(launch))
    saves = any(count > 1 and buffer.nbytes >= _WORTH_BLOCKING for buffer, count in passes.items())
    return [Rows(tuple(run), _span(run))] if saves else run


def _can_join(run: list[Launch], launch: Launch) -> bool:
    rows, longer = launch.extents[0], [*run, launch]
    if rows != run[0].extents[0] or run[0].kernel.rank == 1 or len(longer) > _MOST_KERNELS:
        return False
    if rows < ENOUGH_CHUNKS:  # A block cannot split a row, so threads would go idle.
        return False
    writers = {buffer: earlier for earlier in run for buffer in earlier.writes}
    for slot, (buffer, *_) in enumerate(launch.accesses):
        if buffer in writers and not (
            buffer in written_by_row(writers[buffer]) and _keeps_to_row(launch, slot)
        ):
            return False
    span = _span(longer)
    return span > 0 and all(-(-rows // span) <= most_chunks(member, 0) for member in longer)


def _keeps_to_row(launch: Launch, slot: int) -> bool:
    """Whether row i of the loop touches only the i-th of as many equal parts of the buffer."""
    buffer, offset, (down, *strides), by_id = launch.accesses[slot]
    assert buffer is not None
    rows, *extents = launch.extents
    reaches = [stride * (extent - 1) for stride, extent in zip(strides, extents, strict=True)]
    first = offset + sum(reach for reach in reaches if reach < 0)
    last = offset + sum(reach for reach in reaches if reach > 0)
    divides = down * rows * launch.kernel.slots[slot].dtype.itemsize == buffer.nbytes
    return divides and not by_id and first >= 0 and last < down


def _walked(launch: Launch) -> set[Node]:
    """The buffers of which each row of the loop has another part."""
    return {a.buffer for a in launch.accesses if a.buffer is not None and a.strides[0]}


def _span(run: list[Launch]) -> int:
    """0 if a single row is too much for the cache."""
    rows = run[0].extents[0]
    nbytes = sum(buffer.nbytes for buffer in set().union(*map(_walked, run)))
    work = sum(prod(launch.extents) * launch.cost for launch in run)
    # Costly rows get shorter blocks, so that there are enough for every thread.
    enough = max(-(-rows * len(run) * CHUNK_WORK // work), -(-rows // MOST_CHUNKS))
    return min(rows * _BLOCK_BYTES // max(nbytes, 1), enough, rows)
