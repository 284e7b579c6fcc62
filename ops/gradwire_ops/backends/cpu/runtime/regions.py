"""Where a run's buffers lie: each is at an offset, planned ahead, in one of a list of arrays."""

from collections.abc import Collection, Hashable, Sequence
from itertools import starmap
from math import prod
from threading import local
from typing import Any

import numpy as np

from gradwire_ops.backends.context import RunContext, allocate_fresh
from gradwire_ops.backends.cpu.runtime.calls import Buffer
from gradwire_ops.backends.cpu.runtime.tape import STOP
from gradwire_ops.graph.node import Node
from gradwire_ops.plan.arena import Tenancy, arrange
from gradwire_ops.plan.kernel import Plan
from gradwire_ops.plan.strided import View
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import OPAQUE

# A smaller output comes straight from NumPy, and so is not aligned enough to hold other buffers.
_LARGE_OUTPUT = 2**16
# An arena up to this size is its thread's own, which takes no time to get and is often cached.
_SMALL_ARENA = 2**19


class _ThisThread(local):
    def __init__(self) -> None:
        self.arena = allocate_fresh(_SMALL_ARENA)


_THIS_THREAD = _ThisThread()


class Regions:
    """They are the large outputs, the arena, small outputs, the stop flag, inputs and constants.

    After those come the `late` results, which NumPy makes as the plan runs. `uses` holds the
    buffers that each step touches. `nbytes` is what `allocate` takes.
    """

    def __init__(
        self, plan: Plan, uses: Sequence[Collection[Buffer]], late: Sequence[Node]
    ) -> None:
        given: list[Buffer] = [STOP, *plan.inputs, *plan.constants, *late]
        lives = _lives(uses)
        for buffer in given:
            lives.pop(buffer, None)
        # An output is made in its own shape, where that is the whole of its buffer.
        shapes = {
            view.buffer: view.shape if prod(view.shape) == view.buffer.size else view.buffer.shape
            for view in plan.outputs
            if view.buffer in lives
        }
        outputs = {node: lives.pop(node) for node in shapes}
        large = [node for node in outputs if node.nbytes >= _LARGE_OUTPUT]
        small = [node for node in outputs if node.nbytes < _LARGE_OUTPUT]
        places, self._arena_bytes = arrange(lives, [outputs[node] for node in large])
        regions = enumerate([*large, None, *small, *given])
        self.places: dict[Any, tuple[int, int]] = places | {one: (at, 0) for at, one in regions}
        self.nbytes = self._arena_bytes + sum(node.nbytes for node in outputs)
        self._large, self._small = ([(shapes[n], n.dtype) for n in some] for some in (large, small))
        self._rest = [*plan.constants.values(), *(None for _ in late)]
        self._outputs = [
            (view, self.places[view.buffer][0] if shapes.get(view.buffer) == view.shape else None)
            for view in plan.outputs
        ]

    def allocate(self, inputs: Sequence[Any], context: RunContext) -> list[Any]:
        nbytes = self._arena_bytes
        return [
            *starmap(context.empty, self._large),
            _THIS_THREAD.arena if nbytes <= _SMALL_ARENA else context.allocate(nbytes),
            *starmap(np.empty, self._small),
            context.stop.cell,
            *inputs,
            *self._rest,
        ]

    def outputs(self, regions: Sequence[Any]) -> list[Any]:
        return [
            self.array(view, regions) if at is None else regions[at] for view, at in self._outputs
        ]

    def bytes_of(self, buffer: Buffer, regions: Sequence[Any]) -> Array:
        region, offset = self.places[buffer]
        block: Array = regions[region].reshape(-1).view(np.uint8)
        return block[offset : offset + buffer.nbytes]

    def array(self, view: View, regions: Sequence[Any]) -> Any:
        """Or the pattern that it stands for."""
        if view.buffer.dtype == OPAQUE:
            return regions[self.places[view.buffer][0]]
        rest = self.bytes_of(view.buffer, regions).view(view.buffer.dtype)[view.offset :]
        if view.is_contiguous:
            return rest[: prod(view.shape)].reshape(view.shape)
        strides = [stride * rest.itemsize for stride in view.strides]
        return np.lib.stride_tricks.as_strided(rest, view.shape, strides, writeable=False)


def _lives(uses: Sequence[Collection[Buffer]]) -> dict[Hashable, Tenancy]:
    lives: dict[Hashable, Tenancy] = {}
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            first = lives[buffer].first if buffer in lives else step
            lives[buffer] = Tenancy(buffer.nbytes, first, step)
    return lives
