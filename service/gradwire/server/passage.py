"""One request's way through the server's limits: memory, threads, the deadline, disconnects."""

import asyncio
from collections.abc import Awaitable, Generator
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Generic, Self, TypeAlias, TypeVar

from gradwire.core.errors import DeadlineExceededError
from gradwire.core.memory import Reservation
from gradwire.core.sizes import KIB, MIB
from gradwire.server import upload
from gradwire.server.admission import Lane
from gradwire.server.exchange import ClientGoneError, Exchange
from gradwire.server.service import Service
from gradwire_ops.backends.context import StopFlag
from gradwire_ops.errors import OverloadedError

T = TypeVar("T")

# A body is admitted with room for a reply of its own size. Without that, bodies alone would fill
# the budget, and each would be refused only after it had been uploaded.
_HEADROOM_FACTOR = 2
_HEADROOM_BYTES = 64 * KIB
# A request that has claimed this little holds no more than a socket's buffer does.
_NEGLIGIBLE = 64 * KIB
_LIGHT_BYTES = 4 * MIB


@dataclass(slots=True)
class Work:
    """What comes next goes through about `size` bytes, so it needs a thread of the right lane."""

    size: float


@dataclass(slots=True)
class Claim:
    """What comes next needs `nbytes` more memory, and nothing after it will ask for any."""

    nbytes: int


@dataclass(slots=True)
class _Finished(Generic[T]):
    value: T


# A request's work as plain blocking code, which yields what it needs before it needs it.
Steps: TypeAlias = Generator[Work | Claim, None, T]


class Passage:
    def __init__(self, service: Service, exchange: Exchange) -> None:
        self.reservation = Reservation(service.memory)
        self.stop = StopFlag()
        self._service = service
        self._exchange = exchange
        self._deadline = perf_counter() + service.settings.deadline

    def __enter__(self) -> Self:
        self.reservation.retain()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop.stop()
        self.reservation.release()

    async def read_body(self, limit: int) -> memoryview:
        """Wait for memory, then read. The deadline runs from when this returns."""
        exchange, reservation, memory = self._exchange, self.reservation, self._service.memory
        length = upload.declared_length(exchange, limit)
        known = length or 0
        reservation.check_possible(known)
        roomy = min(known * _HEADROOM_FACTOR + _HEADROOM_BYTES, memory.shared_capacity)
        try:
            await self._enter(max(known, roomy))
        except DeadlineExceededError:
            raise OverloadedError(
                "other requests kept the memory that this body needs; try again shortly"
            ) from None
        reservation.claim(known)
        if length is None:
            body = await upload.read_chunked(exchange, limit, reservation)
        else:
            body = await upload.read_sized(exchange, length, reservation)
        self._deadline = perf_counter() + self._service.settings.deadline
        return body

    def reserve(self, nbytes: int) -> None:
        """For a decoder, on any thread: also a point at which abandoned work stops."""
        self.stop.check()
        self.reservation.claim(nbytes)

    async def run(self, steps: Steps[T]) -> T:
        """Start on the event loop, and move only when a step cannot be served where they are.

        Past the deadline it raises, so a caller may store the result at once.
        """
        state = self._advance(steps, None)
        while not isinstance(state, _Finished):
            if isinstance(state, Work):
                state = await self._unless_abandoned(self._on_thread(steps, self._lane(state)))
            else:
                self.reservation.shrink(0)
                await self._enter(self.reservation.needed + state.nbytes)
                self.reservation.claim(state.nbytes)
                state = self._advance(steps, None)
        if perf_counter() > self._deadline:
            raise self._late()
        return state.value

    def _advance(self, steps: Steps[T], lane: Lane | None) -> Work | Claim | _Finished[T]:
        """Run to the end, or to a need that this thread cannot meet. No lane is the loop."""
        while True:
            self.stop.check()
            try:
                need = next(steps)
            except StopIteration as end:
                return _Finished(end.value)
            if isinstance(need, Claim):
                if not self._claim_now(need.nbytes):
                    return need
            elif lane not in (self._service.heavy, self._lane(need)):
                return need

    def _claim_now(self, nbytes: int) -> bool:
        """False if the request should wait its turn. One that holds memory is refused instead."""
        reservation = self.reservation
        total = reservation.needed + nbytes
        if total > reservation.granted and reservation.needed < _NEGLIGIBLE:
            reservation.check_possible(nbytes)
            if not self._service.gate.try_enter(reservation, total):
                return False
        reservation.claim(nbytes)
        if reservation.granted - total > 2 * _HEADROOM_BYTES:
            reservation.shrink(total)
        return True

    def _lane(self, work: Work) -> Lane:
        return self._service.light if work.size <= _LIGHT_BYTES else self._service.heavy

    async def _on_thread(self, steps: Steps[T], lane: Lane) -> Work | Claim | _Finished[T]:
        queued = perf_counter()
        try:
            await lane.enter()
        finally:
            self._exchange.record.add_time("queue", queued)
        return await lane.run(partial(self._advance, steps, lane), self.reservation)

    async def _enter(self, total: int) -> None:
        gate = self._service.gate
        if not gate.try_enter(self.reservation, total):
            queued = perf_counter()
            try:
                await self._unless_abandoned(gate.wait(self.reservation, total))
            finally:
                self._exchange.record.add_time("queue", queued)

    async def _unless_abandoned(self, waiting: Awaitable[T]) -> T:
        """Gives up the moment the deadline passes or the client goes, whatever threads do."""
        timeout = asyncio.timeout(self._deadline - perf_counter())
        watcher = asyncio.create_task(self._expire_when_gone(timeout))
        try:
            async with timeout:
                return await waiting
        except TimeoutError:
            raise ClientGoneError if watcher.done() else self._late() from None
        finally:
            watcher.cancel()

    async def _expire_when_gone(self, timeout: asyncio.Timeout) -> None:
        exchange = self._exchange
        if exchange.body_pending:
            connection = exchange.connection
            await (connection.wait_lost() if connection else asyncio.Event().wait())
        else:
            while (await exchange.receive())["type"] != "http.disconnect":
                pass
        if not timeout.expired():
            timeout.reschedule(0)

    def _late(self) -> DeadlineExceededError:
        return DeadlineExceededError(
            f"no result within {self._service.settings.deadline:g} s (--deadline), so the work "
            "was stopped and nothing was stored; split it into smaller requests"
        )
