"""Device memory, kept for reuse and held within a limit.

CuPy's pool splits its blocks, so one small stored tensor can pin a large block and make requests
that fit fail from then on. These blocks are never split: all that is not in use can be freed.
"""

from collections import deque
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock

from gradwire_ops.backends.cuda.device.driver import Driver
from gradwire_ops.errors import OverBudgetError, OverloadedError

_SMALLEST = 512
_CLASSES_PER_DOUBLING = 16


class GpuBudgetError(OverBudgetError):
    """Work that would not fit in the GPU's pool even if it were alone there."""

    @classmethod
    def of(cls, device: str, needed: int, limit: int) -> "GpuBudgetError":
        return cls(
            f"this needs at least {needed:,} bytes on {device}, whose limit is {limit:,} "
            "(--max-gpu-memory); send less at once, or use device 'cpu'"
        )


@dataclass(eq=False)
class Borrower:
    """One stream's turn. Until it has `finished`, queued work may use blocks that it let go."""

    nbytes: int = 0
    finished: bool = False


class Block:
    __slots__ = ("_borrower", "_pool", "address", "nbytes")

    def __init__(self, pool: "DevicePool", borrower: Borrower, address: int, nbytes: int) -> None:
        self._pool, self._borrower = pool, borrower
        self.address, self.nbytes = address, nbytes

    def __del__(self) -> None:
        self._pool.give_back(self.address, self.nbytes, self._borrower)


@lru_cache(1024)
def block_size(nbytes: int) -> int:
    step = max((1 << nbytes.bit_length()) // (2 * _CLASSES_PER_DOUBLING), _SMALLEST)
    return max(-(-nbytes // step), 1) * step


class DevicePool:
    def __init__(self, device: str, driver: Driver, limit: int) -> None:
        self.limit = limit
        self._device, self._driver = device, driver
        self._lock = Lock()
        # A finalizer may run while its own thread holds the lock, so it only appends here.
        self._returned: deque[tuple[int, int, Borrower]] = deque()
        self._idle: dict[int, list[tuple[int, Borrower]]] = {}
        self._used = self._most_used = self._held = 0
        self._closed = False

    @property
    def used_bytes(self) -> int:
        with self._lock:
            self._collect()
            return self._used

    def take(self, nbytes: int, borrower: Borrower) -> Block:
        size = block_size(nbytes)
        with self._lock:
            self._collect()
            address = self._reuse(size, borrower) or self._fresh(size, borrower)
            self._used += size
            borrower.nbytes += size
        return Block(self, borrower, address, size)

    def give_back(self, address: int, size: int, borrower: Borrower) -> None:
        if self._closed:
            self._driver.free(address)
        else:
            self._returned.append((address, size, borrower))

    def trim(self) -> None:
        with self._lock:
            self._collect()
            self._free_idle()

    def close(self) -> None:
        self._closed = True
        self.trim()

    def _collect(self) -> None:
        while self._returned:
            address, size, borrower = self._returned.popleft()
            self._idle.setdefault(size, []).append((address, borrower))
            self._used -= size
            borrower.nbytes -= size

    def _reuse(self, size: int, borrower: Borrower) -> int | None:
        idle = self._idle.get(size, [])
        for at in reversed(range(len(idle))):
            if idle[at][1] is borrower or idle[at][1].finished:
                return idle.pop(at)[0]
        return None

    def _fresh(self, size: int, borrower: Borrower) -> int:
        if borrower.nbytes + size > self.limit:
            raise GpuBudgetError.of(self._device, borrower.nbytes + size, self.limit)
        if self._used + size > self.limit:
            raise OverloadedError(
                f"{self._device} has no room for {size:,} more bytes: stored tensors and other "
                f"requests hold {self._used - borrower.nbytes:,} of {self.limit:,} "
                "(--max-gpu-memory); try again, or delete tensors"
            )
        # Ever-new sizes must not fill a GPU that other processes may share.
        self._most_used = max(self._most_used, self._used + size)
        if self._held + size > min(self.limit, 2 * self._most_used):
            self._free_idle()
        address = self._driver.malloc(size)
        if address is None:
            self._free_idle()
            address = self._driver.malloc(size)
        if address is None:
            raise OverloadedError(
                f"{self._device} is full: it could not give {size:,} more bytes while this "
                f"server held {self._used:,}; try again"
            )
        self._held += size
        return address

    def _free_idle(self) -> None:
        for idle in self._idle.values():
            for address, _ in idle:
                self._driver.free(address)
        self._idle.clear()
        self._held = self._used
