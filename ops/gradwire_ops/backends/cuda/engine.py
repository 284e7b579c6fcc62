"""Runs a plan on a GPU."""

from collections.abc import Callable, Collection, Sequence
from math import prod
from traceback import clear_frames
from typing import Any

import numpy as np

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.cuda.codegen.launch import GridLaunch
from gradwire_ops.backends.cuda.codegen.passes import passes
from gradwire_ops.backends.cuda.device.buffers import Buffers
from gradwire_ops.backends.cuda.device.gpu import Gpu
from gradwire_ops.backends.cuda.device.pool import GpuBudgetError, block_size
from gradwire_ops.backends.cuda.routines.library import call_on_device
from gradwire_ops.backends.reference import by_result, evaluate
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Form
from gradwire_ops.plan.kernel import Launch, LibraryCall, Plan, Rows, Step
from gradwire_ops.plan.lifetimes import Usage, lifetimes

# In additions: some tens of milliseconds. No more is queued, so that stopping takes effect soon.
_MOST_QUEUED = 2**37
_LIBRARY_COST = 64


class GpuEngine:
    def __init__(self, gpu: Gpu, plan: Callable[[Sequence[Node]], Plan]) -> None:
        self._gpu, self._plan = gpu, plan

    def load(self, roots: Sequence[Node]) -> "GpuExecutable":
        executable = GpuExecutable(self._gpu, self._plan(roots))
        if executable.device_bytes > self._gpu.pool.limit:
            raise GpuBudgetError.of(self._gpu.name, executable.device_bytes, self._gpu.pool.limit)
        return executable


class _Ready:
    """A step, with its kernels rendered."""

    def __init__(self, step: Step) -> None:
        assert not isinstance(step, Rows)  # A GPU has no cache of its own for a block of rows.
        self.reads, self.writes = step.reads, step.writes
        self.call = step if isinstance(step, LibraryCall) else None
        self.on_host = self.call is not None and self.call.node.op.form is Form.HOST
        self.launches = list(map(GridLaunch, passes(step))) if isinstance(step, Launch) else []
        if isinstance(step, Launch):
            self.work = prod(step.extents) * step.cost
        else:
            node = step.node
            self.work = node.op.multiply_adds(node) or node.size * _LIBRARY_COST

    def run(self, buffers: Buffers) -> None:
        call, session = self.call, buffers.session
        if call is None:
            for node in self.writes:
                buffers.on_device[node] = session.allocate(node.nbytes)
            for launch in self.launches:
                launch.run(session, buffers.address)
        elif self.on_host:
            result = evaluate(np, call.node, *map(buffers.host, call.operands))
            buffers.on_host.update(by_result(call.node, result))
        else:
            buffers.on_device[call.node] = call_on_device(call, buffers)


class GpuExecutable:
    """`device_bytes` is the least that it needs on the GPU: a sort, say, takes more."""

    def __init__(self, gpu: Gpu, plan: Plan) -> None:
        self.plan, self.inputs, self.is_brief = plan, plan.inputs, False
        self.aligned_inputs: set[Node] = set()
        self.nodes = 3 * len(plan.outputs[0].buffer.graph)
        self.steps = [_Ready(step) for step in plan.steps]
        self.in_python = {step.call.node for step in self.steps if step.call and step.on_host}
        self._gpu, self._constants, self._outputs = gpu, plan.constants, plan.outputs
        kept = {view.buffer for view in plan.outputs}
        self._releases, self.device_bytes = lifetimes(self._device_usage(), kept)
        returned = sum(prod(v.shape) * v.buffer.dtype.itemsize for v in set(plan.outputs))
        self.peak_bytes = lifetimes(list(map(_host_usage, self.steps)), kept).peak_bytes + returned

    def run(
        self, inputs: Sequence[Any], context: RunContext, resident: Collection[int]
    ) -> list[Any]:
        with self._gpu.session() as session, np.errstate(all="ignore"):
            given = self._constants | dict(zip(self.inputs, inputs, strict=True))
            buffers = Buffers(session, context, given)
            try:
                self._run_steps(buffers, context)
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

    def _run_steps(self, buffers: Buffers, context: RunContext) -> None:
        queued = 0
        for step, released in zip(self.steps, self._releases, strict=True):
            if queued > _MOST_QUEUED:
                buffers.session.driver.synchronize()
                queued = 0
            context.stop.check()
            step.run(buffers)
            queued += step.work
            for node in released:
                buffers.release(node)

    def _collect(self, buffers: Buffers, resident: Collection[int]) -> list[Any]:
        sent = dict.fromkeys(v for at, v in enumerate(self._outputs) if at not in resident)
        on_host = {view: buffers.host(view) for view in sent}
        return [
            buffers.resident(view) if at in resident else on_host[view]
            for at, view in enumerate(self._outputs)
        ]

    def _device_usage(self) -> list[Usage]:
        """A buffer takes up room from the first step on the GPU that touches it."""
        placed: set[Node] = set()
        usages = []
        for step in self.steps:
            touched = [] if step.on_host else [*step.reads, *step.writes]
            sizes = {node: block_size(node.nbytes) for node in touched if node not in placed}
            placed.update(sizes)
            scratch = max((launch.scratch for launch in step.launches), default=0)
            usages.append(Usage([*step.reads, *step.writes], sizes, scratch))
        return usages


def _host_usage(step: _Ready) -> Usage:
    if step.call is None or not step.on_host:
        return Usage(step.reads, {})
    node = step.call.node
    fetched = sum(source.nbytes for source in node.inputs)
    return Usage(step.reads, {n: n.nbytes for n in step.writes}, node.op.scratch(node) + fetched)
