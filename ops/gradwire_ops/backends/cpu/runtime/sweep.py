"""Runs several kernels on one block of rows, and then on the next.

The kernels are the usual ones. A generated driver claims a block, and calls each with arguments
that leave it that one chunk. What only they read lives in a block-sized buffer for each thread.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from gradwire_ops.backends.context import ALIGNMENT, RunContext
from gradwire_ops.backends.cpu.codegen.arguments import (
    CHUNKS,
    HEADER,
    NEXT_CHUNK,
    each_chunk,
    slot_at,
)
from gradwire_ops.backends.cpu.codegen.emitter import Emitter, Value, constant
from gradwire_ops.backends.cpu.codegen.jit import Compiled, CpuTarget
from gradwire_ops.backends.cpu.codegen.memory import load, store
from gradwire_ops.backends.cpu.runtime.blocking import Blocked, written_by_row
from gradwire_ops.backends.cpu.runtime.launch import ChunkedLaunch
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.graph.node import Node
from gradwire_ops.plan.kernel import Kernel
from gradwire_ops.tensor.dtypes import INT64

# After these come a function's address and its first field, for each kernel.
_NEXT_THREAD, _FIELDS, _STEPS, _THREADS, _KERNELS, _CALLS = range(HEADER, HEADER + 6)


class SweepLoop(NamedTuple):
    """A thread has two rows of fields. For block b the second is `first + b * steps`."""

    def render(self, target: CpuTarget) -> str:
        e, zero, args = Emitter(target), constant(0, "i64"), Value("ptr", 0, "%args")

        def field(row: Value, index: Value, element: str = "i64") -> Value:
            return load(e, e.advance(row, "i64", index), element, 0, None)

        count, steps, kernels = e.argument(_FIELDS), e.argument(_STEPS, "ptr"), e.argument(_KERNELS)
        counter = e.advance(args, "i64", constant(_NEXT_THREAD, "i64"))
        thread = e.impure("i64", 0, f"atomicrmw add {counter}, i64 1 monotonic")
        start = e.binary("mul", e.binary("mul", thread, 2), count)
        first = e.advance(e.argument(_THREADS, "ptr"), "i64", start)
        current = e.advance(first, "i64", count)
        with each_chunk(e) as block:
            with e.loop(zero, count, 1) as loop:
                moved = e.binary("mul", block, field(steps, loop.index))
                value = e.binary("add", field(first, loop.index), moved)
                store(e, e.advance(current, "i64", loop.index), value)
            with e.loop(zero, kernels, 1) as loop:
                call = e.binary("add", e.binary("mul", loop.index, 2), _CALLS)
                fields = e.advance(current, "i64", field(args, e.binary("add", call, 1)))
                e.effect(f"call void {field(args, call, 'ptr').name}({fields})")
        return e.module()


class Sweep:
    """`needed` holds the buffers that outlive it. It `writes` only those, and reductions."""

    def __init__(self, blocked: Blocked, needed: Collection[Node], threads: int) -> None:
        launches, span = blocked
        rows = launches[0].extents[0]
        self._blocks = -(-rows // span)
        self._threads = min(threads, self._blocks)
        by_row = set().union(*map(written_by_row, launches))
        places, self._local_bytes = {}, 0
        for buffer in blocked.writes:
            if buffer in by_row and buffer not in needed:
                places[buffer] = self._local_bytes
                self._local_bytes += -(-buffer.nbytes // rows * span // ALIGNMENT) * ALIGNMENT
        self.writes = [buffer for buffer in blocked.writes if buffer not in places]
        reread = {buffer for launch in launches for buffer in launch.reads}
        self._parts = [ChunkedLaunch(one, (0, span), places, reread) for one in launches]
        self._starts = np.cumsum([0, *(len(part.arguments) for part in self._parts)]).tolist()

        self._offsets, self._steps, self._is_local = np.zeros((3, self._starts[-1]), INT64)
        for launch, start in zip(launches, self._starts, strict=False):
            self._steps[[start + NEXT_CHUNK, start + CHUNKS]] = 1
            self._offsets[start + CHUNKS] = 1 - self._blocks
            for slot, (local, *_) in enumerate(launch.accesses):
                if local in places:
                    at = start + slot_at(launch.kernel.rank, slot)
                    # Back by as much as the kernel goes forward to reach its chunk.
                    self._steps[at] = -(local.nbytes // rows) * span
                    self._offsets[at], self._is_local[at] = places[local], 1
        per_thread = self._local_bytes + 2 * self._steps.nbytes
        self.scratch = sum(part.scratch for part in self._parts) + self._threads * per_thread

    def run(
        self,
        compiled: Callable[[Kernel | SweepLoop], Compiled],
        buffers: dict[Node, Any],
        context: RunContext,
        workers: Workers,
    ) -> None:
        driver, kernels = compiled(SweepLoop()), []
        for part in self._parts:
            context.stop.check()
            kernels.append(compiled(part.kernel))
        bound = [part.bind(buffers, context) for part in self._parts]
        local = context.allocate(self._threads * self._local_bytes)
        homes = local.ctypes.data + self._local_bytes * np.arange(self._threads)
        fields = np.empty((self._threads, 2, len(self._steps)), INT64)
        fields[:, 0] = np.concatenate([arguments for arguments, _ in bound]) + self._offsets
        fields[:, 0] += homes[:, None] * self._is_local

        header = [0, self._blocks, context.stop.address, 0, len(self._steps)]
        header += [self._steps.ctypes.data, fields.ctypes.data, len(kernels)]
        for kernel, start in zip(kernels, self._starts, strict=False):
            header += [kernel.address, start]
        arguments = np.array(header, INT64)
        address = arguments.ctypes.data
        workers.share(lambda: driver.call(address), self._threads)
        for part, (_, tables) in zip(self._parts, bound, strict=True):
            part.finish(tables, buffers)
