"""For routines whose work is a number of independent items, which threads take in chunks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from gradwire_ops.backends.context import StopFlag
from gradwire_ops.backends.cpu.codegen.arguments import HEADER, each_chunk
from gradwire_ops.backends.cpu.codegen.emitter import Emitter, Value
from gradwire_ops.backends.cpu.codegen.jit import Compiled
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.tensor.dtypes import INT64

# A routine's own arguments start at `FIRST_FIELD`.
_ITEMS, _SPAN, FIRST_FIELD = range(HEADER, HEADER + 3)


@contextmanager
def each_item(e: Emitter) -> Iterator[Value]:
    items, span = e.argument(_ITEMS), e.argument(_SPAN)
    with each_chunk(e) as chunk:
        first = e.binary("mul", chunk, span)
        with e.loop(first, e.intrinsic("smin", e.binary("add", first, span), items), 1) as loop:
            yield loop.index


def run_items(
    routine: Compiled,
    items: int,
    span: int,
    fields: Sequence[int],
    stop: StopFlag,
    workers: Workers,
) -> None:
    """`span` items make a chunk."""
    chunks = -(-items // span)
    arguments = np.array([0, chunks, stop.address, items, span, *fields], INT64)
    workers.share(lambda: routine.call(arguments.ctypes.data), chunks)
