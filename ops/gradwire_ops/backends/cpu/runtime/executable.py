"""A plan that is ready to run on the CPU: one native call, unless some steps are left to NumPy."""

from collections.abc import Callable, Collection, Sequence
from itertools import groupby
from struct import Struct
from typing import Any, NamedTuple

import numpy as np

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.cpu.runtime.calls import Buffer, NativeCall
from gradwire_ops.backends.cpu.runtime.interpreter import interpreter
from gradwire_ops.backends.cpu.runtime.linker import Compiler, Linker
from gradwire_ops.backends.cpu.runtime.regions import Regions
from gradwire_ops.backends.cpu.runtime.tape import Tape
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.backends.reference import by_result
from gradwire_ops.errors import RefusalError
from gradwire_ops.plan.kernel import LibraryCall, Plan, Step
from gradwire_ops.plan.lifetimes import Usage, lifetimes
from gradwire_ops.tensor.dtypes import OPAQUE

# In additions: some tenths of a millisecond, and starting one native call.
_BRIEF_WORK, _CALL_COST = 3 * 2**23, 2**10


class HostCall(NamedTuple):
    """A library call that `function` makes from Python, holding `scratch` bytes meanwhile."""

    step: LibraryCall
    function: Callable[..., Any]
    scratch: int


class _Native(NamedTuple):
    """`steps` holds the step of the plan that each call of the tape belongs to."""

    tape: Tape
    steps: list[Step]


class CpuExecutable:
    """`ready` says how each step of the plan is run."""

    def __init__(
        self,
        plan: Plan,
        ready: Sequence[list[NativeCall] | HostCall],
        compiler: Compiler,
        workers: Workers,
    ) -> None:
        self.plan, self.inputs, self._workers = plan, plan.inputs, workers
        self.nodes = 3 * len(plan.outputs[0].buffer.graph)
        stages, uses, usages = _stages(plan, ready)
        on_host = [stage.step for stage in stages if isinstance(stage, HostCall)]
        tapes = [stage.tape for stage in stages if isinstance(stage, _Native)]
        late = [node for call in on_host for node in call.writes]
        self._regions = Regions(plan, uses, late)
        self._linker = Linker(tapes, self._regions.places, compiler)
        self._pack = Struct(f"{1 + max(r for r, _ in self._regions.places.values())}Q").pack
        releases, held = lifetimes(usages, {view.buffer for view in plan.outputs})
        self.peak_bytes = self._regions.nbytes + held
        self._stages = [
            (stage, [self._regions.places[node][0] for node in set(released).intersection(late)])
            for stage, released in zip(stages, releases, strict=True)
        ]
        in_blas = [s for s in plan.steps if isinstance(s, LibraryCall) and s.node.op.reads_matrices]
        self.aligned_inputs = {buffer for call in (*on_host, *in_blas) for buffer in call.reads}
        self.in_python = {call.node for call in on_host}
        work = sum(call.work + _CALL_COST for tape in tapes for call in tape.calls)
        self._is_short = not on_host and work <= _BRIEF_WORK

    @property
    def is_brief(self) -> bool:
        return self._is_short and self._linker.is_linked

    def run(
        self, inputs: Sequence[Any], context: RunContext, resident: Collection[int]
    ) -> list[Any]:
        linked, _held = self._linker.linked()
        tapes, regions = iter(linked), self._regions.allocate(inputs, context)
        for stage, released in self._stages:
            if isinstance(stage, HostCall):
                self._call_numpy(stage, regions)
            else:
                pool = self._workers.helpers.address if stage.tape.is_shared else 0
                refused = interpreter().run.call(next(tapes), self._pack(*map(id, regions)), pool)
                if refused:
                    raise self._refusal(stage, refused - 1, regions)
            context.stop.check()
            for region in released:
                regions[region] = None
        return self._regions.outputs(regions)

    def _call_numpy(self, call: HostCall, regions: list[Any]) -> None:
        step = call.step
        operands = [self._regions.array(view, regions) for view in step.operands]
        with np.errstate(all="ignore"):
            results = by_result(step.node, call.function(*operands))
        arrays = [x for x in operands if isinstance(x, np.ndarray)]
        for view in step.results:
            result = results[view.buffer]
            if view.buffer.dtype != OPAQUE:
                # An operand's memory will hold other buffers later.
                copy = any(np.may_share_memory(result, x) for x in arrays) or None
                laid_out = result if view.is_contiguous else result.T
                result = np.array(laid_out, view.buffer.dtype, order="C", copy=copy)
            regions[self._regions.places[view.buffer][0]] = result

    def _refusal(self, stage: _Native, number: int, regions: Sequence[Any]) -> RefusalError:
        tape, step, refusal = stage.tape, stage.steps[number], stage.tape.calls[number].refusal
        assert isinstance(step, LibraryCall)
        assert refusal is not None
        item = tape.refused_item(self._regions.bytes_of(tape.frame, regions), number)
        operands = [self._regions.array(view, regions) for view in step.operands]
        return refusal(item, operands).at(step.node.origin)


def _stages(
    plan: Plan, ready: Sequence[list[NativeCall] | HostCall]
) -> tuple[list[_Native | HostCall], list[list[Buffer]], list[Usage]]:
    """Also the buffers that each step touches, and each stage's use of NumPy's results."""
    stages: list[_Native | HostCall] = []
    uses: list[list[Buffer]] = []
    usages = []
    pairs = zip(plan.steps, ready, strict=True)
    for _, run in groupby(pairs, lambda pair: isinstance(pair[1], list) or id(pair[1])):
        steps, hows = zip(*run, strict=True)
        reads = [buffer for step in steps for buffer in step.reads]
        if isinstance(hows[0], HostCall):
            stages.append(hows[0])
            uses.append([*reads])
            usages.append(Usage(reads, {n: n.nbytes for n in steps[0].writes}, hows[0].scratch))
            continue
        tape = Tape([call for calls in hows for call in calls])
        stages.append(
            _Native(tape, [s for s, calls in zip(steps, hows, strict=True) for _ in calls])
        )
        uses += [[tape.frame, *(b for call in calls for b in call.buffers())] for calls in hows]
        usages.append(Usage(reads, {}))
    return stages, uses, usages
