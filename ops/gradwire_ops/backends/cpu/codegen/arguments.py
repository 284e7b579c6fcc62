"""The block of int64 that a generated function is given. Threads share it, to share the work."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gradwire_ops.backends.cpu.codegen.emitter import Emitter, Value, constant

NEXT_CHUNK, CHUNKS, STOP_FLAG = range(3)
HEADER = 3


class AxisFields(NamedTuple):
    """Chunk c covers `span` indices from `c * advance`, short of `extent`."""

    extent: int
    advance: int
    span: int


class SlotFields(NamedTuple):
    """Then a stride for each axis. `start` is an address, or the offset of a bare position.

    For a store, `extra` says whether to bypass the cache.
    """

    start: int
    extra: int
    chunk_stride: int


def axis_at(axis: int) -> int:
    return HEADER + axis * len(AxisFields._fields)


def slot_at(rank: int, slot: int) -> int:
    return axis_at(rank) + slot * (len(SlotFields._fields) + rank)


@contextmanager
def each_chunk(e: Emitter) -> Iterator[Value]:
    """Claims chunks until there are none left, or the stop flag is raised."""
    count = e.argument(CHUNKS)
    e.argument(STOP_FLAG, "ptr")
    with e.loop(constant(0, "i64"), count, 1):
        chunk = e.impure("i64", 0, "atomicrmw add ptr %args, i64 1 monotonic")
        e.leave_if(e.binary("icmp sge", chunk, count))
        leave_if_stopped(e)
        yield chunk
        if e.target.bypasses_cache:
            # Stores that bypass the cache are weakly ordered.
            e.effect("fence seq_cst")


def leave_if_stopped(e: Emitter) -> None:
    flag = e.impure("i32", 0, f"load volatile i32, {e.argument(STOP_FLAG, 'ptr')}")
    e.leave_if(e.binary("icmp ne", flag, 0))
