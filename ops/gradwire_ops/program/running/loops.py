"""A `for` loop: traced once where that can be done, and else unrolled."""

from functools import partial
from typing import TYPE_CHECKING

from gradwire_ops.catalog.declaring.operands import Weak
from gradwire_ops.errors import InvalidProgramError, TooLargeError
from gradwire_ops.graph.node import Node
from gradwire_ops.program.running.branches import branch
from gradwire_ops.program.running.carries import UnstableError
from gradwire_ops.program.running.frames import Stretch
from gradwire_ops.program.running.tracing import TracedLoop
from gradwire_ops.program.steps import Repetition
from gradwire_ops.program.values.lists import length_of
from gradwire_ops.program.values.problems import NotConstantError, UnassignedError
from gradwire_ops.program.values.streams import Stream

if TYPE_CHECKING:
    from gradwire_ops.program.running.machine import Machine

# What a loop carries may settle after its first steps, so tracing is tried after each of those.
_MOST_PEELED = 2
_FEW = 1000
# A comprehension of so few items is the components of a vector, which fuse if written out.
_COMPONENTS = 4


def run_loop(machine: "Machine", loop: Repetition, stream: Stream, place: str) -> None:
    """`place` tells this loop from the program's others."""
    frame, origin, done = machine.frame, machine.graph.origin, 0
    lengths = list(map(length_of, stream.lists))
    one_step = partial(take_step, machine, loop, stream)
    cause = machine.must_unroll.get(place, "")
    is_short = stream.is_short or (
        loop.lists_items and type(stream.count) is int and stream.limit <= _COMPONENTS
    )
    may_trace = not cause and not is_short
    while may_trace and stream.limit - done > 1 and frame.broken.value is not True:
        try:
            machine.unless_left(
                partial(TracedLoop(machine, loop, stream, place, done).run, one_step)
            )
            done = stream.limit
            break
        except (UnstableError, NotConstantError, UnassignedError) as error:
            cause = _cause(machine, loop, place, error)
        machine.graph.origin = origin
        _unroll(machine, stream, one_step, range(done, done + 1))
        done += 1
        may_trace = done <= _MOST_PEELED
    try:
        if stream.limit - done > _FEW and frame.broken.value is False and not loop.may_leave:
            machine.journal.foresee(stream.limit - done)
        _unroll(machine, stream, one_step, range(done, stream.limit))
    except TooLargeError as error:
        if stream.limit - done <= 1 or is_short:
            raise
        problem = f"this loop must be unrolled, since {cause}; but then {error.detail}"
        raise InvalidProgramError(problem).at(origin) from None
    machine.graph.origin = origin
    if list(map(length_of, stream.lists)) != lengths:
        raise InvalidProgramError("a list cannot grow while a loop goes through it")
    frame.broken.set(frame.returned.value)
    frame.skipping.set(frame.returned.value)


def take_step(machine: "Machine", loop: Repetition, stream: Stream, position: int | Weak) -> None:
    frame = machine.frame
    outside, frame.stretch = frame.stretch, Stretch()
    try:
        frame.go_on()
        machine.store(loop.target, stream.at(position))
        machine.run(loop.body)
    finally:
        frame.stretch.is_over, frame.stretch = True, outside
    frame.skipping.set(frame.broken.value)


def _cause(machine: "Machine", loop: Repetition, place: str, error: Exception) -> str:
    """Why the loop could not be traced. An error that unrolling would not avoid is raised."""
    if isinstance(error, NotConstantError):
        if place not in (error.loops or machine.lineage.culprits(error.node)):
            raise error
    elif isinstance(error, UnassignedError) and error.name not in loop.assigned:
        raise error
    return str(error)


def _unroll(machine: "Machine", stream: Stream, one_step: partial[None], positions: range) -> None:
    frame, origin = machine.frame, machine.graph.origin
    for position in positions:
        if frame.broken.value is True:
            return
        machine.graph.origin = origin
        machine.journal.spend(1)
        step = partial(one_step, position)
        exists = machine.truth(machine.operate("less", [position, stream.count]))
        if exists is False:
            return
        if isinstance(exists, Node):
            step = partial(branch, machine, exists, step, lambda: None)
        machine.unless_left(step)
