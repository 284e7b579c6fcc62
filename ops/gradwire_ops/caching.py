"""A thread-safe cache that is bounded by the memory its entries are estimated to hold."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from threading import Lock
from typing import Generic, TypeVar

V = TypeVar("V")


@dataclass(frozen=True)
class CacheStats:
    hits: int
    misses: int
    entries: int
    nbytes: int


@dataclass(slots=True)
class _Entry(Generic[V]):
    key: Hashable
    value: V
    nbytes: int


class BoundedCache(Generic[V]):
    """Drops the least recently used entries first."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.evictions = 0
        self._entries: OrderedDict[Hashable, _Entry[V]] = OrderedDict()
        self._lock = Lock()
        self._nbytes = self._hits = self._misses = 0

    def get(self, key: Hashable, count_miss: bool = True) -> V | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                self._misses += count_miss
                return None
            self._entries.move_to_end(entry.key)  # The very key, which needs no comparing.
            self._hits += 1
            return entry.value

    def put(self, key: Hashable, value: V, nbytes: int) -> V:
        """Returns `value`, which is not kept if it alone exceeds the bound."""
        dropped = []  # Freed once the lock is released: a finalizer may be slow.
        with self._lock:
            if nbytes <= self.max_bytes and key not in self._entries:
                self._entries[key] = _Entry(key, value, nbytes)
                self._nbytes += nbytes
                while self._nbytes > self.max_bytes:
                    dropped.append(self._entries.popitem(last=False)[1])
                    self._nbytes -= dropped[-1].nbytes
                    self.evictions += 1
        return value

    def keys(self) -> list[Hashable]:
        with self._lock:
            return list(self._entries)

    def discard(self, keys: Iterable[Hashable]) -> None:
        with self._lock:
            dropped = [self._entries.pop(key) for key in keys if key in self._entries]
            self._nbytes -= sum(entry.nbytes for entry in dropped)

    def stats(self) -> CacheStats:
        with self._lock:
            return CacheStats(self._hits, self._misses, len(self._entries), self._nbytes)
