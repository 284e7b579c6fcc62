"""Where requests wait: for memory, and for a worker thread. One limit covers all who wait.

Everything here runs on the event loop, except where it says otherwise.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from gradwire.core.memory import SMALL_RESERVATION, Memory, Reservation
from gradwire_ops.errors import OverloadedError

T = TypeVar("T")


class WaitingRoom:
    def __init__(self, limit: int) -> None:
        self.waiting = 0
        self._limit = limit

    def __enter__(self) -> None:
        if self.waiting >= self._limit:
            raise OverloadedError(
                f"the server is busy, and {self._limit} requests (--max-queue) are waiting "
                "already; try again shortly"
            )
        self.waiting += 1

    def __exit__(self, *error: object) -> None:
        self.waiting -= 1


class _Line:
    """First come, first served: only the first in line tries for the resource."""

    def __init__(self, room: WaitingRoom) -> None:
        self._room = room
        self._turns: deque[asyncio.Event] = deque()

    def __bool__(self) -> bool:
        return bool(self._turns)

    async def wait(self, try_take: Callable[[], bool]) -> None:
        with self._room:
            turn = asyncio.Event()
            self._turns.append(turn)
            try:
                while self._turns[0] is not turn or not try_take():
                    await turn.wait()
                    turn.clear()
            finally:
                self._turns.remove(turn)
                self.wake()

    def wake(self) -> None:
        if self._turns:
            self._turns[0].set()


class MemoryGate:
    def __init__(self, memory: Memory, room: WaitingRoom) -> None:
        self._line = _Line(room)
        self._loop: asyncio.AbstractEventLoop | None = None
        memory.on_release = self._wake_from_any_thread

    def try_enter(self, reservation: Reservation, total: int) -> bool:
        """Small requests pass those who wait, and have memory set apart for that."""
        return (total <= SMALL_RESERVATION or not self._line) and reservation.try_grant(total)

    async def wait(self, reservation: Reservation, total: int) -> None:
        """`reservation` must be empty: holders that waited for each other would wait for ever."""
        self._loop = asyncio.get_running_loop()
        await self._line.wait(lambda: reservation.try_grant(total))

    def _wake_from_any_thread(self) -> None:
        if self._line and self._loop is not None:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._line.wake)


class Lane:
    """A fixed number of threads. Large and small work have a lane each, so neither blocks both."""

    def __init__(self, name: str, width: int, room: WaitingRoom) -> None:
        self.busy = 0
        self._width = width
        self._line = _Line(room)
        self._threads = ThreadPoolExecutor(width, f"gradwire-{name}")

    async def enter(self) -> None:
        """Take a thread. `run` must follow at once."""
        if self._line or not self._try_take():
            await self._line.wait(self._try_take)

    def run(self, work: Callable[[], T], reservation: Reservation) -> "asyncio.Future[T]":
        """The thread and the reservation are held until `work` ends, even if nobody waits."""
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[T] = loop.create_future()

        def finish(settle: Callable[[Any], None], value: object) -> None:
            self.busy -= 1
            self._line.wake()
            reservation.release()
            if not outcome.cancelled():
                settle(value)

        def on_thread() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                try:
                    result = work()
                except Exception as error:
                    loop.call_soon_threadsafe(finish, outcome.set_exception, error)
                else:
                    loop.call_soon_threadsafe(finish, outcome.set_result, result)

        reservation.retain()
        self._threads.submit(on_thread)
        return outcome

    def close(self) -> None:
        self._threads.shutdown()

    def _try_take(self) -> bool:
        if self.busy == self._width:
            return False
        self.busy += 1
        return True
