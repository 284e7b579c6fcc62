"""A generated routine that finds which keys occur, several times faster than NumPy's indexing."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.memory import load, memory_type, store
from gradwire_ops.backends.cpu.codegen.values import constant, integer
from gradwire_ops.backends.cpu.runtime.linker import Compiler
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import INT64, DType

_SEEN, _KEYS, _COUNT = range(3)
# A part must outweigh waking a thread for it, and clearing and merging its table.
_LEAST_KEYS = 2**17
_KEYS_PER_CELL = 2


class KeyFinder(NamedTuple):
    key_dtype: DType

    def write(self, e: Emitter) -> None:
        element = memory_type(self.key_dtype)
        seen, keys = e.argument(_SEEN, "ptr"), e.argument(_KEYS, "ptr")
        with e.loop(integer(0), e.argument(_COUNT), 1) as loop:
            key = load(e, e.advance(keys, element, loop.index), element, 0, None)
            store(e, e.advance(seen, "i8", key), constant(1, "i8"))


def mark(compiler: Compiler, workers: Workers, seen: Array, keys: Array) -> None:
    """`keys` come from a validated pattern.

    Each thread marks a table of its own, or they would fight over the same cache lines.
    """
    (routine,) = compiler.compiled([KeyFinder(keys.dtype)])
    parts = max(1, min(workers.count, len(keys) // max(_LEAST_KEYS, _KEYS_PER_CELL * len(seen))))
    tables = [seen, *(np.zeros_like(seen) for _ in range(parts - 1))]

    def mark_part(table: Array, part: Array) -> None:
        arguments = np.array([table.ctypes.data, part.ctypes.data, len(part)], INT64)
        routine.call(arguments.ctypes.data, 0, 0)

    pairs = zip(tables, np.array_split(np.ascontiguousarray(keys), parts), strict=True)
    workers.each(partial(mark_part, *pair) for pair in pairs)
    for table in tables[1:]:
        seen |= table
