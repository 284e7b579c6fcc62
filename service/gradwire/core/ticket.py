"""What one request may use, and how its work asks for it."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import current_thread, main_thread
from time import perf_counter
from typing import Self, TypeAlias, TypeVar

from gradwire.core.identity import new_request_id
from gradwire.core.memory import MemoryBudget, Reservation
from gradwire.core.sizes import KIB
from gradwire.core.store import DEFAULT_TENANT, Entry
from gradwire_ops.backends.context import RunContext, StopFlag
from gradwire_ops.errors import RefusalError
from gradwire_ops.interruption import interruptible, metered

T = TypeVar("T")

# Within this, a step takes less time than handing it to a thread and back would be worth.
BRIEF_BYTES = 32 * KIB

_PLANNING_STEP = 16 * KIB
# A tenth of a second or more.
_LONG_WORK = 2**28


@dataclass(slots=True)
class Work:
    """What comes next needs a thread. It goes through about `size` bytes, or is `planning`."""

    size: float = 0
    planning: bool = False


@dataclass(slots=True)
class Claim:
    """What comes next needs `nbytes` more memory. After the last, what is spare goes back."""

    nbytes: int
    is_last: bool = True


@dataclass(slots=True)
class Commit:
    """A change to the store, which is made only if the request is still wanted. It comes last."""

    write: Callable[[], None]


# A request's work as plain blocking code, which yields what it needs before it needs it.
Steps: TypeAlias = Generator[Work | Claim | Commit, None, T]


@dataclass(slots=True)
class Record:
    """What is known of a request. `op`, `mode` and `device` are never the user's own text."""

    id: str = field(default_factory=new_request_id)
    tenant: str = DEFAULT_TENANT
    op: str = ""
    mode: str = ""
    device: str = ""
    engine: str = ""
    status: int = 0
    code: str = ""
    bytes_in: int = 0
    bytes_out: int = 0
    ms: dict[str, float] = field(default_factory=dict)  # In each phase.
    _phase: str = ""
    _since: float = 0

    def begin(self, phase: str) -> str:
        """Count the time from now on as `phase`, or not at all. Returns the phase that ends."""
        now, ended = perf_counter(), self._phase
        if ended:
            self.ms[ended] = self.ms.get(ended, 0) + (now - self._since) * 1000
        self._phase, self._since = phase, now
        return ended


class _NoRoomToPlanError(Exception):
    """Carries a refusal out of the compiler, which would take it for a fault of the program."""


class Ticket:
    """One request's memory and stop flag. This kind runs on its caller's thread, and never waits.

    `stored` are the stored tensors that it uses, which stay counted while it holds them.
    """

    def __init__(self, budget: MemoryBudget, record: Record) -> None:
        self.record = record
        self.reservation = Reservation(budget, record.tenant)
        self.stop = StopFlag()
        self.stored: Sequence[Entry] = ()
        # Not pooled: these outputs are the caller's to keep, and must not hold the budget.
        self.context = RunContext(stop=self.stop)

    def __enter__(self) -> Self:
        self.reservation.retain()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop.stop()
        self.reservation.release()

    def finish(self, steps: Steps[T]) -> T:
        while True:
            try:
                need = next(steps)
            except StopIteration as end:
                result: T = end.value
                return result
            if isinstance(need, Claim):
                self.reservation.claim(need.nbytes)
            elif isinstance(need, Commit):
                need.write()
            elif need.size > _LONG_WORK and current_thread() is main_thread():
                return self._finish_elsewhere(steps)

    def _finish_elsewhere(self, steps: Steps[T]) -> T:
        """Python handles Ctrl-C only on the main thread, and not while that runs native code."""
        with ThreadPoolExecutor(1, "gradwire-call") as other:
            try:
                return other.submit(self.finish, steps).result()
            except BaseException:
                self.stop.stop()
                raise

    def checkpoint(self) -> None:
        self.stop.check()

    def reserve(self, nbytes: int) -> None:
        """Take more memory now, or refuse. It is also a point at which abandoned work stops."""
        self.stop.check()
        self.reservation.claim(nbytes)

    def plan(self, make: Callable[[], T]) -> Steps[T]:
        """The result of `make`, which parses or plans, and may be called twice."""
        yield Work(planning=True)
        with self.planning():
            return make()

    @contextmanager
    def planning(self) -> Iterator[None]:
        """Within it graphs take memory as they grow. Afterwards it is the caches' to count."""
        held = claimed = 0

        def hold(nbytes: int) -> None:
            nonlocal held, claimed
            held += nbytes
            if held > claimed:
                more = max(_PLANNING_STEP, held - claimed)
                try:
                    self.reservation.claim(more)
                except RefusalError as refusal:
                    raise _NoRoomToPlanError(refusal) from None
                claimed += more

        try:
            with interruptible(self.checkpoint), metered(hold):
                yield
        except _NoRoomToPlanError as error:
            refusal = error.args[0]
            raise type(refusal)(f"to be planned, {refusal}") from None
        finally:
            self.reservation.unclaim(claimed)
