"""How each step of a plan is run: as native calls, or by NumPy."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from gradwire_ops.backends.cpu.runtime.callbacks import Callback
from gradwire_ops.backends.cpu.runtime.calls import Address, Buffer, NativeCall
from gradwire_ops.backends.cpu.runtime.loops import loop_call
from gradwire_ops.plan.kernel import LibraryCall, Loop, Step
from gradwire_ops.tensor.dtypes import OPAQUE

# In additions: going into Python, and the least that NumPy then does.
_CALLBACK_COST = 2**21


class HostCall(NamedTuple):
    """A library call that `function` makes from Python, holding `scratch` bytes meanwhile."""

    step: LibraryCall
    function: Callable[..., Any]
    scratch: int


class Native(NamedTuple):
    """A step's calls. A loop has one, which holds those of its `inner` steps."""

    step: Step
    calls: Sequence[NativeCall]
    inner: Sequence["Native"] = ()

    @classmethod
    def of_loop(cls, step: Loop, inner: Sequence["Ready"], callbacks: list[HostCall]) -> "Native":
        """What is left to NumPy within it is added to `callbacks`."""
        natives = [x if isinstance(x, Native) else _called_back(x, callbacks) for x in inner]
        return cls(step, [loop_call(step, [c for one in natives for c in one.calls])], natives)

    def flat(self) -> Iterator["Native"]:
        yield self
        for one in self.inner:
            yield from one.flat()

    def uses(self) -> list[list[Buffer]]:
        """The buffers that are touched at each moment. What a loop is given outlasts its step."""
        if not isinstance(self.step, Loop):
            return [[buffer for call in self.calls for buffer in call.buffers()]]
        given: list[Buffer] = [self.step.counter, *self.step.reads]
        moved = [source.buffer for source, _ in self.step.moves]
        return [given, *(use for one in self.inner for use in one.uses()), [*given, *moved]]


Ready: TypeAlias = Native | HostCall


def _called_back(call: HostCall, callbacks: list[HostCall]) -> Native:
    step = call.step
    views = (view for view in (*step.operands, *step.results) if view.buffer.dtype != OPAQUE)
    work = _CALLBACK_COST + step.node.op.work(step.node)
    callbacks.append(call)
    return Native(
        step, [NativeCall(Callback(), [len(callbacks) - 1, *map(Address.of, views)], work)]
    )
