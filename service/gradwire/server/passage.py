"""One request's way through the server's limits: memory, threads, the deadline, disconnects."""

import asyncio
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Self, TypeVar

from gradwire.core.errors import DeadlineExceededError
from gradwire.core.memory import Reservation
from gradwire.core.sizes import KIB, MIB
from gradwire.server import upload
from gradwire.server.connection import connection_of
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

    async def claim_rest(self, nbytes: int) -> None:
        """Take the last of the memory that the request needs, and return any that it does not."""
        reservation = self.reservation
        reservation.check_possible(nbytes)
        total = reservation.needed + nbytes
        if total > reservation.granted and reservation.needed < _NEGLIGIBLE:
            reservation.shrink(0)
            await self._enter(total)
        reservation.claim(nbytes)
        if reservation.granted - total > 2 * _HEADROOM_BYTES:
            reservation.shrink(total)

    async def on_thread(self, work: Callable[[], T], size: float) -> T:
        """`size` is about how many bytes the work goes through, and picks its lane."""
        lane = self._service.light if size <= _LIGHT_BYTES else self._service.heavy

        async def in_turn() -> T:
            queued = perf_counter()
            try:
                await lane.enter()
            finally:
                self._exchange.record.add_time("queue", queued)
            return await lane.run(work, self.reservation)

        return await self._unless_abandoned(in_turn())

    def check_deadline(self) -> None:
        if perf_counter() > self._deadline:
            raise self._late()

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
            connection = connection_of(exchange.scope)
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
