import itertools
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from gradwire.core.changes import Change
from gradwire.core.errors import StoreFullError, UnknownTensorError
from gradwire.core.ledger import MemoryStore
from gradwire.core.store import Entry, Room
from gradwire_ops.errors import OverloadedError
from gradwire_ops.tensor.sparse import coo


class Store(MemoryStore):
    def __init__(self, limit, *clock, per_tenant=None):
        super().__init__(Room(limit, per_tenant), *clock)

    def put(self, tenant, name, tensor, ttl):
        self.commit(Change(tenant, {name: Entry(tensor)}, ttl=ttl))

    def update(self, tenant, tensors, **more):
        entries = {name: Entry(tensor) for name, tensor in tensors.items()}
        self.commit(Change(tenant, entries, renews="bundle" not in more, **more))

    def delete(self, tenant, name):
        self.commit(Change(tenant, deleted=name))


def tensor(fill, nbytes=4096):
    return np.full(nbytes, fill, np.uint8)


def read(snapshot, name):
    return snapshot.read({"field": name}).tensors["field"].tensor[0]


def names(store, tenant="t"):
    return [listed["name"] for listed in store.listing(tenant)]


def test_a_snapshot_sees_neither_later_changes_nor_later_names():
    store = Store(2**20)
    store.update("t", {"a": tensor(1), "b": tensor(2)})
    snapshots = [store.snapshot("t") for _ in range(3)]
    store.put("t", "a", tensor(3), None)
    store.put("t", "a", tensor(4), None)
    store.delete("t", "b")
    store.put("t", "c", tensor(5), None)
    assert (read(snapshots[0], "a"), read(snapshots[1], "b")) == (1, 2)
    with pytest.raises(UnknownTensorError):
        read(snapshots[2], "c")
    assert read(store.snapshot("t"), "a") == 4


def test_an_update_that_does_not_fit_changes_nothing():
    store = Store(8192)
    store.put("t", "a", tensor(1), None)
    with pytest.raises(StoreFullError):
        store.update("t", {"a": tensor(2), "b": tensor(2), "c": tensor(2)})
    assert (names(store), read(store.snapshot("t"), "a"), store.used) == (["a"], 1, 4096)


def test_a_full_store_can_still_replace():
    store = Store(4096)
    for fill in range(3):
        store.put("t", "a", tensor(fill), None)
    assert read(store.snapshot("t"), "a") == 2


def test_a_deleted_tensor_takes_room_until_its_last_user_is_done():
    store = Store(4096)
    store.put("t", "a", tensor(1), None)
    in_use = store.snapshot("t").read({"x": "a"})
    store.delete("t", "a")
    with pytest.raises(OverloadedError):
        store.put("t", "b", tensor(2), None)
    del in_use
    store.put("t", "b", tensor(2), None)
    assert names(store) == ["b"]


def test_empty_tensors_cannot_be_stored_without_end():
    store = Store(4096)
    with pytest.raises(StoreFullError):
        store.update("t", {str(n): tensor(0, 0) for n in range(5)})


def test_sparse_indices_are_charged_with_room_for_their_analyses():
    store = Store(2**20)
    store.put("t", "s", coo([9, 9], np.zeros((2, 100), np.int64), np.zeros(100, np.float32)), None)
    assert store.used == 400 + 4 * 1600


def test_an_update_renews_the_time_to_live_and_a_put_sets_it():
    clock = SimpleNamespace(now=0)
    store = Store(2**20, lambda: clock.now)
    for name in ("expires", "renewed", "made-permanent"):
        store.put("t", name, tensor(1), 10)
    clock.now = 8
    store.update("t", {"renewed": tensor(2)})
    store.put("t", "made-permanent", tensor(2), None)
    clock.now = 12
    listing = [(listed["name"], listed["expires_in"]) for listed in store.listing("t")]
    assert listing == [("made-permanent", None), ("renewed", 6)]
    clock.now = 18
    store.drop_expired()
    assert store.used == 4096


def test_expiry_costs_what_expires_however_many_tensors_are_stored():
    def lines_run_to_expire_ten(count):
        clock = SimpleNamespace(now=0)
        store, lines = Store(2**30, lambda: clock.now), itertools.count()
        for number in range(count):
            store.put("t", str(number), tensor(0, 1), number + 1)

        def trace(*event):
            next(lines)
            return trace

        sys.settrace(trace)
        try:
            for clock.now in range(1, 11):
                store.snapshot("t").close()
        finally:
            sys.settrace(None)
        assert store.used == (count - 10) * 1024
        return next(lines)

    assert lines_run_to_expire_ten(11_000) < 2 * lines_run_to_expire_ten(20)


def test_renewing_a_tensor_leaves_nothing_behind():
    store = Store(2**20)
    store.put("t", "a", tensor(1, 1), 3600)
    tracemalloc.start()
    try:
        for _ in range(5000):
            store.update("t", {"a": tensor(2, 1)})
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 50_000  # A record of each renewal would take ten times that.


def test_tenants_do_not_learn_each_others_names():
    store = Store(2**20)
    store.put("alice", "secret", tensor(1), None)
    with pytest.raises(UnknownTensorError) as refusal:
        read(store.snapshot("bob"), "secre")
    assert "secret" not in refusal.value.detail
    assert names(store, "bob") == []


def test_a_snapshot_sees_a_bundle_as_it_was():
    store = Store(2**20)
    store.update("t", {"a": tensor(1), "b": tensor(2)}, bundle="m")
    before = store.snapshot("t")
    store.update("t", {"b": tensor(3), "c": tensor(4)}, bundle="m")
    for snapshot, want in (before, {"a": 1, "b": 2}), (store.snapshot("t"), {"b": 3, "c": 4}):
        assert {m: x.tensor[0] for m, x in snapshot.read({}, "m").members.items()} == want


def test_a_bundle_may_reuse_the_room_of_the_members_that_it_drops():
    store = Store(8192)
    store.update("t", {"a": tensor(1), "b": tensor(1)}, bundle="m")
    store.update("t", {"c": tensor(2), "d": tensor(2)}, bundle="m")
    assert names(store) == ["m.c", "m.d"]


def test_a_bundle_expires_at_one_moment():
    store = Store(2**20, itertools.count().__next__)
    store.update("t", dict.fromkeys("abcdef", tensor(1)), bundle="m", ttl=9)
    assert {len(names(store)) for _ in range(9)} == {6, 0}


def test_a_tenant_cannot_take_more_than_its_share():
    store = Store(16384, per_tenant=8192)
    store.update("alice", {"a": tensor(1), "b": tensor(1)})
    with pytest.raises(StoreFullError, match="--max-tenant-store"):
        store.put("alice", "c", tensor(1), None)
    store.update("bob", {"a": tensor(1), "b": tensor(1)})
    with pytest.raises(StoreFullError, match="--max-store"):
        store.put("carol", "a", tensor(1), None)
