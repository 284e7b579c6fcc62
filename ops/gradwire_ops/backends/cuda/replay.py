"""A plan of kernels alone, laid out once, so that a call only fills in addresses and launches."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.cuda.codegen.launch import GridLaunch
from gradwire_ops.backends.cuda.device.gpu import GpuArray, Session
from gradwire_ops.backends.cuda.device.pool import block_size
from gradwire_ops.plan.arena import Tenancy, arrange
from gradwire_ops.plan.kernel import Plan
from gradwire_ops.tensor.dtypes import INT64, UINT8

# Every constant is a scalar, and gets this much room.
_CELL = 16


class Replay:
    """Each word is an offset in a region: none, the constants, the arena, an input or an output.

    It holds all its `device_bytes` from start to end.
    """

    def __init__(self, plan: Plan, launches: Sequence[GridLaunch]) -> None:
        self._outputs = plan.outputs
        self._made = list(dict.fromkeys(view.buffer for view in plan.outputs))
        cells = (value.tobytes().ljust(_CELL, b"\0") for value in plan.constants.values())
        self._constants = np.frombuffer(b"".join(cells), UINT8)
        places: dict[Hashable, tuple[int, int]] = {
            **{node: (1, at * _CELL) for at, node in enumerate(plan.constants)},
            **{node: (at, 0) for at, node in enumerate([*plan.inputs, *self._made], 3)},
        }
        passes = [(one, launch) for launch in launches for one in (launch, launch.finish) if one]
        tenancies: dict[Hashable, Tenancy] = {}
        for at, (one, launch) in enumerate(passes):
            for buffer in (x for _, x in _starts(one, launch) if x not in places):
                nbytes = launch.scratch if buffer is launch else buffer.nbytes
                so_far = tenancies.get(buffer, Tenancy(nbytes, at, at))
                tenancies[buffer] = so_far._replace(last=at)
        offsets, self._arena_bytes = arrange(tenancies, ())
        places.update((buffer, (2, offset)) for buffer, (_, offset) in offsets.items())
        sizes = [self._constants.size, self._arena_bytes]
        sizes += (node.nbytes for node in (*plan.inputs, *self._made))
        self.device_bytes = sum(block_size(size) for size in sizes if size)

        edges = list(accumulate((len(one.words) for one, _ in passes), initial=0))
        self._words = np.array([word for one, _ in passes for word in one.words], INT64)
        self._regions = np.zeros(len(self._words), np.intp)
        for first, pair in zip(edges, passes, strict=False):
            for position, buffer in _starts(*pair):
                self._regions[first + position], offset = places[buffer]
                self._words[first + position] += offset
        self._launches = [
            (one.source, one.blocks, slice(*span))
            for (one, _), span in zip(passes, pairwise(edges), strict=True)
        ]

    def run(
        self,
        session: Session,
        inputs: Sequence[Any],
        context: RunContext,
        resident: Collection[int],
    ) -> list[Any]:
        session.count(x.memory for x in inputs if type(x) is GpuArray)
        made = [session.allocate(node.nbytes) for node in self._made]
        regions = [
            self._constants.size and session.upload(self._constants),
            self._arena_bytes and session.allocate(self._arena_bytes),
            *[x.memory if type(x) is GpuArray else session.upload(x) for x in inputs],
            *made,
        ]
        words = np.array([0, *[x.address if x else 0 for x in regions]]).take(self._regions)
        words += self._words
        for source, blocks, span in self._launches:
            session.launch(source, blocks, words[span])
        found = {}
        for at, view in enumerate(self._outputs):
            memory, dtype = made[self._made.index(view.buffer)], view.buffer.dtype
            if (key := (view, at in resident)) not in found:
                found[key] = (
                    GpuArray(session.gpu, memory, dtype, view.shape)
                    if at in resident
                    else session.download(context.empty(view.shape, dtype), memory.address)
                )
        return [found[view, at in resident] for at, view in enumerate(self._outputs)]


def _starts(one: GridLaunch, owner: GridLaunch) -> Iterator[tuple[int, Any]]:
    """The words of a pass that are addresses. Its launch stands for the scratch that it uses."""
    return ((position, buffer or owner) for position, buffer in one.starts)
