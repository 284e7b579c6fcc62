"""A loop as a native call that holds the calls of its step."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from gradwire_ops.backends.cpu.codegen.arguments import HEADER, leave_if_stopped
from gradwire_ops.backends.cpu.codegen.emitter import Emitter, Loop
from gradwire_ops.backends.cpu.codegen.values import ARGS, THREAD, Value, integer
from gradwire_ops.backends.cpu.runtime.calls import CALL_COST, Address, NativeCall
from gradwire_ops.backends.cpu.runtime.interpreter import HOLDS_STEPS, interpreter
from gradwire_ops.plan import kernel

# Then come a target, a source and a number of bytes for each move, and then the calls.
_COUNTER, _BOUND, _ROWS, _CALLS, _MOVES, _FIRST_MOVE = range(HEADER, HEADER + 6)


class Repeat(NamedTuple):
    def write(self, e: Emitter) -> None:
        moves, steps = e.place(ARGS, _FIRST_MOVE), e.at_address(interpreter().steps.address)
        first_call, bounds = e.place(moves, e.argument(_MOVES)), e.argument(_BOUND, "ptr")

        def going(loop: Loop) -> Value:
            def is_finished(row: Loop) -> Value:
                last = e.binary("sub", e.argument(_ROWS), 1)
                bound = e.field(bounds, e.intrinsic("smin", row.index, last))
                is_row = e.binary("icmp sle", row.index, last)
                return e.binary("and", is_row, e.binary("icmp sge", loop.index, bound))

            with e.loop(integer(0), is_finished, 1) as finished:
                pass
            return e.binary("icmp slt", finished.index, e.argument(_ROWS))

        with e.loop(integer(0), going, 1) as loop:
            e.set_field(e.argument(_COUNTER, "ptr"), 0, loop.index)
            refused = e.run(steps, first_call, e.argument(_CALLS), THREAD)
            e.leave_if(e.binary("icmp ne", refused, 0), refused)
            leave_if_stopped(e)
            with e.loop(integer(0), e.argument(_MOVES), 3) as each:
                move = e.place(moves, each.index)
                e.copy(e.field(move, 0, "ptr"), e.field(move, 1, "ptr"), e.field(move, 2))


def loop_call(step: kernel.Loop, calls: Sequence[NativeCall]) -> NativeCall:
    bound, moves = step.operands[0], list[int | Address]()
    work = CALL_COST + sum(call.work + CALL_COST for call in calls)
    for source, target in step.moves:
        moves += Address.of(target), Address.of(source), target.buffer.nbytes
        work += target.buffer.nbytes
    fields = Address(step.counter), Address.of(bound), prod(bound.shape), len(calls), len(moves)
    total = work * step.node.attrs.limit
    return NativeCall(Repeat(), [*fields, *moves, *calls], total, HOLDS_STEPS)
