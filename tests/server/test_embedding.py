"""`create_app`, as a FastAPI application that someone else extends, mounts and serves."""

import asyncio
import gc
import logging
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest
from fastapi import FastAPI, HTTPException
from fastapi.middleware.gzip import GZipMiddleware
from pydantic import BaseModel

import gradwire
from tests.server.calls import NEGATE, data, load, metric, npy, problem
from tests.server.process import clean_environment, eventually

REQUEST = {"inputs": {"x": [1]}}
LARGE = np.arange(2**18)
EXAMPLES = Path(__file__).parents[2] / "examples"


class InProcess:
    """Blocking calls to an application, through `httpx.ASGITransport`."""

    def __init__(self, app, base_url="http://testserver", **options):
        self._options = {"transport": httpx.ASGITransport(app, **options), "base_url": base_url}

    def request(self, method, path, **options):
        async def call():
            async with httpx.AsyncClient(**self._options) as http:
                return await http.request(method, path, **options)

        return asyncio.run(call())

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, **options):
        return self.request("POST", path, **options)


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    monkeypatch.setattr("os.environ", clean_environment())


@pytest.fixture(autouse=True)
def _log_taken(monkeypatch):
    """Or a thread would write it among pytest's own output."""
    monkeypatch.setattr("gradwire.server.log.LOGGER.handlers", [logging.NullHandler()])


def test_it_is_a_plain_fastapi_application():
    app = gradwire.create_app()
    assert type(app) is FastAPI
    assert data(InProcess(app).post(NEGATE, json=REQUEST)) == {"out": [-1]}


@pytest.mark.slow
def test_middleware_sees_compute_requests_and_may_read_and_change_them():
    app, seen = gradwire.create_app(), []

    @app.middleware("http")
    async def watch(request, call_next):
        body = await request.body()
        response = await call_next(request)
        seen.append((request.url.path, len(body), response.status_code))
        return response

    app.add_middleware(GZipMiddleware)
    http, body = InProcess(app), npy(LARGE)
    reply = http.post(NEGATE, content=body)
    assert reply.headers["content-encoding"] == "gzip"
    np.testing.assert_array_equal(load(reply), -LARGE)
    problem(http.post("/v1/ops/nope/grad", content=body), 404, "unknown_op")
    assert seen == [(NEGATE, len(body), 200), ("/v1/ops/nope/grad", len(body), 404)]


@pytest.mark.parametrize("error", [-8, 8])
def test_a_length_that_a_host_has_left_wrong_is_refused(error):
    body = npy(LARGE)
    headers = {"content-length": str(len(body) + error)}
    reply = InProcess(gradwire.create_app()).post(NEGATE, content=body, headers=headers)
    assert "Content-Length" in problem(reply, 400, "malformed_body")["detail"]


class Order(BaseModel):
    count: int


def test_added_routes_are_guarded_described_and_counted_and_keep_their_own_errors():
    app = gradwire.create_app(api_keys=["hush"])

    @app.post("/orders")
    def order(order: Order) -> int:
        if order.count == 13:
            raise HTTPException(409, "unlucky")
        return 1 // order.count

    http, key = InProcess(app), {"authorization": "Bearer hush"}
    problem(http.post("/orders", json={"count": 1}), 401, "unauthorized")
    assert http.post("/orders", json={"count": 1}, headers=key).json() == 1
    assert http.post("/orders", json={"count": 13}, headers=key).json() == {"detail": "unlucky"}
    assert http.post("/orders", json={}, headers=key).json()["detail"][0]["type"] == "missing"
    with pytest.raises(ZeroDivisionError):
        http.post("/orders", json={"count": 0}, headers=key)
    assert http.get("/orders", headers=key).headers["allow"] == "POST"
    assert metric(http, "gradwire_requests_total", status="409") == 1
    document = http.get("/openapi.json").json()
    assert {"/orders", "/v1/eval/{mode}"} <= document["paths"].keys()
    assert {"Order", "Problem"} <= document["components"]["schemas"].keys()


@pytest.mark.parametrize(
    ("mount", "root_path", "prefix"),
    [("/math", "", "/math"), ("/{op}/math", "", "/team/math"), ("/math", "/api", "/api/math")],
)
def test_mounted_under_a_prefix(mount, root_path, prefix):
    host = FastAPI()
    host.mount(mount, gradwire.create_app(api_keys=["hush"]))
    http, key = InProcess(host, root_path=root_path), {"authorization": "Bearer hush"}
    assert data(http.post(prefix + NEGATE, json=REQUEST, headers=key)) == {"out": [-1]}
    problem(http.post(prefix + NEGATE, json=REQUEST), 401, "unauthorized")
    assert http.get(f"{prefix}/healthz").status_code == 200
    assert http.get(f"{prefix}/openapi.json").json()["servers"] == [{"url": prefix}]
    assert http.get(f"{prefix}/", follow_redirects=True).url.path == f"{prefix}/docs"
    assert "error" in http.get(f"{prefix}/v2/models/nope", headers=key).json()
    advice = problem(http.get(f"{prefix}/v1/inf", headers=key), 404, "not_found")["detail"]
    assert "did you mean '/v1/info'" in advice


@pytest.mark.slow
def test_housekeeping_runs_while_it_is_mounted_and_ends_when_it_is_dropped():
    before = set(threading.enumerate())
    host = FastAPI()
    host.mount("/math", gradwire.create_app())
    http = InProcess(host, "http://testserver/math")
    http.request("PUT", "/v1/tensors/brief?ttl=0.2", json=[1]).raise_for_status()
    # Reading the metrics does not touch the store, so only housekeeping can empty it.
    eventually(lambda: metric(http, "gradwire_store_bytes") == 0)
    own = [t for t in set(threading.enumerate()) - before if t.name.startswith("gradwire-tidy")]
    assert own
    host = http = None
    eventually(lambda: gc.collect() is not None and not any(t.is_alive() for t in own))


def test_with_no_key_it_answers_only_on_loopback():
    """The transport makes no connection: its address is only what the application is told."""
    app, elsewhere = gradwire.create_app(), "http://192.0.2.1"
    assert InProcess(app, "http://127.0.0.1").get("/v1/info").status_code == 200
    refusal = problem(InProcess(app, elsewhere).get("/v1/info"), 403, "forbidden_origin")
    assert "no_auth=True" in refusal["detail"]
    rebound = InProcess(app, "http://127.0.0.1").get("/v1/info", headers={"host": "evil.example"})
    problem(rebound, 403, "forbidden_origin")
    assert InProcess(gradwire.create_app(no_auth=True), elsewhere).get("/v1/info").is_success


def test_arguments_come_before_variables_and_applications_share_nothing(monkeypatch):
    monkeypatch.setenv("GRADWIRE_MAX_QUEUE", "7")
    monkeypatch.setenv("GRADWIRE_MAX_MEMORY", "1GiB")
    first = InProcess(gradwire.create_app(max_memory="100MB", max_store=4096))
    second = InProcess(gradwire.create_app())
    limits = first.get("/v1/info").json()["limits"]
    assert (limits["max_queue"], limits["max_memory"], limits["max_store"]) == (7, 10**8, 4096)
    assert second.get("/v1/info").json()["limits"]["max_memory"] == 2**30
    first.request("PUT", "/v1/tensors/w", json=[1]).raise_for_status()
    assert second.get("/v1/tensors").json() == {"tensors": []}


@pytest.mark.parametrize(
    ("settings", "kind", "mention"),
    [
        ({"max_memroy": 1}, TypeError, "did you mean 'max_memory'"),
        ({"port": 80}, TypeError, "belongs to the server"),
        ({"max_memory": "lots"}, ValueError, "max_memory: "),
        ({"deadline": 0}, ValueError, "deadline: it must be above 0"),
        ({"api_keys": [1]}, ValueError, "api_keys: "),
        ({"programs": "no/such/folder"}, ValueError, "no folder"),
    ],
)
def test_bad_settings_are_named(settings, kind, mention):
    with pytest.raises(kind, match=mention):
        gradwire.create_app(**settings)


@pytest.mark.slow
def test_a_host_can_take_the_log():
    script = """
import asyncio, logging, httpx, gradwire
class Printer(logging.Handler):
    def emit(self, record):
        print(record.levelname, record.getMessage(), record.fields["status"])
logging.getLogger("gradwire.server").addHandler(Printer())
transport = httpx.ASGITransport(gradwire.create_app())
asyncio.run(httpx.AsyncClient(transport=transport).get("http://localhost/nope"))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert (done.stdout, done.stderr) == ("WARNING request 404\n", "")


@contextmanager
def uvicorn(log, *arguments):
    with log.open("wb") as file:
        command = [sys.executable, "-m", "uvicorn", "--port", "0", *map(str, arguments)]
        process = subprocess.Popen(command, env=clean_environment(), stdout=file, stderr=file)
    try:
        started = eventually(lambda: re.search(r"running on (\S+) ", log.read_text()), timeout=120)
        with httpx.Client(base_url=started[1], timeout=120, trust_env=False) as http:
            yield http
    finally:
        process.terminate()
        process.wait(30)


@pytest.mark.slow
def test_uvicorn_runs_the_factory_with_a_root_path(tmp_path):
    with uvicorn(tmp_path / "log", "--factory", "gradwire:create_app", "--root-path", "/g") as http:
        np.testing.assert_array_equal(load(http.post(NEGATE, content=npy(LARGE))), -LARGE)
        assert http.get("/openapi.json").json()["servers"] == [{"url": "/g"}]


@pytest.mark.slow
def test_the_example(tmp_path):
    with uvicorn(tmp_path / "log", "--app-dir", EXAMPLES, "embedding:app") as http:
        assert http.get("/slope", params={"formula": "x**3", "x": 2}).json() == 12
        typo = http.get("/slope", params={"formula": "sinn(x)", "x": 2})
        assert typo.is_client_error
        assert "did you mean" in typo.json()["detail"]
        reply = http.post("/math/v1/ops/sin/grad", json={"inputs": {"x": 0}})
        assert (data(reply), reply.headers["served-by"]) == ({"grad_x": [1]}, "homework")
        with gradwire.Client(f"{http.base_url}/math") as gw:
            np.testing.assert_array_equal(gw.op("negative").forward(x=LARGE)["out"], -LARGE)
