"""The durable store in process: what it keeps, and what it refuses to open."""

import random
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from gradwire.core.changes import Change
from gradwire.core.errors import StoreFullError
from gradwire.core.store import Entry, Room
from gradwire.disk.folder import DATABASE_FILE, FolderError
from gradwire.disk.store import DurableStore
from gradwire_ops.tensor.dtypes import BY_NAME
from gradwire_ops.tensor.sparse import Sparse, coo, csr

# Written by the first release that had --store-dir. It is never written again.
FORMAT_1 = Path(__file__).with_name("format-1")
YEAR_2100 = 4_102_444_800


def opened(folder, limit=2**30, now=None, move=None):
    return closing(DurableStore(folder, Room(limit), move, *([now] if now else [])))


def put(store, tenant="t", **options):
    tensors = options.pop("tensors")
    store.commit(Change(tenant, {name: Entry(x) for name, x in tensors.items()}, **options))


def plain(tensor):
    if isinstance(tensor, Sparse):
        indices = {name: plain(array) for name, array in tensor.pattern.fields.items()}
        return tensor.shape, indices, plain(tensor.values)
    return str(tensor.dtype), tensor.shape, tensor.tobytes()


def contents(store, tenant="t"):
    listed = store.listing(tenant)
    found = store.snapshot(tenant).read({x["name"]: x["name"] for x in listed}).tensors
    return {x["name"]: (x["version"], x["bundle"], plain(found[x["name"]].tensor)) for x in listed}


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(FORMAT_1, tmp_path / "store"))


def test_format_1_opens_whole(folder):
    with opened(folder, now=lambda: YEAR_2100 - 60) as store:
        assert contents(store, "default") == {
            "w": ("version-of-w", None, plain(np.float32([[1, 2], [3, -np.inf]]))),
            "half": ("version-of-half", None, plain(np.array(1.5, ml_dtypes.bfloat16))),
            "brief": ("version-of-brief", None, plain(np.array([True, False]))),
        }
        assert [x["expires_in"] for x in store.listing("default")] == [60, None, None]
        indices = np.int32([0, 1, 2]), np.int32([2, 0])
        assert contents(store, "alice") == {
            "m.fc_w": ("version-of-fc", "m", plain(csr([2, 3], *indices, np.array([5.0, 7.0])))),
            "m.0.b": ("version-of-b", "m", plain(coo([4], np.array([[3]]), np.array([1j])))),
        }
        assert [*store.snapshot("alice").read({}, "m").members] == ["0.b", "fc/w"]


def test_every_kind_of_tensor_comes_back(tmp_path):
    tensors = {name: np.arange(6).reshape(2, 3).astype(dtype).T for name, dtype in BY_NAME.items()}
    tensors |= {
        "empty": np.zeros((0, 3)),
        "pieces": np.arange(2**20 + 3.0),
        "no-entries": coo([5, 2], np.zeros((1, 0), np.int64), np.zeros((0, 2))),
        "no-axes": coo([2], np.zeros((0, 3), np.int64), np.ones((3, 2))),
        "batched": csr([2, 1, 3], np.array([0, 1, 0, 1]), np.array([2, 0]), np.ones(2, "f2")),
    }
    with opened(tmp_path / "new" / "folder") as store:
        put(store, tensors=tensors)
        put(store, tensors={"a": np.ones(1), "b": np.ones(1)}, bundle="m")
        put(store, tensors={"b": np.ones(2)}, bundle="m")
        store.commit(Change("t", deleted="bool"))
        before = contents(store)
    with opened(tmp_path / "new" / "folder") as store:
        assert contents(store) == before
    assert before.keys() == tensors.keys() - {"bool"} | {"m.b"}


def test_time_runs_on_while_the_server_is_down(tmp_path):
    clock = SimpleNamespace(now=1000)
    with opened(tmp_path, now=lambda: clock.now) as store:
        put(store, tensors={"brief": np.ones(1)}, ttl=5)
        put(store, tensors={"long": np.ones(1)}, ttl=50)
    clock.now = 1010
    with opened(tmp_path, now=lambda: clock.now) as store:
        assert [(x["name"], x["expires_in"]) for x in store.listing("t")] == [("long", 40)]
        put(store, tensors={"long": np.ones(1)}, renews=True)
        assert store.listing("t")[0]["expires_in"] == 50
    with closing(sqlite3.connect(tmp_path / DATABASE_FILE)) as database:
        assert database.execute("SELECT count(*) FROM pieces").fetchone() == (1,)


@pytest.mark.slow
def test_a_hundred_kills_leave_both_old_or_both_new(tmp_path):
    command = [sys.executable, "-m", "tests.store.killing", tmp_path, "100"]
    _, torn = map(int, subprocess.check_output(command, cwd=Path(__file__).parents[2]).split())
    assert torn, "no kill came in the middle of a write"


def test_a_full_disk_loses_nothing(tmp_path):
    with opened(tmp_path) as store:
        put(store, tensors={"a": np.ones(9), "b": np.ones(20_000)})
        before = contents(store)
        store._database.execute("PRAGMA max_page_count = 1")  # As many as there are now.
        with pytest.raises(StoreFullError, match="disk is full"):
            put(store, tensors={"a": np.zeros(9), "c": np.zeros(10_000)})
        assert contents(store) == before
        store.commit(Change("t", deleted="b"))
        put(store, tensors={"c": np.zeros(10_000)})
        after = contents(store)
    with opened(tmp_path) as store:
        assert contents(store) == after


def test_a_deletion_needs_no_room_on_the_disk(tmp_path):
    def sizes():
        return {file: file.stat().st_size for file in tmp_path.iterdir()}

    with opened(tmp_path) as store:
        put(store, tensors={str(n): np.ones(20_000) for n in range(40)}, bundle="m")
        before = sizes()
        store.commit(Change("t", bundle="m"))
        assert sizes() == before


def test_a_slow_disk_delays_no_reader_and_shows_nothing_early(tmp_path):
    writing, done = threading.Event(), threading.Event()
    with opened(tmp_path) as store, ThreadPoolExecutor(1) as pool:
        put(store, tensors={"a": np.ones(1)})
        before = contents(store)
        store._database.set_trace_callback(
            lambda sql: sql == "COMMIT" and (writing.set(), done.wait(30))
        )
        write = pool.submit(put, store, tensors={"a": np.zeros(1)})
        assert writing.wait(30)
        assert contents(store) == before
        assert not write.done()
        done.set()
        write.result()
        assert contents(store) != before


def test_one_server_owns_a_folder(folder):
    with opened(folder), pytest.raises(FolderError, match="another server is using"):
        opened(folder)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("format", b"2\n", "has format 2, and this release reads up to 1"),
        ("format", b"", "format is damaged"),
        ("format", None, "format is damaged"),
        (DATABASE_FILE, b"", "sqlite3 is damaged"),
        (DATABASE_FILE, None, "sqlite3 is damaged"),
        (DATABASE_FILE, b"text" * 9000, "sqlite3 is damaged"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_folder_that_cannot_be_served_is_named_and_left_alone(folder, name, content, words):
    (folder / name).unlink()
    if content is not None:
        (folder / name).write_bytes(content)
    before = {file: file.read_bytes() for file in folder.iterdir()}
    with pytest.raises(FolderError, match=words):
        opened(folder)
    assert {file: file.read_bytes() for file in before} == before


def test_a_store_too_small_for_its_folder_drops_nothing(folder):
    with pytest.raises(FolderError, match="--max-store"):
        opened(folder, limit=2048)


@pytest.mark.grid
def test_no_damage_is_served_as_data(folder, sampled):
    """Each change of one byte that is in use, and each cut, is refused or changes nothing."""

    def everything():
        with opened(folder, now=lambda: YEAR_2100 - 60) as store:
            return [(contents(store, t), store.listing(t)) for t in ("default", "alice")]

    file, rng, refusals = folder / DATABASE_FILE, random.Random(0), []
    whole, want = file.read_bytes(), everything()
    used = [at for at, byte in enumerate(whole) if byte]
    damages = [
        whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :]
        for at in sampled(used, 0)
    ]
    for damaged in damages + [whole[:-cut] for cut in (1, 100, 16384, len(whole) - 50)]:
        file.write_bytes(damaged)
        try:
            assert everything() == want
        except FolderError as error:
            refusals.append(str(error))
    assert len(refusals) > len(damages) / 2
    assert all(str(file) in refusal for refusal in refusals)
