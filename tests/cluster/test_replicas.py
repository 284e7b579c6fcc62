"""`gradwire serve --ray --replicas 2` on a real local cluster. The last test stops it."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import psutil
import pytest

import gradwire
from gradwire.server.settings import is_loopback
from tests.cases.loading import CASES, assert_outputs, tensor_from
from tests.cluster.running import (
    NEEDS_RAY,
    PATIENCE,
    RayServer,
    evaluate,
    from_each_replica,
    instance_of,
)
from tests.server.calls import ENDLESS, NEGATE, data, head, load, npy, problem, read_response
from tests.server.process import eventually
from tests.store.counting import count_up

pytestmark = NEEDS_RAY

FLAGS = ("--api-key", "a:one", "--api-key", "b:two", "--max-store", "32MiB", "--max-body", "64MiB")
KEY = {"Authorization": "Bearer one"}
LARGE = np.arange(2**20, dtype=np.float64)  # 8 MiB
NPY = {"Accept": "application/x-npy"}


@pytest.fixture(scope="module")
def cluster():
    with RayServer("--replicas", 2, "--drain", 3, *FLAGS) as running:
        yield running
        assert not running.events("fault")


@pytest.fixture
def http(cluster):
    with cluster.client(headers=KEY) as client:
        yield client
        if cluster.process.poll() is None:
            for tensor in client.get("/v1/tensors").json()["tensors"]:
                client.delete(f"/v1/tensors/{tensor['name']}")


def put(http, name, array, **query):
    return http.put(f"/v1/tensors/{name}", content=npy(array), params=query)


def test_versions_and_bundles_hold_across_replicas(cluster, http):
    def add_one(_):
        with gradwire.Client(cluster.url, api_key="one") as gw:
            count_up(gw, "model.n", 10)

    with gradwire.Client(cluster.url, api_key="one") as gw:
        refs = gw.put_bundle("model", {"n": 0, "large": LARGE, "unused": [1]})
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add_one, range(4)))
        assert gw.program("n + large[2]").forward(bundle="model")["out"] == 42
        with pytest.raises(gradwire.ConflictError):
            gw.delete(gradwire.Ref("model.n", if_version=refs["n"].version))
        assert gw.get_bundle("model")["n"] == 40
        gw.delete_bundle("model")
        assert gw.tensors() == []


@pytest.mark.grid
def test_the_conformance_cases(http, sampled):
    def check(case):
        response = http.post(case["path"], content=json.dumps(case["request"]))
        if "error" in case:
            problem(
                response, case["error"]["status"], case["error"]["code"] or response.json()["code"]
            )
            return None
        assert response.status_code == 200, (case["name"], response.text)
        outputs = response.json()["outputs"]
        assert_outputs({name: tensor_from(form) for name, form in outputs.items()}, case)
        return instance_of(response)

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(check, sampled(CASES, "replicas"))) - {None}) == 2


def test_routes_and_refusals_are_the_plain_servers(http, start_server):
    requests = [
        ("GET", "/v1/ops/maximum", {}),
        ("GET", "/openapi.json", {}),
        ("GET", "/readyz", {}),
        ("HEAD", "/healthz", {}),
        ("GET", "/v1/opz", {}),
        ("GET", NEGATE, {}),
        ("GET", "/v1/ops", {"headers": {"Authorization": "Bearer wrong"}}),
        ("GET", "/v1/ops", {"headers": {"Origin": "https://elsewhere.example"}}),
        ("GET", "/v1/tensors/absent", {}),
        ("DELETE", "/v1/tensors/absent", {}),
        ("POST", NEGATE, {"content": b"{"}),
        ("POST", NEGATE, {"json": {"inputs": {"x": {"ref": "absent"}}}}),
        ("POST", NEGATE, {"content": npy(LARGE)}),
        ("POST", NEGATE, {"content": bytes(2**26 + 1)}),
        ("PUT", "/v1/tensors/huge", {"content": npy(np.zeros(5 * 2**20))}),
    ]
    named = KEY | {"X-Request-ID": "same"}
    http.headers.update(named)
    with start_server(*FLAGS).client(headers=named) as plain:
        for method, path, options in requests:
            got, want = (each.request(method, path, **options) for each in (http, plain))
            assert (got.status_code, got.content) == (want.status_code, want.content), path
            assert set(got.headers) - {"server"} == set(want.headers), path
            assert got.headers["x-request-id"] == "same"


@pytest.mark.parametrize("size", [0, 3, len(LARGE)])
def test_every_replica_sees_each_new_version(http, size):
    for shift in (0, 1):
        array = LARGE[:size] + shift
        put(http, "x", array).raise_for_status()
        for response in from_each_replica(lambda: evaluate(http, "total = sum(x)", x="x")):
            assert data(response) == {"total": [array.sum()]}
    np.testing.assert_array_equal(load(http.get("/v1/tensors/x", headers=NPY)), array)
    assert http.delete("/v1/tensors/x").status_code == 204
    for _ in range(8):
        problem(evaluate(http, "total = sum(x)", x="x"), 404, "unknown_tensor")


def test_a_sparse_tensor_is_shared(http):
    values = {"dtype": "bfloat16", "shape": [3], "data": [1, 2, 4]}
    form = {"layout": "coo", "shape": [2, 9], "indices": [[1, 0, 1], [8, 2, 8]], "values": values}
    http.put("/v1/tensors/s", json=form).raise_for_status()
    request = {"inputs": {"x": {"ref": "s"}}}
    for response in from_each_replica(lambda: http.post("/v1/ops/sum/forward", json=request)):
        assert data(response) == {"out": [7]}
    (listed,) = http.get("/v1/tensors").json()["tensors"]
    assert (listed["layout"], listed["dtype"], listed["shape"]) == ("coo", "bfloat16", [2, 9])


def test_concurrent_updates_of_two_names_are_never_seen_apart(http):
    program = "a = ones([50000]) * n; b = -n; return a, b"  # One large, and one small.

    def write(n):
        return instance_of(evaluate(http, program, {"a": "a", "b": "b"}, n=n))

    def write_then_read(n):
        writer = write(n)
        seen = data(evaluate(http, "gap = max(abs(a + b))", a="a", b="b"))
        assert seen == {"gap": [0]}
        return writer

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(write_then_read, range(60)))) == 2


def test_steps_on_a_stored_tensor_add_up_across_replicas(http):
    put(http, "w", np.zeros(2)).raise_for_status()
    steps = from_each_replica(lambda: evaluate(http, "v = w + 1", {"v": "w"}, w="w"))
    assert load(http.get("/v1/tensors/w", headers=NPY)).tolist() == [len(steps)] * 2


def test_the_limit_is_the_whole_clusters_and_updates_are_all_or_none(http):
    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(lambda n: put(http, f"t{n}", LARGE), range(6)))
    assert sorted(response.status_code for response in responses) == [200] * 4 + [507] * 2
    name = next(r.json()["ref"] for r in responses if r.is_success)
    both = evaluate(http, "a = x + 1; b = x + 2", {"a": name, "b": "new"}, x=name)
    problem(both, 507, "store_full")
    np.testing.assert_array_equal(load(http.get(f"/v1/tensors/{name}", headers=NPY)), LARGE)


def test_tenants_are_kept_apart_and_tensors_expire(http):
    put(http, "x", np.ones(2)).raise_for_status()
    other = http.get("/v1/tensors/x", headers={"Authorization": "Bearer two"})
    problem(other, 404, "unknown_tensor")
    put(http, "x", np.ones(2), ttl=0.5).raise_for_status()
    eventually(lambda: http.get("/v1/tensors/x").status_code == 404)


def test_a_client_that_leaves_stops_its_work(cluster, http):
    with pytest.raises(httpx.ReadTimeout):
        http.post("/v1/eval/forward", json=ENDLESS, timeout=3, headers={"X-Request-ID": "gone"})
    (line,) = eventually(
        lambda: [e for e in cluster.events("request") if e["request_id"] == "gone"]
    )
    assert line["status"] == 499


def test_ray_stays_on_loopback(cluster):
    addresses, commands = [], []
    for process in cluster.processes():
        with suppress(psutil.NoSuchProcess):
            commands.append(" ".join(process.cmdline()))
            for connection in process.net_connections():
                addresses += [end.ip for end in (connection.laddr, connection.raddr) if end]
    assert addresses
    assert [address for address in addresses if not is_loopback(address)] == []
    assert any("raylet" in command for command in commands)
    # That process asks the clouds' metadata services where it is.
    assert not any("dashboard.py" in command for command in commands)


def test_a_replica_killed_under_load_takes_no_tensor_and_spoils_no_reply(cluster, http):
    stored = evaluate(http, 'x = arange(100000, dtype="float64") * n', {"x": "x"}, n=1)
    victim = instance_of(stored)
    total = 100000 * 99999 // 2
    answered, failed, done = [], [], threading.Event()

    def keep_asking(n):
        while not done.is_set():
            n += 4
            try:
                response = evaluate(http, "y = sum(x) + n", x="x", n=n)
            except httpx.TransportError:
                failed.append(None)
                continue
            if response.status_code == 200:
                assert data(response) == {"y": [total + n]}
                answered.append(instance_of(response))
            else:
                failed.append(response.status_code)
            done.wait(0.02)  # Leaves some CPU for the replacement to start on.

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(keep_asking, n) for n in range(4)]
        try:
            eventually(lambda: len(set(answered)) == 2, PATIENCE)
            os.kill(cluster.pid_of(victim), signal.SIGKILL)
            eventually(lambda: len(set(answered)) == 3, PATIENCE)
        finally:
            done.set()
            for client in clients:
                client.result()
    # Only requests that the victim had in hand can fail, and Ray's proxy answers for those.
    assert len(failed) <= len(clients)
    assert set(failed) <= {None, 500}


def test_after_the_directory_dies_tensors_are_unknown_and_can_be_stored_again(cluster, http):
    put(http, "x", np.ones(3)).raise_for_status()
    from_each_replica(lambda: evaluate(http, "y = sum(x)", x="x"))  # Now both have it cached.
    (directory,) = [p for p in cluster.processes() if "ray::Directory" in " ".join(p.cmdline())]
    directory.kill()
    psutil.wait_procs([directory], PATIENCE)
    eventually(lambda: evaluate(http, "y = sum(x)", x="x").status_code != 503, PATIENCE)
    problem(evaluate(http, "y = sum(x)", x="x"), 404, "unknown_tensor")
    eventually(lambda: put(http, "x", np.ones(4)).status_code != 503, PATIENCE)
    for response in from_each_replica(lambda: evaluate(http, "y = sum(x)", x="x")):
        assert data(response) == {"y": [4]}


def test_sigterm_drains_finishes_requests_and_leaves_no_process(cluster, http):
    processes = cluster.processes()[1:]
    body = b'{"inputs": {"x": [1]}}'
    with cluster.connect() as connection:
        connection.sendall(head(NEGATE, len(body), "Authorization: Bearer one") + body[:-1])
        cluster.process.terminate()
        eventually(lambda: http.get("/readyz").status_code == 503)
        eventually(lambda: http.get("/healthz").status_code != 200, PATIENCE)
        connection.sendall(body[-1:])
        assert data(read_response(connection)) == {"out": [-1]}
    assert cluster.process.wait(PATIENCE) == 0
    assert cluster.events("stop")
    _, alive = psutil.wait_procs(processes, 30)
    assert [p for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []
