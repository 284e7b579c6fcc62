"""Lets a caller abandon tracing and planning, which take seconds for the largest programs.

The check is ambient because what these stages build is cached, and must not refer to one caller.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_CHECK: ContextVar[Callable[[], None]] = ContextVar("check", default=lambda: None)


@contextmanager
def interruptible(check: Callable[[], None]) -> Iterator[None]:
    """Within it, every `checkpoint` on this thread calls `check`, which interrupts by raising."""
    token = _CHECK.set(check)
    try:
        yield
    finally:
        _CHECK.reset(token)


def checkpoint() -> None:
    _CHECK.get()()
