"""`gradwire serve --store-dir`, killed and started again."""

import asyncio
import random
import resource
import threading
from contextlib import suppress

import httpx
import numpy as np
import pytest

import gradwire
from gradwire import Ref
from gradwire.disk.store import DurableStore
from tests.server.calls import data
from tests.server.process import Server

KEYS = ("--api-key", "alice:one", "--api-key", "bob:two")


@pytest.mark.slow
def test_tenants_versions_and_expiry_survive_a_kill(tmp_path, start_server):
    flags = "--store-dir", tmp_path, "--max-tenant-store", "8KiB", *KEYS
    server = start_server(*flags)
    with gradwire.Client(server.url, api_key="one") as alice:
        refs = alice.put_bundle("m", {"w": [1, 2]}, ttl=3600)
        with pytest.raises(gradwire.LimitError, match="--max-tenant-store"):
            alice.put("large", np.zeros(1000))
    with pytest.raises(RuntimeError, match="another server is using"):
        Server(*flags)
    server.process.kill()
    server.process.wait()
    url = start_server(*flags).url
    with gradwire.Client(url, api_key="one") as alice, gradwire.Client(url, api_key="two") as bob:
        assert alice.get(Ref("m.w", if_version=refs["w"].version)).tolist() == [1, 2]
        assert 3000 < alice.tensors()[0]["expires_in"] < 3600
        assert bob.tensors() == []


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="it limits another process's files")
def test_a_disk_that_refuses_is_store_full(tmp_path, start_server):
    server = start_server("--store-dir", tmp_path)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (2**20, 2**20))
    with gradwire.Client(server.url, api_key="") as gw:
        gw.put("w", [1])
        with pytest.raises(gradwire.LimitError, match="--store-dir") as refusal:
            gw.put("w", np.ones(2**19))
        assert (refusal.value.code, gw.get("w")) == ("store_full", 1)
        gw.put("w", [2])
        assert gw.get("w") == 2


def test_writers_who_wait_for_the_disk_turn_no_reader_away(tmp_path, monkeypatch):
    def slowly(*arguments):
        writing.set()
        assert done.wait(30)
        record(*arguments)

    async def converse(web):
        await web.put("/v1/tensors/w", json=[1])
        monkeypatch.setattr(DurableStore, "_record", slowly)
        puts = [asyncio.create_task(web.put("/v1/tensors/w", json=[2])) for _ in range(3)]
        (refused,), _ = await asyncio.wait(puts, return_when=asyncio.FIRST_COMPLETED)
        assert refused.result().json()["code"] == "overloaded"
        assert await asyncio.to_thread(writing.wait, 30)
        asked = {"inputs": {"x": {"ref": "w"}}}
        assert data(await web.post("/v1/ops/negative/forward", json=asked)) == {"out": [-1]}
        assert (await web.get("/v1/tensors/w")).is_success
        done.set()
        assert sorted(put.status_code for put in await asyncio.gather(*puts)) == [200, 200, 503]

    writing, done, record = threading.Event(), threading.Event(), DurableStore._record
    transport = httpx.ASGITransport(gradwire.create_app(store_dir=tmp_path, max_queue=1))
    asyncio.run(converse(httpx.AsyncClient(transport=transport, base_url="http://localhost")))


@pytest.mark.slow
@pytest.mark.grid
def test_a_killed_server_loses_no_acknowledged_write(tmp_path, pytestconfig):
    step = {
        "program": "p = a + 1; q = b + 1; return p, q",
        "inputs": {"a": {"ref": "m.a"}, "b": {"ref": "m.b"}},
        "store": {"p": "m.a", "q": "m.b"},
    }
    rng, acknowledged = random.Random(0), 0
    for round_ in range(101 if pytestconfig.getoption("whole_grids") else 3):
        with Server("--store-dir", tmp_path) as server, server.client() as web:
            with gradwire.Client(server.url, api_key="") as gw:
                if not round_:
                    gw.put_bundle("m", {"a": np.zeros(10), "b": np.zeros(300_000)})
                (number,) = np.unique(np.concatenate([*gw.get_bundle("m").values()]))
            assert number in (acknowledged, acknowledged + 1)
            acknowledged = number
            threading.Timer(rng.uniform(0.1, 0.3), server.process.kill).start()
            with suppress(httpx.TransportError):
                while web.post("/v1/eval/forward", json=step).raise_for_status():
                    acknowledged += 1
    assert acknowledged
