"""A generated routine that finds which keys occur, several times faster than NumPy's indexing."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gradwire_ops.backends.cpu.emitter import Emitter, constant
from gradwire_ops.backends.cpu.jit import Compiled, Target
from gradwire_ops.backends.cpu.memory import load, memory_type, store
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import INT64, DType

_SEEN, _KEYS, _COUNT = range(3)


class Marking(NamedTuple):
    key_dtype: DType

    def render(self, target: Target) -> str:
        e, element = Emitter(target), memory_type(self.key_dtype)
        seen, keys = e.argument(_SEEN, "ptr"), e.argument(_KEYS, "ptr")
        with e.loop(constant(0, "i64"), e.argument(_COUNT), 1) as loop:
            key = load(e, e.advance(keys, element, loop.index), element, 0, None)
            store(e, e.advance(seen, "i8", key), constant(1, "i8"))
        return e.module()


def mark(compiled: Callable[[Marking], Compiled], seen: Array, keys: Array) -> None:
    """`keys` come from a validated pattern. One thread: two would fight over the same bytes."""
    routine, keys = compiled(Marking(keys.dtype)), np.ascontiguousarray(keys)
    arguments = np.array([seen.ctypes.data, keys.ctypes.data, len(keys)], INT64)
    routine.call(arguments.ctypes.data)
