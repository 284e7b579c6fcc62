"""The threads that help with native steps. They wait in native code, and never need the GIL."""

import ctypes
import weakref
from collections.abc import Callable
from threading import Lock, Thread

from gradwire_ops.backends.context import address_of, allocate_fresh
from gradwire_ops.backends.cpu.runtime.interpreter import HELPERS, LOCK, NAP_LOCK, ROW, interpreter
from gradwire_ops.tensor.dtypes import INT64

_LOCK = ctypes.c_void_p
_new_lock = ctypes.PYFUNCTYPE(_LOCK)(("PyThread_allocate_lock", ctypes.pythonapi))
_take_lock = ctypes.PYFUNCTYPE(None, _LOCK, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_free_lock = ctypes.PYFUNCTYPE(None, _LOCK)(("PyThread_free_lock", ctypes.pythonapi))


class _Rows:
    """The pool's memory and locks, which last until its last thread has ended."""

    def __init__(self, helpers: int) -> None:
        self.cells = allocate_fresh(8 * ROW * (helpers + 1)).view(INT64).reshape(-1, ROW)
        locks = [_new_lock() for _ in self.cells]
        for lock in locks:
            _take_lock(lock, 1)
            weakref.finalize(self, _free_lock, lock).atexit = False
        self.cells[:] = 0
        self.cells[0, [HELPERS, NAP_LOCK]] = helpers, locks[0]
        self.cells[1:, LOCK] = locks[1:]

    def serve(self, helper: int, prepare: Callable[[], None]) -> None:
        prepare()
        interpreter().serve.call(address_of(self.cells[helper + 1]), 0, 0)

    def dismiss(self) -> None:
        interpreter().dismiss.call(address_of(self.cells), 0, 0)


class Helpers:
    """They start when first needed, each by calling `prepare`, and end when this is dropped."""

    def __init__(self, count: int, prepare: Callable[[], None]) -> None:
        self._count, self._prepare = count, prepare
        self._address, self._starting = 0, Lock()
        self._threads: list[Thread] = []
        self._rows: _Rows | None = None

    @property
    def address(self) -> int:
        """Of the pool, for the interpreter."""
        if not self._address:
            with self._starting:
                self._address = self._address or self._start()
        return self._address

    def close(self) -> None:
        if self._rows is not None:
            self._rows.dismiss()
        for thread in self._threads:
            thread.join()

    def _start(self) -> int:
        rows = self._rows = _Rows(self._count)
        weakref.finalize(self, rows.dismiss).atexit = False
        for helper in range(self._count):
            thread = Thread(
                None, rows.serve, "gradwire-kernel", (helper, self._prepare), daemon=True
            )
            thread.start()
            self._threads.append(thread)
        return address_of(rows.cells)
