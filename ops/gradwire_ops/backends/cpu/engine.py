"""Runs a fused plan on the CPU."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, TypeAlias

import numpy as np

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.cpu.codegen.jit import Compiled, CpuTarget, host_target
from gradwire_ops.backends.cpu.codegen.render import render
from gradwire_ops.backends.cpu.routines.blas import SharedProduct
from gradwire_ops.backends.cpu.routines.cumsum import CumsumRoutine
from gradwire_ops.backends.cpu.routines.occupied_keys import KeyFinder, mark
from gradwire_ops.backends.cpu.routines.segments import SegmentRoutine
from gradwire_ops.backends.cpu.runtime.blocking import Blocked, in_blocks
from gradwire_ops.backends.cpu.runtime.launch import ChunkedLaunch
from gradwire_ops.backends.cpu.runtime.sweep import Sweep, SweepLoop
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.backends.reference import by_result, host_function, host_scratch
from gradwire_ops.caching import BoundedCache
from gradwire_ops.graph.node import Node
from gradwire_ops.plan.fusion import fuse
from gradwire_ops.plan.kernel import Kernel, Launch, LibraryCall, Plan, Step
from gradwire_ops.plan.lifetimes import Usage, lifetimes
from gradwire_ops.plan.strided import View
from gradwire_ops.primitives.indexing import EXPAND_RUNS, SCATTER_SUM, SEGMENT_SUM, expand_runs
from gradwire_ops.primitives.matmul import MATMUL
from gradwire_ops.primitives.patterns import OCCUPIED, occupied_with
from gradwire_ops.primitives.reductions import CUMSUM
from gradwire_ops.tensor.dtypes import FLOAT32, FLOAT64, OPAQUE
from gradwire_ops.transforms.lower import lower

_KERNEL_CACHE_BYTES = 48 * 2**20

_Ready: TypeAlias = ChunkedLaunch | Sweep | LibraryCall


class CpuEngine:
    """`target` is this processor unless given."""

    def __init__(self, workers: Workers, target: CpuTarget | None = None) -> None:
        self.workers = workers
        self.kernels: BoundedCache[Compiled] = BoundedCache(_KERNEL_CACHE_BYTES)
        self._target = target

    def load(self, roots: Sequence[Node]) -> "CpuExecutable":
        outputs = lower(roots, _rewrite)
        return CpuExecutable(self, fuse(outputs, scatters_fuse=True), len(outputs[0].graph))

    def compiled(
        self, source: Kernel | SegmentRoutine | CumsumRoutine | SweepLoop | KeyFinder
    ) -> Compiled:
        key = type(source).__name__, source  # Named tuples of different classes can be equal.
        found = self.kernels.get(key)
        if found is None:
            target = self._target or host_target()
            text = render(source, target) if isinstance(source, Kernel) else source.render(target)
            found = Compiled(text, target)
            self.kernels.put(key, found, found.nbytes)
        return found


class CpuExecutable:
    def __init__(self, engine: CpuEngine, plan: Plan, nodes: int) -> None:
        self.inputs, self.nodes = plan.inputs, 2 * nodes
        self._engine, self._outputs = engine, plan.outputs
        self._constants = plan.constants
        kept, planned = {view.buffer for view in plan.outputs}, list(in_blocks(plan.steps))
        needed = kept.union(*(step.reads for step in planned))
        steps = [self._ready(step, needed) for step in planned]
        calls = [s for s in steps if isinstance(s, LibraryCall) and not _routine(s.node)]
        self._products = {
            call.node: SharedProduct(call.node, engine.workers)
            for call in calls
            if call.node.op is MATMUL
        }
        self._functions = {c.node: host_function(c.node) for c in calls if c.node.op is not MATMUL}
        self.aligned_inputs = {buffer for call in calls for buffer in call.reads}
        usages = [
            Usage(step.reads, {node: node.nbytes for node in ready.writes}, self._scratch(ready))
            for step, ready in zip(planned, steps, strict=True)
        ]
        releases, self.peak_bytes = lifetimes(usages, kept)
        self._steps = list(zip(steps, releases, strict=True))

    def run(
        self, inputs: Mapping[Node, Any], context: RunContext, resident: Collection[int]
    ) -> list[Any]:
        engine, buffers = self._engine, {**self._constants, **inputs}
        with np.errstate(all="ignore"):
            for step, released in self._steps:
                context.stop.check()
                if isinstance(step, LibraryCall):
                    buffers.update(by_result(step.node, self._call(step, buffers, context)))
                else:
                    step.run(engine.compiled, buffers, context, engine.workers)
                for node in released:
                    del buffers[node]
        context.stop.check()
        return [_array(view, buffers) for view in self._outputs]

    def _ready(self, step: Step | Blocked, needed: Collection[Node]) -> _Ready:
        if isinstance(step, Blocked):
            return Sweep(step, needed, self._engine.workers.count)
        return ChunkedLaunch(step) if isinstance(step, Launch) else step

    def _call(self, call: LibraryCall, buffers: Mapping[Node, Any], context: RunContext) -> Any:
        node, engine = call.node, self._engine
        operands = [_array(view, buffers) for view in call.operands]
        if node.op is MATMUL:
            return self._products[node].run(operands[0], operands[1], context)
        if routine := _routine(node):
            return routine.run(engine.compiled(routine), node, operands, context, engine.workers)
        if node.op is OCCUPIED:
            return occupied_with(partial(mark, engine.compiled, engine.workers), node, operands[0])
        return self._functions[node](*operands)

    def _scratch(self, step: _Ready) -> int:
        if not isinstance(step, LibraryCall):
            return step.scratch
        if step.node.op is MATMUL:
            return self._products[step.node].scratch
        return 0 if _routine(step.node) else host_scratch(step.node)


def _routine(node: Node) -> SegmentRoutine | CumsumRoutine | None:
    """Generated code that stands in for a library call."""
    if node.op in (EXPAND_RUNS, SEGMENT_SUM):
        return SegmentRoutine.of(node)
    if node.op is CUMSUM and node.dtype == node.inputs[0].dtype in (FLOAT32, FLOAT64):
        return CumsumRoutine.of(node)
    return None


def _rewrite(node: Node) -> Node | None:
    """The routine for runs sums plain floats; a kernel that scatters does the rest."""
    if node.op is SEGMENT_SUM and (
        prod(node.shape[1:]) > 1 or node.dtype not in (FLOAT32, FLOAT64)
    ):
        values, offsets = node.inputs
        ids = expand_runs(offsets, values.shape[0])
        return SCATTER_SUM(values, ids, rows=node.attrs.rows)
    return node.op.in_kernels(node)


def _array(view: View, buffers: Mapping[Node, Any]) -> Any:
    base = buffers[view.buffer]
    if view.buffer.dtype == OPAQUE:
        return base
    rest = base.reshape(-1)[view.offset :]
    if view.is_contiguous:
        return rest[: prod(view.shape)].reshape(view.shape)
    strides = [stride * base.itemsize for stride in view.strides]
    return np.lib.stride_tricks.as_strided(rest, view.shape, strides, writeable=False)
