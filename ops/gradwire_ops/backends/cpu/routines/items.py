"""For routines whose work is a number of independent items, which threads take in chunks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from gradwire_ops.backends.cpu.codegen.arguments import HEADER
from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.memory import whole_or_masked
from gradwire_ops.backends.cpu.codegen.values import CHUNK, Value
from gradwire_ops.backends.cpu.runtime.calls import Address, NativeCall, Source
from gradwire_ops.plan.chunks import CHUNK_WORK, threads_for

# A routine's own fields start at `FIRST_FIELD`.
ITEMS, _SPAN, FIRST_FIELD = range(HEADER, HEADER + 3)
# Chunks of small items then start at whole vectors and cache lines.
_ROUND = 64


@contextmanager
def each_item(e: Emitter) -> Iterator[Value]:
    with e.loop(*_bounds(e), 1) as loop:
        yield loop.index


def for_vectors(e: Emitter, write: Callable[[Value, Value | None], None]) -> None:
    """`write` is given the first item of a vector, and a mask if some of its items do not exist."""
    first, stop = _bounds(e)
    with e.loop(first, stop, e.lanes) as loop:
        whole_or_masked(e, e.binary("sub", stop, loop.index), partial(write, loop.index))


def over_items(
    source: Source, items: int, cost: int, fields: Sequence[int | Address], threads: int
) -> NativeCall:
    """`cost` is that of one item, in additions."""
    span = -(-CHUNK_WORK // cost)
    span -= span % _ROUND if span > _ROUND else 0
    chunks, work = -(-items // span), items * cost
    return NativeCall(
        source, [items, span, *fields], work, chunks, threads_for(work, chunks, threads)
    )


def _bounds(e: Emitter) -> tuple[Value, Value]:
    first = e.binary("mul", CHUNK, e.argument(_SPAN))
    return first, e.intrinsic("smin", e.binary("add", first, e.argument(_SPAN)), e.argument(ITEMS))
