"""A plan that is ready to run on the CPU: one native call, unless some steps are left to NumPy."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import groupby
from struct import Struct
from typing import Any, NamedTuple

import numpy as np

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.cpu.runtime.callbacks import answering
from gradwire_ops.backends.cpu.runtime.calls import CALL_COST, Buffer
from gradwire_ops.backends.cpu.runtime.interpreter import interpreter
from gradwire_ops.backends.cpu.runtime.linker import Compiler, Linker
from gradwire_ops.backends.cpu.runtime.ready import HostCall, Native, Ready
from gradwire_ops.backends.cpu.runtime.regions import Regions
from gradwire_ops.backends.cpu.runtime.tape import Tape
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.backends.reference import by_result
from gradwire_ops.errors import RefusalError
from gradwire_ops.plan.kernel import LibraryCall, Loop, Plan, Rows
from gradwire_ops.plan.lifetimes import Usage, lifetimes
from gradwire_ops.tensor.dtypes import OPAQUE

# In additions: some tenths of a millisecond.
_BRIEF_WORK = 3 * 2**23
# About a millisecond, if every branch should be taken.
_BRIEF_WITH_BRANCHES = 3 * _BRIEF_WORK


class _Stretch(NamedTuple):
    """Steps that run without leaving native code."""

    tape: Tape
    steps: Sequence[Native]


class CpuExecutable:
    """`ready` says how each step of the plan is run. Its loops call back for `callbacks`."""

    def __init__(
        self,
        plan: Plan,
        ready: Sequence[Ready],
        callbacks: Sequence[HostCall],
        compiler: Compiler,
        workers: Workers,
    ) -> None:
        self.plan, self.inputs, self._workers = plan, plan.inputs, workers
        self.nodes, self._callbacks = plan.nodes, callbacks
        stages, uses, usages = _stages(ready)
        on_host = [stage.step for stage in stages if isinstance(stage, HostCall)]
        tapes = [stage.tape for stage in stages if isinstance(stage, _Stretch)]
        late = [node for call in on_host for node in call.writes]
        self._regions = Regions(plan, uses, late)
        self._linker = Linker(tapes, self._regions.places, compiler)
        self._pack = Struct(f"{1 + max(r for r, _ in self._regions.places.values())}Q").pack
        releases, held = lifetimes(usages, {view.buffer for view in plan.outputs})
        in_callback = (call.scratch + call.step.node.nbytes for call in callbacks)
        self.peak_bytes = self._regions.nbytes + held + max(in_callback, default=0)
        self._stages = [
            (stage, [self._regions.places[node][0] for node in set(released).intersection(late)])
            for stage, released in zip(stages, releases, strict=True)
        ]
        natives = [one.step for top in ready if isinstance(top, Native) for one in top.flat()]
        natives += [one for step in natives if isinstance(step, Rows) for one in step.steps]
        in_blas = [s for s in natives if isinstance(s, LibraryCall) and s.node.op.reads_matrices]
        on_host += [call.step for call in callbacks]
        self.aligned_inputs = {buffer for call in (*on_host, *in_blas) for buffer in call.reads}
        self.in_python = {call.node for call in on_host}
        self._is_short = not on_host and _is_short([x for x in ready if isinstance(x, Native)])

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
                pool = self._workers.helpers.address if stage.tape.helpers else 0
                arguments = next(tapes), self._pack(*map(id, regions)), pool
                if self._callbacks:
                    with answering(partial(self._answer, regions)):
                        refused = interpreter().run.call(*arguments)
                else:
                    refused = interpreter().run.call(*arguments)
                if refused:
                    raise self._refusal(stage, regions)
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

    def _answer(self, regions: Sequence[Any], number: int) -> None:
        step, function, _ = self._callbacks[number]
        with np.errstate(all="ignore"):
            found = function(*(self._regions.array(view, regions) for view in step.operands))
        for view, result in zip(step.results, by_result(step.node, found).values(), strict=True):
            flat = self._regions.bytes_of(view.buffer, regions).view(result.dtype)
            flat[:] = (result if view.is_contiguous else result.T).reshape(-1)

    def _refusal(self, stage: _Stretch, regions: Sequence[Any]) -> RefusalError:
        call, item = stage.tape.refused(self._regions.bytes_of(stage.tape.frame, regions))
        natives = (one for top in stage.steps for one in top.flat())
        step = next(one.step for one in natives if any(own is call for own in one.calls))
        assert isinstance(step, LibraryCall)
        assert call.refusal is not None
        arrays = [self._regions.array(view, regions) for view in (*step.operands, *step.results)]
        return call.refusal(item, arrays).at(step.node.origin)


def _is_short(steps: Sequence[Native]) -> bool:
    sure = unsure = 0
    for step, calls, _ in steps:
        work = sum(call.work + CALL_COST for call in calls)
        if isinstance(step, Loop) and step.node.attrs.limit == 1:
            unsure += work
        else:
            sure += work
    return sure <= _BRIEF_WORK and sure + unsure <= _BRIEF_WITH_BRANCHES


def _stages(
    ready: Sequence[Ready],
) -> tuple[list[_Stretch | HostCall], list[list[Buffer]], list[Usage]]:
    """Also the buffers that each step touches, and each stage's use of NumPy's results."""
    stages: list[_Stretch | HostCall] = []
    uses: list[list[Buffer]] = []
    usages = []
    for _, group in groupby(ready, lambda one: isinstance(one, Native) or id(one)):
        first, *_ = run = list(group)
        reads = [buffer for one in run for buffer in one.step.reads]
        if isinstance(first, HostCall):
            stages.append(first)
            uses.append([*reads])
            usages.append(Usage(reads, {n: n.nbytes for n in first.step.writes}, first.scratch))
            continue
        natives = [one for one in run if isinstance(one, Native)]
        tape = Tape([call for one in natives for call in one.calls])
        stages.append(_Stretch(tape, natives))
        uses += [[tape.frame, *use] for one in natives for use in one.uses()]
        usages.append(Usage(reads, {}))
    return stages, uses, usages
