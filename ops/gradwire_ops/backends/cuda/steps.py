"""Each kind of step, ready to run on a GPU."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from math import prod

import numpy as np

from gradwire_ops.backends.cuda.codegen import single
from gradwire_ops.backends.cuda.codegen.launch import GridLaunch
from gradwire_ops.backends.cuda.codegen.loop_kernel import render_loop
from gradwire_ops.backends.cuda.codegen.passes import passes
from gradwire_ops.backends.cuda.codegen.row_teams import is_row_kernel
from gradwire_ops.backends.cuda.device.buffers import Buffers
from gradwire_ops.backends.cuda.device.driver import THREADS
from gradwire_ops.backends.cuda.device.pool import block_size
from gradwire_ops.backends.cuda.routines.library import call_on_device
from gradwire_ops.backends.reference import by_result, evaluate
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Form
from gradwire_ops.plan.kernel import Launch, LibraryCall, Loop, Rows, Step
from gradwire_ops.plan.lifetimes import Usage, lifetimes
from gradwire_ops.plan.registers.kernel import LOOP_KERNEL, refusal_in
from gradwire_ops.primitives.arithmetic import COPY
from gradwire_ops.primitives.leaves import CONSTANT, constant_value
from gradwire_ops.tensor.dtypes import INT32, INT64

# In additions: some tens of milliseconds. No more is queued, so that stopping takes effect soon.
_MOST_QUEUED = 2**37
_LIBRARY_COST = 64
# A loop kernel's instruction takes as long for one row as for this many.
_ROWS_AT_ONCE = 2**14


class Ready(ABC):
    """While it runs it takes `scratch` bytes more on the GPU, and `host_bytes` on the host."""

    work, scratch, host_bytes, on_host = 0, 0, 0, False

    def __init__(self, step: Step) -> None:
        self.step, self.reads, self.writes = step, step.reads, step.writes

    @staticmethod
    def of(step: Step) -> "Ready":
        assert not isinstance(step, Rows)  # A GPU has row kernels instead.
        if isinstance(step, LibraryCall):
            return _LoopKernel(step) if step.node.op is LOOP_KERNEL else _Call(step)
        return _Kernels(step) if isinstance(step, Launch) else _Loop(step)

    @abstractmethod
    def run(self, buffers: Buffers) -> None: ...

    def flat(self) -> Iterator["Ready"]:
        yield self


class Sequenced:
    """Steps in order. The buffers in `kept` outlast them, and those in `given` have their room."""

    def __init__(
        self, steps: Sequence[Step], kept: Collection[Node], given: Collection[Node] = ()
    ) -> None:
        self.steps, placed, on_device = list(map(Ready.of, steps)), set(given), []
        for step in self.steps:
            touched = [] if step.on_host else [*step.reads, *step.writes]
            sizes = {node: block_size(node.nbytes) for node in touched if node not in placed}
            placed.update(sizes)
            on_device.append(Usage([*step.reads, *step.writes], sizes, step.scratch))
        on_host = [
            Usage(step.reads, {n: n.nbytes for n in step.writes if step.on_host}, step.host_bytes)
            for step in self.steps
        ]
        self._releases, self.device_bytes = lifetimes(on_device, kept)
        self.host_bytes = lifetimes(on_host, kept).peak_bytes

    def as_launches(self) -> list[GridLaunch] | None:
        """`None` unless all steps are kernels, and short enough to be queued at once."""
        kernels = [step for step in self.steps if isinstance(step, _Kernels)]
        if len(kernels) < len(self.steps) or sum(step.work for step in kernels) > _MOST_QUEUED:
            return None
        return [launch for step in kernels for launch in step.launches]

    def run(self, buffers: Buffers) -> None:
        for step, released in zip(self.steps, self._releases, strict=True):
            if buffers.queued > _MOST_QUEUED:
                buffers.wait()
            buffers.stop.check()
            step.run(buffers)
            buffers.queued += step.work
            for node in released:
                buffers.release(node)


class _Kernels(Ready):
    def __init__(self, step: Launch) -> None:
        super().__init__(step)
        self.launches = list(
            map(GridLaunch, [step] if is_row_kernel(step.kernel) else passes(step))
        )
        self.work = prod(step.extents) * step.cost
        self.scratch = max(launch.scratch for launch in self.launches)

    def run(self, buffers: Buffers) -> None:
        for launch in self.launches:
            launch.run(buffers.session, buffers.address)


class _Call(Ready):
    def __init__(self, step: LibraryCall) -> None:
        super().__init__(step)
        self._call, node = step, step.node
        self.on_host = node.op.form is Form.HOST
        self.work = node.op.multiply_adds(node) or node.size * _LIBRARY_COST
        if self.on_host:
            self.host_bytes = node.op.scratch(node) + sum(source.nbytes for source in node.inputs)

    def run(self, buffers: Buffers) -> None:
        call = self._call
        if self.on_host:
            result = evaluate(np, call.node, *map(buffers.host, call.operands))
            buffers.on_host.update(by_result(call.node, result))
        else:
            buffers.on_device.update(
                zip(call.node.results, call_on_device(call, buffers), strict=True)
            )


class _LoopKernel(Ready):
    """One that is stopped or refuses leaves its results unfinished, so nothing may follow it."""

    def __init__(self, step: LibraryCall) -> None:
        super().__init__(step)
        self._node, (code, self._rows) = step.node, step.node.attrs.kernel
        *results, self._report = step.results
        self._views = self._report, *step.operands, *results
        self._source = render_loop(code, len(self._views) - 1)
        self.work = step.node.attrs.instructions * max(self._rows, _ROWS_AT_ONCE)
        self.host_bytes = self._report.buffer.nbytes

    def run(self, buffers: Buffers) -> None:
        session, is_long = buffers.session, self.work > _MOST_QUEUED
        flag = session.driver.pinned(INT32.itemsize).view(INT32) if is_long else None
        with nullcontext() if flag is None else buffers.stop.copied_to(flag):
            words = [self._rows, 0 if flag is None else flag.ctypes.data]
            words += map(buffers.start, self._views)
            session.launch(self._source, -(-self._rows // THREADS), words)
            if is_long:
                buffers.wait()
        buffers.stop.check()
        if self._node.attrs.refusals and (
            refusal := refusal_in(self._node, buffers.host(self._report))
        ):
            raise refusal


class _Loop(Ready):
    """The host queues each step. It waits for one only where that may have met a `break`."""

    def __init__(self, step: Loop) -> None:
        super().__init__(step)
        self._loop, body, bound = step, step.node.attrs.body, step.node.inputs[0]
        outer = {step.counter, *self.reads}
        self._body = Sequenced(step.steps, outer.union(x.buffer for x, _ in step.moves), outer)
        counts = any(step.counter in one.reads for one in self._body.steps)
        self._counting = [GridLaunch(single.counting(step.counter))] if counts else []
        self._breaks = body.results[0] is not body.parameters[1]
        first = bound.inputs[0] if bound.op is COPY else bound
        self._known = int(constant_value(first)) if first.op is CONSTANT else None
        self.scratch = self._body.device_bytes + block_size(INT64.itemsize)
        self.host_bytes = self._body.host_bytes + bound.nbytes

    def run(self, buffers: Buffers) -> None:
        loop, session, done = self._loop, buffers.session, 0
        if self._counting:
            buffers.on_device[loop.counter] = session.upload(np.zeros((), INT64))
        bound = self._bound(buffers) if self._known is None else self._known
        while done < bound:
            buffers.stop.check()
            self._body.run(buffers)
            for source, target in loop.moves:
                session.driver.copy(
                    buffers.start(target), buffers.start(source), target.buffer.nbytes
                )
            for source, _ in loop.moves:
                buffers.release(source.buffer)
            for launch in self._counting:
                launch.run(session, buffers.address)
            done, bound = done + 1, self._bound(buffers) if self._breaks else bound
        buffers.release(loop.counter)

    def flat(self) -> Iterator[Ready]:
        yield self
        for step in self._body.steps:
            yield from step.flat()

    def _bound(self, buffers: Buffers) -> int:
        return int(buffers.host(self._loop.operands[0]).max())
