"""Lets a step of a native loop call NumPy, for the few primitives that have no routine."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from gradwire_ops.backends.cpu.codegen.arguments import HEADER
from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.values import ARGS

_ANSWER: ContextVar[Callable[[int], None]] = ContextVar("answer")
_ERRORS: ContextVar[list[BaseException]] = ContextVar("errors")


def _enter(fields: int, number: int, thread: int) -> int:
    try:
        _ANSWER.get()(number)
    except BaseException as error:  # It cannot pass through native code.
        _ERRORS.get().append(error)
        return 1
    return 0


_ENTRY = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(_enter)


class Callback(NamedTuple):
    """Its first field is the number that it calls back with."""

    def write(self, e: Emitter) -> None:
        address = ctypes.cast(_ENTRY, ctypes.c_void_p).value
        assert address is not None
        refused = e.run(e.at_address(address), ARGS, e.argument(HEADER))
        e.leave_if(e.binary("icmp ne", refused, 0), refused)


@contextmanager
def answering(answer: Callable[[int], None]) -> Iterator[None]:
    """Within it, this thread's callbacks go to `answer`. What that raises is raised on leaving."""
    errors: list[BaseException] = []
    tokens = _ANSWER.set(answer), _ERRORS.set(errors)
    try:
        yield
    finally:
        _ANSWER.reset(tokens[0])
        _ERRORS.reset(tokens[1])
    if errors:
        raise errors.pop()
