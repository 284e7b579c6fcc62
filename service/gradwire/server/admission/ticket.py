"""One request's way through the server's limits: memory, threads, the deadline, disconnects."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import perf_counter, thread_time
from typing import Generic, TypeVar

from gradwire.core.errors import DeadlineExceededError
from gradwire.core.memory import TINY_RESERVATION
from gradwire.core.ticket import BRIEF_BYTES, Claim, Commit, Steps, Ticket, Work
from gradwire.server.admission.lanes import Lane
from gradwire.server.admission.upload import Upload
from gradwire.server.request import ClientGoneError, HttpRequest
from gradwire.server.state import State
from gradwire_ops.errors import OverloadedError

T = TypeVar("T")

# Of a thread's own time, before planning outside its lane is given up and joins the line there.
_BRIEF_PLANNING_SECONDS = 0.1


@dataclass(slots=True)
class _Finished(Generic[T]):
    value: T


class _LongPlanningError(Exception):
    pass


class QueuedTicket(Ticket):
    """A ticket that waits for what it needs. It starts on the event loop, and moves if it must."""

    def __init__(self, state: State, request: HttpRequest) -> None:
        super().__init__(state.memory, request.record)
        self.context.allocate = self.reservation.allocate
        self._state = state
        self._request = request
        self._deadline = perf_counter() + state.settings.deadline
        self._lane: Lane | None = None
        self._plans_until: float | None = None

    async def read_body(self, limit: int) -> memoryview:
        """Wait for memory, then read. The deadline runs from when this returns."""
        state, reservation = self._state, self.reservation
        upload = Upload(self._request, limit, state.settings.io_timeout)
        known = upload.length or 0
        reservation.check_possible(known)
        if known > BRIEF_BYTES:
            # With room for a reply of its own size. Without that, bodies alone would fill the
            # budget, and each would be refused only after it had been uploaded.
            roomy = min(2 * known + TINY_RESERVATION, state.memory.shared_capacity)
            try:
                await self._enter(max(known, roomy))
            except DeadlineExceededError:
                raise OverloadedError(
                    "other requests kept the memory that this body needs; try again shortly"
                ) from None
        body = await upload.read(reservation)
        self._deadline = perf_counter() + state.settings.deadline
        return body

    async def run(self, steps: Steps[T]) -> T:
        need = self._advance(steps)
        while not isinstance(need, _Finished):
            if isinstance(need, Work):
                need = await self._unless_abandoned(self._on_thread(steps, need))
                continue
            if isinstance(need, Claim):
                self.reservation.shrink(0)
                await self._enter(self.reservation.needed + need.nbytes)
                self.reservation.claim(need.nbytes)
            elif perf_counter() > self._deadline:
                raise self._late()
            elif self._state.store.durable:
                await self._write_to_disk(need)
            else:
                await self._state.use_store(need.write)
            need = self._advance(steps)
        return need.value

    def plan(self, make: Callable[[], T]) -> Steps[T]:
        """Only planning tells how long it takes, so if its lane is full it is tried elsewhere."""
        lane = self._state.lanes.planning
        if self._lane is None:
            yield Work(planning=lane.has_room(self.record.tenant))
        if self._lane is not lane:
            self._plans_until = thread_time() + _BRIEF_PLANNING_SECONDS
            try:
                with self.planning():
                    return make()
            except _LongPlanningError:
                pass
            finally:
                self._plans_until = None
        return (yield from super().plan(make))

    def checkpoint(self) -> None:
        self.stop.check()
        if self._plans_until is not None and thread_time() > self._plans_until:
            raise _LongPlanningError

    def _advance(self, steps: Steps[T]) -> Work | Claim | Commit | _Finished[T]:
        """Run to the end, or to a need that this thread cannot meet."""
        while True:
            self.stop.check()
            try:
                need = next(steps)
            except StopIteration as end:
                return _Finished(end.value)
            if isinstance(need, Claim):
                met = self._claim_now(need)
            else:
                lane = self._lane
                met = isinstance(need, Work) and self._state.lanes.choose(need, lane) is lane
            if not met:
                return need

    def _claim_now(self, claim: Claim) -> bool:
        """False if the request should wait its turn. One that holds memory is refused instead."""
        reservation = self.reservation
        total = reservation.needed + claim.nbytes
        if reservation.needed < TINY_RESERVATION < total and total > reservation.granted:
            reservation.check_possible(claim.nbytes)
            if not self._state.gate.try_enter(reservation, total):
                return False
        reservation.claim(claim.nbytes)
        if claim.is_last and reservation.granted - total > 2 * TINY_RESERVATION:
            reservation.shrink(total)
        return True

    async def _on_thread(self, steps: Steps[T], work: Work) -> Work | Claim | Commit | _Finished[T]:
        lane, loop = self._state.lanes.choose(work, None), asyncio.get_running_loop()

        def resume() -> Work | Claim | Commit | _Finished[T]:
            self.record.begin(phase)
            return self._advance(steps)

        def leave() -> None:
            self._lane = None
            lane.leave(self.record.tenant)
            self.reservation.release()

        def on_done(_: object) -> None:
            try:
                loop.call_soon_threadsafe(leave)
            except RuntimeError:  # The loop has closed.
                leave()

        phase = self.record.begin("queue")
        await lane.enter(self.record.tenant)
        # The thread and the memory are held until the work ends, even if nobody waits for it.
        self._lane = lane
        self.reservation.retain()
        running = lane.threads.submit(resume)
        running.add_done_callback(on_done)
        return await asyncio.wrap_future(running)

    async def _write_to_disk(self, commit: Commit) -> None:
        """Only the wait for a turn can be given up. A write that has begun is seen through."""
        lane, tenant = self._state.lanes.writing, self.record.tenant
        await self._unless_abandoned(lane.enter(tenant))
        writing = asyncio.wrap_future(lane.threads.submit(commit.write))
        writing.add_done_callback(lambda _: lane.leave(tenant))
        await asyncio.shield(writing)

    async def _enter(self, total: int) -> None:
        gate = self._state.gate
        if not gate.try_enter(self.reservation, total):
            phase = self.record.begin("queue")
            await self._unless_abandoned(gate.wait(self.record.tenant, self.reservation, total))
            self.record.begin(phase)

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
        request = self._request
        if request.body_pending:
            connection = request.connection
            await (connection.wait_lost() if connection else asyncio.Event().wait())
        else:
            while (await request.receive())["type"] != "http.disconnect":
                pass
        if not timeout.expired():
            timeout.reschedule(0)

    def _late(self) -> DeadlineExceededError:
        return DeadlineExceededError(
            f"no result within {self._state.settings.deadline:g} s (--deadline), so the work "
            "was stopped and nothing was stored; split it into smaller requests"
        )
