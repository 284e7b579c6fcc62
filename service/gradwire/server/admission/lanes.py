"""The threads, in lanes for kinds of work, so that no kind holds up another."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from gradwire.core.sizes import MIB
from gradwire.core.ticket import Work
from gradwire.server.admission.waiting import Line, WaitingRoom

_LIGHT_BYTES = 4 * MIB
_LIGHT_THREADS = 4
# Each large job already spreads over every core. More of them only overlap their serial parts.
_FEWEST_HEAVY_THREADS, _MOST_HEAVY_THREADS = 2, 16
_SPARE_THREADS = 3


class Lane:
    """`width` threads for anyone, and a few spare ones for tenants that have none of them."""

    def __init__(self, name: str, width: int, room: WaitingRoom) -> None:
        self.threads = ThreadPoolExecutor(width + _SPARE_THREADS, f"gradwire-{name}")
        self.busy = 0
        self._width = width
        self._held: Counter[str] = Counter()
        self._line = Line(room, may_pass=True)

    def has_room(self, tenant: str) -> bool:
        return self.busy < self._width + (0 if self._held[tenant] else _SPARE_THREADS)

    async def enter(self, tenant: str) -> None:
        taken = False

        def try_take() -> bool:
            nonlocal taken
            if taken := self.has_room(tenant):
                self.busy += 1
                self._held[tenant] += 1
            return taken

        try:
            if self._line.holds(tenant) or not try_take():
                await self._line.wait(tenant, try_take)
        except BaseException:
            if taken:  # Cancelled just as its turn came.
                self.leave(tenant)
            raise

    def leave(self, tenant: str) -> None:
        self.busy -= 1
        self._held[tenant] -= 1
        self._line.serve()


class Lanes:
    """Those who wait for the disk have a room of their own, so a slow one turns no reader away."""

    def __init__(self, cores: int, room: WaitingRoom, writers: WaitingRoom) -> None:
        self._rooms = room, writers
        self.writing = Lane("writing", 1, writers)
        width = min(max(cores, _FEWEST_HEAVY_THREADS), _MOST_HEAVY_THREADS)
        self.heavy = Lane("heavy", width, room)
        self.light = Lane("light", _LIGHT_THREADS, room)
        # Planning holds the GIL, so more threads would only slow the event loop.
        self.planning = Lane("planning", 1, room)

    @property
    def busy(self) -> int:
        return self.heavy.busy + self.light.busy + self.planning.busy + self.writing.busy

    @property
    def waiting(self) -> int:
        return sum(room.waiting for room in self._rooms)

    def choose(self, work: Work, current: Lane | None) -> Lane:
        """Light work is done on whatever thread the request already has."""
        if work.planning:
            return self.planning
        return self.heavy if work.size > _LIGHT_BYTES else current or self.light
