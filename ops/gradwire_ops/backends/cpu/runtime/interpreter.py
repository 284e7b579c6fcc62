"""The native entry, which runs a tape of steps, and the loop in which helper threads wait.

A tape is a header, the fields of all its steps, and then pairs of a field and a region. A run
copies the fields to a frame, and adds to each of those in a pair the address of its region.

A step with several threads is offered to idle helpers, and the caller starts on it at once. It
then withdraws the offers that were not taken, so it never waits for a helper to wake. Those that a
tape will need are woken when it starts.
"""

import ctypes
from typing import NamedTuple

from gradwire_ops.backends.context import DATA_POINTER
from gradwire_ops.backends.cpu.codegen.arguments import (
    CHUNKS,
    FAILURE,
    FUNCTION,
    NEXT_CHUNK,
    NEXT_THREAD,
    SIZE,
    THREADS,
    leave_if_stopped,
)
from gradwire_ops.backends.cpu.codegen.emitter import Emitter, Loop
from gradwire_ops.backends.cpu.codegen.jit import Compiled, Function, host_target
from gradwire_ops.backends.cpu.codegen.values import ARGS, CHUNK, THREAD, Value, integer

FRAME_REGION, FRAME_OFFSET, STEPS, FIELDS, PAIRS, HELPERS_WANTED, TAPE_HEADER = range(7)
# The pool is rows of a cache line each: one of its own, and one for each helper.
ROW = 8
HELPERS, NAP_LOCK = range(2)
# `JOB` is 0, a step that is offered, or 1 more than the step that was taken.
# `EXPECTED` counts the tapes now running that will have work for this helper.
JOB, ASLEEP, DISMISSED, LOCK, EXPECTED = range(5)
NO_FAILURE = -1
# A step with this many chunks holds others, and is given the pool in place of a thread's number.
HOLDS_STEPS = 0

# About 50 microseconds, which is what falling asleep and being woken would take.
_SPINS = 2048
# So many times as long, while the caller takes the short steps between those that it shares.
_PATIENCE = 8
_NAP_MICROSECONDS = 50


class Interpreter(NamedTuple):
    """`run(tape, regions, pool)` gives 0, or 1 if a step refused.

    `regions` holds the `id` of an array for each. A loop calls `steps(first, count, pool)`.
    Helpers call `serve(row)` until `dismiss(pool)`.
    """

    run: Function
    steps: Function
    serve: Function
    dismiss: Function


# Threads may race to compile it. None is ever freed, since another thread may be inside it.
_COMPILED: list[Interpreter] = []


def interpreter() -> Interpreter:
    if not _COMPILED:
        _COMPILED.append(_compile())
    return _COMPILED[0]


def _compile() -> Interpreter:
    target = host_target()
    e = Emitter(target)
    threading = _drain, _wake, _offer, _wait_for_helper, _wait_for_job, _serve, _dismiss
    for write in (*threading, _steps, _run):
        write(e)
        e.end_function(write.__name__.lstrip("_"))
    return Interpreter(*map(Compiled(e.module(), target).function, Interpreter._fields))


def _run(e: Emitter) -> None:
    regions, pool = e.convert("inttoptr", CHUNK, "ptr"), THREAD

    def address(region: Value) -> Value:
        return e.field(e.advance(e.field(regions, region, "ptr"), "i8", integer(DATA_POINTER)), 0)

    start = e.binary("add", address(e.argument(FRAME_REGION)), e.argument(FRAME_OFFSET))
    frame, count, fields = (
        e.convert("inttoptr", start, "ptr"),
        e.argument(FIELDS),
        e.place(ARGS, TAPE_HEADER),
    )
    e.copy(frame, fields, e.binary("mul", count, 8))
    with e.loop(integer(0), e.argument(PAIRS), 2) as loop:
        pair = e.place(e.place(fields, count), loop.index)
        position = e.field(pair, 0)
        moved = e.binary("add", e.field(frame, position), address(e.field(pair, 1)))
        e.set_field(frame, position, moved)
    with e.loop(integer(0), e.argument(HELPERS_WANTED), 1) as loop:
        row = _row(e, e.convert("inttoptr", pool, "ptr"), loop.index)
        _update(e, "add", row, EXPECTED, integer(1))
        e.run("wake", row)
    refused = e.run("steps", frame, e.argument(STEPS), pool)
    with e.loop(integer(0), e.argument(HELPERS_WANTED), 1) as loop:
        _update(
            e, "sub", _row(e, e.convert("inttoptr", pool, "ptr"), loop.index), EXPECTED, integer(1)
        )
    e.effect("fence seq_cst")  # Stores that bypass the cache are weakly ordered.
    e.leave_if(e.binary("icmp ne", refused, 0), refused)


def _steps(e: Emitter) -> None:
    """Runs so many steps, from its own fields on. It gives 1 if one of them refused."""
    count, pool = CHUNK, THREAD
    with e.loop(integer(0), count, 1, [ARGS]) as loop:
        (step,) = loop.carried
        leave_if_stopped(e)
        chunks = e.field(step, CHUNKS)

        def at_once() -> None:
            third = e.select(e.binary("icmp eq", chunks, HOLDS_STEPS), pool, integer(0))
            refused = e.run(e.field(step, FUNCTION, "ptr"), step, integer(0), third)
            e.set_field(step, FAILURE, e.binary("sub", refused, 1))

        def in_chunks() -> None:
            e.set_field(step, NEXT_CHUNK, integer(0))
            e.set_field(step, NEXT_THREAD, integer(1))  # The caller is thread 0.
            is_shared = e.binary("icmp sgt", e.field(step, THREADS), 1)
            with e.when(is_shared):
                e.run("offer", step, pool)
            e.run("drain", step)
            with e.when(is_shared):
                _withdraw(e, step, e.convert("inttoptr", pool, "ptr"))

        e.either(e.binary("icmp sle", chunks, 1), at_once, in_chunks)
        e.leave_if(e.binary("icmp ne", e.field(step, FAILURE), NO_FAILURE), integer(1))
        loop.carried = [e.place(step, e.field(step, SIZE))]


def _drain(e: Emitter) -> None:
    """Takes chunks in order until none is left, so the first refused item is always found."""
    count, function = e.argument(CHUNKS), e.argument(FUNCTION, "ptr")
    with e.forever():
        leave_if_stopped(e)
        e.leave_if(e.binary("icmp ne", _read(e, ARGS, FAILURE), NO_FAILURE))
        chunk = _update(e, "add", ARGS, NEXT_CHUNK, integer(1))
        e.leave_if(e.binary("icmp sge", chunk, count))
        refused = e.run(function, ARGS, chunk, THREAD)
        with e.when(e.binary("icmp ne", refused, 0)):
            _update(e, "umin", ARGS, FAILURE, e.binary("sub", refused, 1))


def _offer(e: Emitter) -> None:
    pool, step = e.convert("inttoptr", CHUNK, "ptr"), e.convert("ptrtoint", ARGS, "i64")
    with e.loop(integer(0), e.field(pool, HELPERS), 1, [e.argument(THREADS)]) as loop:
        e.leave_if(e.binary("icmp eq", loop.carried[0], 1))
        row = _row(e, pool, loop.index)
        is_idle = _swap_job(e, row, integer(0), step)
        with e.when(is_idle):
            e.run("wake", row)
        loop.carried = [e.binary("sub", loop.carried[0], e.convert("zext", is_idle, "i64"))]


def _withdraw(e: Emitter, step: Value, pool: Value) -> None:
    offered = e.convert("ptrtoint", step, "i64")
    with e.loop(integer(0), e.field(pool, HELPERS), 1) as loop:
        row = _row(e, pool, loop.index)
        _swap_job(e, row, offered, integer(0))
        e.run("wait_for_helper", row, e.binary("add", offered, 1), e.field(pool, NAP_LOCK))


def _wait_for_helper(e: Emitter) -> None:
    taken, nap_lock = CHUNK, THREAD
    with e.forever() as turn:
        e.leave_if(e.binary("icmp ne", _read(e, ARGS, JOB), taken))
        _pause(e)
        with e.when(e.binary("icmp sgt", turn, _SPINS)):
            _python(
                e, "PyThread_acquire_lock_timed", nap_lock, integer(_NAP_MICROSECONDS), integer(0)
            )


def _wait_for_job(e: Emitter) -> None:
    """Whoever clears `ASLEEP` for a helper releases its lock, once."""

    def has_news() -> Value:
        return e.binary(
            "icmp ne", e.binary("or", _read(e, ARGS, JOB), _read(e, ARGS, DISMISSED)), 0
        )

    def is_patient(loop: Loop) -> Value:
        is_expected = e.binary("icmp ne", _read(e, ARGS, EXPECTED), 0)
        spins = e.select(is_expected, integer(_PATIENCE * _SPINS), integer(_SPINS))
        return e.binary("icmp slt", loop.index, spins)

    with e.loop(integer(0), is_patient, 1):
        e.leave_if(has_news())
        _pause(e)
    _update(e, "xchg", ARGS, ASLEEP, integer(1))
    with e.when(has_news()):
        e.leave_if(e.binary("icmp ne", _update(e, "xchg", ARGS, ASLEEP, integer(0)), 0))
    _python(e, "PyThread_acquire_lock", e.argument(LOCK), integer(1))


def _wake(e: Emitter) -> None:
    with e.when(e.binary("icmp ne", _update(e, "xchg", ARGS, ASLEEP, integer(0)), 0)):
        _python(e, "PyThread_release_lock", e.argument(LOCK))


def _serve(e: Emitter) -> None:
    with e.forever():
        e.run("wait_for_job", ARGS)
        e.leave_if(e.binary("icmp ne", _read(e, ARGS, DISMISSED), 0))
        job = _read(e, ARGS, JOB)
        with (
            e.when(e.binary("icmp ne", job, 0)),
            e.when(_swap_job(e, ARGS, job, e.binary("add", job, 1))),
        ):
            step = e.convert("inttoptr", job, "ptr")
            e.run("drain", step, integer(0), _update(e, "add", step, NEXT_THREAD, integer(1)))
            _update(e, "xchg", ARGS, JOB, integer(0))


def _dismiss(e: Emitter) -> None:
    with e.loop(integer(0), e.argument(HELPERS), 1) as loop:
        row = _row(e, ARGS, loop.index)
        _update(e, "xchg", row, DISMISSED, integer(1))
        e.run("wake", row)


def _row(e: Emitter, pool: Value, helper: Value) -> Value:
    return e.place(pool, e.binary("mul", e.binary("add", helper, 1), ROW))


def _read(e: Emitter, fields: Value, position: int) -> Value:
    return e.impure("i64", 0, f"load atomic i64, {e.place(fields, position)} seq_cst, align 8")


def _update(e: Emitter, how: str, fields: Value, position: int, value: Value) -> Value:
    """Gives what was there before."""
    return e.impure("i64", 0, f"atomicrmw {how} {e.place(fields, position)}, {value} seq_cst")


def _swap_job(e: Emitter, row: Value, expected: Value, new: Value) -> Value:
    text = f"cmpxchg {e.place(row, JOB)}, {expected}, {new} seq_cst seq_cst"
    return e.impure("i1", 0, f"extractvalue {e.impure('{i64, i1}', 0, text)}, 1")


def _pause(e: Emitter) -> None:
    if e.target.is_x86:
        e.call("llvm.x86.sse2.pause", None)


def _python(e: Emitter, name: str, *args: Value) -> None:
    """Python's locks serve on every system, and need no GIL."""
    address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
    assert address is not None
    e.invoke(e.at_address(address), *args)
