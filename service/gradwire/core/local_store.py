"""The store of a single process, and the bookkeeping that a cluster's store shares with it."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from heapq import heapify, heappop, heappush
from itertools import islice
from typing import Generic, NamedTuple, Protocol, TypeVar
from weakref import WeakKeyDictionary

from gradwire.core.documents import StoredEntry
from gradwire.core.errors import StoreFullError, UnknownTensorError
from gradwire.core.listings import describe_stored
from gradwire.core.sizes import format_size
from gradwire.core.store import Entry, charge_for
from gradwire_ops.errors import OverloadedError, unknown_name
from gradwire_ops.tensor.values import Tensor, TensorSpec

_MOST_NAMES_COMPARED = 64


class _Described(Protocol):
    @property
    def spec(self) -> TensorSpec: ...

    @property
    def device(self) -> str: ...


E = TypeVar("E", bound=_Described)


class _Slot(NamedTuple, Generic[E]):
    entry: E
    charge: int
    ttl: float | None
    expires: float


class Ledger(Generic[E]):
    """Names, room and expiry. An entry is a tensor, or stands for one that is kept elsewhere.

    A tensor that was replaced or deleted takes up room until the last request lets go of it.
    """

    def __init__(self, limit: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.limit = limit
        self.used = 0
        self._clock = clock
        self._lock = threading.Lock()
        self._tenants: dict[str, dict[str, _Slot[E]]] = {}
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

    def check_room(self, tenant: str, charges: Mapping[str, int]) -> None:
        with self._lock:
            self._check_room(tenant, charges)

    def enter(self, tenant: str, name: str, entry: E, ttl: float | None) -> None:
        charge = charge_for(entry.spec)
        with self._lock:
            self._check_room(tenant, {name: charge})
            self._set(tenant, name, self._slot(entry, charge, ttl))

    def enter_all(self, tenant: str, entries: Mapping[str, E]) -> None:
        charges = {name: charge_for(entry.spec) for name, entry in entries.items()}
        with self._lock:
            self._check_room(tenant, charges)
            slots = self._slots(tenant)
            for name, entry in entries.items():
                ttl = slots[name].ttl if name in slots else None
                self._set(tenant, name, self._slot(entry, charges[name], ttl))

    def delete(self, tenant: str, name: str) -> None:
        with self._lock:
            self._drop_expired()
            if name not in self._slots(tenant):
                raise self._unknown(tenant, name, "name")
            self._set(tenant, name, None)

    def listing(self, tenant: str) -> list[StoredEntry]:
        with self._lock:
            now = self._clock()
            self._drop_expired()
            slots = self._slots(tenant).copy()
        return [
            describe_stored(name, slot.entry.spec, slot.entry.device, slot.expires - now)
            for name, slot in sorted(slots.items())
        ]

    def drop_expired(self) -> None:
        with self._lock:
            self._drop_expired()

    def _slots(self, tenant: str) -> dict[str, _Slot[E]]:
        return self._tenants.setdefault(tenant, {})

    def _slot(self, entry: E, charge: int, ttl: float | None) -> _Slot[E]:
        return _Slot(entry, charge, ttl, math.inf if ttl is None else self._clock() + ttl)

    def _set(self, tenant: str, name: str, slot: _Slot[E] | None) -> None:
        slots = self._slots(tenant)
        old = slots.pop(name, None)
        for snapshot in self._snapshots:
            if snapshot.tenant == tenant:
                snapshot.earlier.setdefault(name, old.entry if old else None)
        if old:
            self.used -= old.charge
            self._expiring -= old.ttl is not None
            self._retired[old.entry] = old.charge
        if slot:
            slots[name] = slot
            self.used += slot.charge
        if slot and slot.ttl is not None:
            self._expiring += 1
            heappush(self._expiries, (slot.expires, tenant, name))
            if len(self._expiries) > 2 * self._expiring:
                self._expiries = list({item for item in self._expiries if self._is_current(*item)})
                heapify(self._expiries)

    def _is_current(self, expires: float, tenant: str, name: str) -> bool:
        slot = self._slots(tenant).get(name)
        return slot is not None and slot.expires == expires

    def _check_room(self, tenant: str, charges: Mapping[str, int]) -> None:
        if not self.limit:
            raise StoreFullError("this server stores no tensors (--max-store 0); send them inline")
        self._drop_expired()
        slots = self._slots(tenant)
        free = self.limit - self.used + sum(slots[name].charge for name in charges if name in slots)
        wanted = sum(charges.values())
        if wanted > free:
            raise StoreFullError(
                f"storing this takes {format_size(wanted)}, and {format_size(free)} of "
                f"{format_size(self.limit)} (--max-store) is free; delete tensors to make room"
            )
        if wanted + sum(self._retired.values()) > free:
            raise OverloadedError(
                "the store's free room is held by replaced tensors that running requests still "
                "use; try again shortly"
            )

    def _drop_expired(self) -> None:
        while self._expiries and self._expiries[0][0] <= self._clock():
            expires, tenant, name = heappop(self._expiries)
            if self._is_current(expires, tenant, name):
                self._set(tenant, name, None)

    def _unknown(self, tenant: str, name: str, field: str) -> UnknownTensorError:
        others = (known for known in reversed(self._slots(tenant)) if known != name)
        detail = unknown_name("stored tensor", name, islice(others, _MOST_NAMES_COMPARED))
        return UnknownTensorError(detail, field)


class LocalStore(Ledger[Entry]):
    remote = False

    def put(self, tenant: str, name: str, tensor: Tensor, ttl: float | None) -> None:
        self.enter(tenant, name, Entry(tensor), ttl)

    def update(self, tenant: str, tensors: Mapping[str, Tensor]) -> None:
        self.enter_all(tenant, {name: Entry(tensor) for name, tensor in tensors.items()})


class _Snapshot(Generic[E]):
    """Free to take: while it is open, writers leave in `earlier` whatever they replace."""

    def __init__(self, store: Ledger[E], tenant: str) -> None:
        self.tenant = tenant
        self.earlier: dict[str, E | None] = {}
        self._store = store

    def read(self, names: Mapping[str, str]) -> dict[str, E]:
        store, earlier, entries = self._store, self.earlier, {}
        with store._lock:
            store._snapshots.discard(self)
            self.earlier, slots = {}, store._slots(self.tenant)
            for field, name in names.items():
                entry = earlier.get(name, slots[name].entry if name in slots else None)
                if entry is None:
                    raise store._unknown(self.tenant, name, field)
                entries[field] = entry
        return entries

    def close(self) -> None:
        if self in self._store._snapshots:
            with self._store._lock:
                self._store._snapshots.discard(self)
            self.earlier.clear()
