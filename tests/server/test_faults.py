"""Faults that cannot be caused from outside, and the application under a plain ASGI host."""

import sys
from pathlib import Path

import numpy as np
import pytest

from tests.server.calls import (
    NEGATE,
    data,
    head,
    load,
    metric,
    npy,
    problem,
    read_response,
    wait_until_idle,
)
from tests.server.process import Server, eventually

X = np.arange(2**20)


def rigged_server(unstick):
    command = (sys.executable, Path(__file__).with_name("rigged.py"))
    flags = ("--deadline", 1, "--io-timeout", 0.5)
    return Server(*flags, command=command, env={"UNSTICK": str(unstick)})


@pytest.fixture(scope="module")
def unstick(tmp_path_factory):
    return tmp_path_factory.mktemp("rigged") / "unstick"


@pytest.fixture(scope="module")
def rigged(unstick):
    with rigged_server(unstick) as running:
        yield running


@pytest.fixture
def call(rigged):
    with rigged.client() as client:
        yield client


@pytest.mark.slow
def test_large_bodies_and_timeouts_need_no_protocol_of_ours(rigged, call):
    np.testing.assert_array_equal(load(call.post(NEGATE, content=npy(X))), -X)
    problem(call.post("/v1/ops/nope/grad", content=npy(X)), 404, "unknown_op")
    with rigged.connect() as connection:
        connection.sendall(head(NEGATE, 2**20) + bytes(1000))
        problem(read_response(connection), 408, "request_timeout")


def test_a_504_does_not_wait_for_a_call_that_cannot_be_stopped(call, unstick):
    response = call.post(
        f"{NEGATE}?store=out:late", content=npy(X), headers={"x-request-id": "stuck"}
    )
    problem(response, 504, "deadline_exceeded")
    assert metric(call, "gradwire_memory_reserved_bytes") >= 2 * X.nbytes
    unstick.touch()
    wait_until_idle(call)
    problem(call.get("/v1/tensors/late"), 404, "unknown_tensor")


@pytest.mark.slow
def test_the_process_exits_though_a_call_cannot_be_stopped(tmp_path):
    with rigged_server(tmp_path / "never") as server, server.client() as http:
        response = http.post(NEGATE, content=npy(X), headers={"x-request-id": "stuck"})
        problem(response, 504, "deadline_exceeded")
        server.process.terminate()
        assert server.process.wait(30) == 0
        assert server.events("stop")


@pytest.mark.slow
def test_the_process_exits_though_a_library_keeps_the_gil(tmp_path):
    with rigged_server(tmp_path / "never") as server, server.connect() as connection:
        connection.sendall(head(NEGATE, len(npy(X)), "X-Request-ID: frozen") + npy(X))
        assert server.process.wait(60) == 1


def test_a_deadline_stops_planning(call):
    request = {"program": "-endless", "inputs": {"endless": 1}}
    problem(call.post("/v1/eval/forward", json=request), 504, "deadline_exceeded")
    wait_until_idle(call)


def test_a_bug_is_a_problem_reply_and_is_logged_without_its_message(rigged, call):
    response = call.post(NEGATE, json={"inputs": {"x": 31415926}}, headers={"x-request-id": "bug"})
    problem(response, 500, "internal")
    (fault,) = eventually(lambda: rigged.events("fault"))
    assert (fault["request_id"], fault["error"]) == ("bug", "ValueError")
    assert fault["traceback"][-1].endswith("rigged_encode")
    assert "31415926" not in rigged.log


def test_running_out_of_memory_is_overload_and_the_next_request_works(call):
    response = call.post(NEGATE, content=npy(X), headers={"x-request-id": "out-of-memory"})
    problem(response, 503, "overloaded")
    wait_until_idle(call)
    assert data(call.post(NEGATE, json={"inputs": {"x": 1}})) == {"out": [-1]}


def test_health_fails_after_a_fatal_gpu_error(call):
    assert call.get("/healthz").status_code == 200
    call.post(NEGATE, json={"inputs": {"x": 1}}, headers={"x-request-id": "fatal"})
    for path in ("/healthz", "/readyz"):
        assert "illegal memory access" in problem(call.get(path), 503, "overloaded")["detail"]
