"""Runs a plan on a GPU."""

from collections.abc import Callable, Collection, Sequence
from math import prod
from traceback import clear_frames
from typing import Any

import numpy as np

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.cuda.device.buffers import Buffers
from gradwire_ops.backends.cuda.device.gpu import Gpu
from gradwire_ops.backends.cuda.device.pool import GpuBudgetError
from gradwire_ops.backends.cuda.replay import Replay
from gradwire_ops.backends.cuda.steps import Sequenced
from gradwire_ops.graph.node import Node
from gradwire_ops.plan.kernel import LibraryCall, Plan

_REPLAYED_SHARE = 16


class GpuEngine:
    def __init__(self, gpu: Gpu, plan: Callable[[Sequence[Node]], Plan]) -> None:
        self._gpu, self._plan = gpu, plan

    def load(self, roots: Sequence[Node]) -> "GpuExecutable":
        executable = GpuExecutable(self._gpu, self._plan(roots))
        if executable.device_bytes > self._gpu.pool.limit:
            raise GpuBudgetError.of(self._gpu.name, executable.device_bytes, self._gpu.pool.limit)
        return executable


class GpuExecutable:
    """`device_bytes` is the least that it needs on the GPU: a sort, say, takes more."""

    def __init__(self, gpu: Gpu, plan: Plan) -> None:
        self.plan, self.inputs, self.is_brief = plan, plan.inputs, False
        self.aligned_inputs: set[Node] = set()
        self.nodes = plan.nodes
        self._gpu, self._constants, self._outputs = gpu, plan.constants, plan.outputs
        self._steps = Sequenced(plan.steps, {view.buffer for view in plan.outputs})
        on_host = (one.step for top in self._steps.steps for one in top.flat() if one.on_host)
        self.in_python = {step.node for step in on_host if isinstance(step, LibraryCall)}
        returned = sum(prod(v.shape) * v.buffer.dtype.itemsize for v in set(plan.outputs))
        self.device_bytes = self._steps.device_bytes
        self.peak_bytes = self._steps.host_bytes + returned
        self._replay = self._replay_of(plan)

    def run(
        self, inputs: Sequence[Any], context: RunContext, resident: Collection[int]
    ) -> list[Any]:
        if self._replay is not None:
            context.stop.check()
            with self._gpu.session() as session:
                outputs = self._replay.run(session, inputs, context, resident)
            context.stop.check()
            return outputs
        with self._gpu.session() as session, np.errstate(all="ignore"):
            given = self._constants | dict(zip(self.inputs, inputs, strict=True))
            buffers = Buffers(session, context, given)
            try:
                self._steps.run(buffers)
                outputs = self._collect(buffers, resident)
            except BaseException as error:
                # The traceback may live on, and must not keep the GPU's memory with it.
                clear_frames(error.__traceback__)
                buffers.on_device.clear()
                buffers.derived.clear()
                raise
        for entry in buffers.derived:
            self._gpu.patterns.put(*entry)
        context.stop.check()
        return outputs

    def _replay_of(self, plan: Plan) -> Replay | None:
        """Only if kernels write every output, and holding all at once is of no account."""
        launches, written = self._steps.as_launches(), {b for s in plan.steps for b in s.writes}
        if not launches or any(x.offset or x.buffer not in written for x in plan.outputs):
            return None
        replay = Replay(plan, launches)
        return replay if replay.device_bytes * _REPLAYED_SHARE <= self._gpu.pool.limit else None

    def _collect(self, buffers: Buffers, resident: Collection[int]) -> list[Any]:
        sent = dict.fromkeys(v for at, v in enumerate(self._outputs) if at not in resident)
        on_host = {view: buffers.host(view) for view in sent}
        return [
            buffers.resident(view) if at in resident else on_host[view]
            for at, view in enumerate(self._outputs)
        ]
