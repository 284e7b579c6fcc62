"""For routines whose work is a number of independent items, which threads take in chunks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gradwire_ops.backends.cpu.codegen.arguments import HEADER
from gradwire_ops.backends.cpu.codegen.emitter import CHUNK, Emitter, Value
from gradwire_ops.backends.cpu.codegen.memory import first_lanes
from gradwire_ops.backends.cpu.runtime.calls import Address, NativeCall, Source
from gradwire_ops.plan.chunks import CHUNK_WORK

# A routine's own fields start at `FIRST_FIELD`.
ITEMS, _SPAN, FIRST_FIELD = range(HEADER, HEADER + 3)
# Chunks of small items then start at whole vectors and cache lines.
_ROUND = 64


@contextmanager
def each_item(e: Emitter) -> Iterator[Value]:
    with e.loop(*_bounds(e), 1) as loop:
        yield loop.index


@contextmanager
def each_vector(e: Emitter) -> Iterator[tuple[Value, Value]]:
    """The first item of each, and the mask of those that exist."""
    first, stop = _bounds(e)
    with e.loop(first, stop, e.lanes) as loop:
        yield loop.index, first_lanes(e, e.binary("sub", stop, loop.index))


def over_items(
    source: Source, items: int, cost: int, fields: Sequence[int | Address], threads: int
) -> NativeCall:
    """`cost` is that of one item, in additions."""
    span = -(-CHUNK_WORK // cost)
    span -= span % _ROUND if span > _ROUND else 0
    chunks = -(-items // span)
    return NativeCall(source, [items, span, *fields], items * cost, chunks, min(threads, chunks))


def _bounds(e: Emitter) -> tuple[Value, Value]:
    first = e.binary("mul", CHUNK, e.argument(_SPAN))
    return first, e.intrinsic("smin", e.binary("add", first, e.argument(_SPAN)), e.argument(ITEMS))
