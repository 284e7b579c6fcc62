"""The bookkeeping that every store shares, and with it the store in one process's memory."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from heapq import heapify, heappop, heappush
from typing import Any, Generic, TypeAlias
from weakref import WeakKeyDictionary

from gradwire.core.changes import Change
from gradwire.core.documents import StoredEntry
from gradwire.core.errors import StoreFullError
from gradwire.core.listings import describe_stored
from gradwire.core.shelf import E, Footprint, Shelf, Slot
from gradwire.core.sizes import format_size
from gradwire.core.store import Entry, Found, Room, charge_for
from gradwire_ops.errors import OverloadedError

# What a change leaves under each name that it touches.
Edits: TypeAlias = Mapping[str, Slot[E] | None]


class Ledger(Generic[E]):
    """Names, room and expiry.

    A tensor that was replaced or deleted takes up room until the last request lets go of it.
    """

    def __init__(self, room: Room, clock: Callable[[], float] = time.monotonic) -> None:
        self.room = room
        self.used = 0
        self._clock = clock
        # Writers take turns under `_writing`. Readers need only `_lock`, which is held briefly.
        self._writing, self._lock = threading.Lock(), threading.Lock()
        self._shelves: defaultdict[str, Shelf[E]] = defaultdict(Shelf)
        self._snapshots: set[_Snapshot[E]] = set()
        self._retired: WeakKeyDictionary[E, int] = WeakKeyDictionary()
        # A heap of (when, tenant, name). Those of replaced tensors stay until due, or too many.
        self._expiries: list[tuple[float, str, str]] = []
        self._expiring = 0

    def snapshot(self, tenant: str) -> "_Snapshot[E]":
        snapshot = _Snapshot(self, tenant)
        with self._lock:
            self._drop_expired()
            self._snapshots.add(snapshot)
        return snapshot

    def check(self, change: Change[int]) -> None:
        with self._lock:
            self._checked(change, sum(change.entries.values()))

    def commit(self, change: Change[E]) -> None:
        charges = {key: charge_for(entry.spec) for key, entry in change.entries.items()}
        with self._writing:
            with self._lock:
                written, removed = self._checked(change, sum(charges.values()))
                edits: dict[str, Slot[E] | None] = dict.fromkeys(removed)
                now = self._clock()  # Once, so that what is stored together expires together.
                for name, key in written.items():
                    edits[name] = self._slot(change, name, key, charges[key], now)
            self._record(change.tenant, edits)
            with self._lock:
                for name, slot in edits.items():
                    self._set(change.tenant, name, slot)

    def listing(self, tenant: str, name: str | None = None) -> list[StoredEntry]:
        with self._lock:
            now = self._clock()
            self._drop_expired()
            slots = self._shelves[tenant].slots
            listed = {n: slots[n] for n in (slots if name is None else slots.keys() & {name})}
        return [describe_stored(name, listed[name], now) for name in sorted(listed)]

    def drop_expired(self) -> None:
        with self._lock:
            self._drop_expired()

    def _record(self, tenant: str, edits: Edits[E]) -> None:
        """Called before anyone can see the edits. If it raises, they are not made."""

    def _slot(self, change: Change[E], name: str, key: str, charge: int, now: float) -> Slot[E]:
        old = self._shelves[change.tenant].slots.get(name)
        ttl = old.ttl if old and change.renews else change.ttl
        bundle, member = (old.bundle, old.member) if old else (None, "")
        if change.bundle is not None:
            bundle, member = change.bundle, key
        return Slot(change.entries[key], charge, ttl, now + (ttl or math.inf), bundle, member)

    def _set(self, tenant: str, name: str, slot: Slot[E] | None) -> None:
        old = self._shelves[tenant].set(name, slot)
        for snapshot in self._snapshots:
            if snapshot.tenant == tenant:
                snapshot.earlier.setdefault(name, old)
        if old:
            self.used -= old.charge
            self._expiring -= old.ttl is not None
            self._retired[old.entry] = old.charge
        if slot:
            self.used += slot.charge
        if slot and slot.ttl is not None:
            self._expiring += 1
            heappush(self._expiries, (slot.expires, tenant, name))
            if len(self._expiries) > 2 * self._expiring:
                self._expiries = list({item for item in self._expiries if self._is_current(*item)})
                heapify(self._expiries)

    def _is_current(self, expires: float, tenant: str, name: str) -> bool:
        slot = self._shelves[tenant].slots.get(name)
        return slot is not None and slot.expires == expires

    def _checked(self, change: Change[Any], wanted: int) -> Footprint:
        self._drop_expired()
        shelf = self._shelves[change.tenant]
        footprint = shelf.footprint(change)
        if change.entries:
            self._check_room(shelf, wanted, shelf.charged([*footprint.written, *footprint.removed]))
        return footprint

    def _check_room(self, shelf: Shelf[E], wanted: int, freed: int) -> None:
        total, per_tenant = self.room
        if not total:
            raise StoreFullError("this server stores no tensors (--max-store 0); send them inline")
        bounds = [("--max-tenant-store", per_tenant, shelf.used), ("--max-store", total, self.used)]
        for flag, limit, used in bounds:
            # Where a limit has been lowered below what is held, a tensor can still be replaced.
            if limit is not None and wanted > (free := max(limit - used, 0) + freed):
                raise StoreFullError(
                    f"storing this takes {format_size(wanted)}, and {format_size(free)} of "
                    f"{format_size(limit)} ({flag}) is free; delete tensors to make room"
                )
        if wanted + sum(self._retired.values()) > free:
            raise OverloadedError(
                "the store's free room is held by replaced tensors that running requests still "
                "use; try again shortly"
            )

    def _drop_expired(self) -> None:
        now = self._clock()
        while self._expiries and self._expiries[0][0] <= now:
            expires, tenant, name = heappop(self._expiries)
            if self._is_current(expires, tenant, name):
                self._set(tenant, name, None)


class MemoryStore(Ledger[Entry]):
    remote = False
    durable = False

    def close(self) -> None:
        pass


class _Snapshot(Generic[E]):
    """Free to take: while it is open, writers leave in `earlier` whatever they replace."""

    def __init__(self, ledger: Ledger[E], tenant: str) -> None:
        self.tenant = tenant
        self.earlier: dict[str, Slot[E] | None] = {}
        self._ledger = ledger

    def read(
        self,
        names: Mapping[str, str],
        bundle: str | None = None,
        wanted: Callable[[str], bool] = bool,
    ) -> Found[E]:
        ledger = self._ledger
        found: Found[E] = Found({}, {}, [])
        with ledger._lock:
            ledger._snapshots.discard(self)
            earlier, self.earlier, shelf = self.earlier, {}, ledger._shelves[self.tenant]
            for field, name in names.items():
                if (slot := earlier.get(name, shelf.slots.get(name))) is None:
                    raise shelf.unknown_tensor(name, field)
                found.tensors[field] = slot.entry
            if bundle is None:
                return found
            slots = {name: shelf.slots[name] for name in shelf.bundles.get(bundle, ())} | earlier
            members = {s.member: s.entry for s in slots.values() if s and s.bundle == bundle}
            if not members:
                raise shelf.unknown_bundle(bundle)
        found.members.update((name, members[name]) for name in sorted(members) if wanted(name))
        found.others.extend(sorted(members.keys() - found.members.keys()))
        return found

    def close(self) -> None:
        if self in self._ledger._snapshots:
            with self._ledger._lock:
                self._ledger._snapshots.discard(self)
            self.earlier.clear()
