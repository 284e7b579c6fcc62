"""The fields, all int64, that a generated function is given.

Every function is `i64 run(ptr fields, i64 chunk, i64 thread)`. It does one chunk of a step's work,
and returns 0, or 1 more than the number of the item that it refuses. Threads share the fields.
"""

from typing import NamedTuple

from gradwire_ops.backends.cpu.codegen.emitter import Emitter

# `SIZE` counts a step's fields. The last three belong to the interpreter.
FUNCTION, SIZE, CHUNKS, THREADS, STOP_FLAG, NEXT_CHUNK, NEXT_THREAD, FAILURE = range(8)
HEADER = 8


class AxisFields(NamedTuple):
    """Chunk c covers `span` indices from `c * advance`, short of `extent`."""

    extent: int
    advance: int
    span: int


# A slot has these, and then a stride for each axis. `START` is an address, or the offset of a
# bare position. For a store, `EXTRA` says whether to bypass the cache.
START, EXTRA, CHUNK_STRIDE, STRIDES = range(4)


def axis_at(axis: int) -> int:
    return HEADER + axis * len(AxisFields._fields)


def slot_at(rank: int, slot: int) -> int:
    return axis_at(rank) + slot * (STRIDES + rank)


def leave_if_stopped(e: Emitter) -> None:
    flag = e.impure("i32", 0, f"load volatile i32, {e.argument(STOP_FLAG, 'ptr')}")
    e.leave_if(e.binary("icmp ne", flag, 0))
