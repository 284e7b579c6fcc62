"""The stored tensors that one replica has used lately, ready on its device."""

import threading
from collections import OrderedDict
from collections.abc import Iterable

from gradwire.core.store import Entry, charge_for

_MOST_ENTRIES = 4096  # Every second, the directory is asked about each.


class VersionCache:
    """Thread-safe. A version never changes, so an entry can be useless but never wrong."""

    def __init__(self, limit: int) -> None:
        self.used = 0
        self._limit = limit
        self._lock = threading.Lock()
        self._entries: OrderedDict[str, Entry] = OrderedDict()  # Least recently used first.

    def get(self, version: str) -> Entry | None:
        with self._lock:
            if version in self._entries:
                self._entries.move_to_end(version)
            return self._entries.get(version)

    def add(self, version: str, entry: Entry) -> None:
        with self._lock:
            self._drop(version)
            self._entries[version] = entry
            self.used += charge_for(entry.spec)
            while self.used > self._limit or len(self._entries) > _MOST_ENTRIES:
                self._drop(next(iter(self._entries)))

    def versions(self) -> list[str]:
        with self._lock:
            return list(self._entries)

    def discard(self, versions: Iterable[str]) -> None:
        with self._lock:
            for version in versions:
                self._drop(version)

    def _drop(self, version: str) -> None:
        if (entry := self._entries.pop(version, None)) is not None:
            self.used -= charge_for(entry.spec)
