"""A deadline or a disconnect frees the threads that its requests held."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.calls import json_request, metric, problem, wait_until_idle
from tests.server.process import eventually

LOOPS = {
    "in registers": "for i in range(10**10):\n  x = sin(x) + 1\n+x",
    "by rows": "a = arange(64) * x\nfor i in range(10**10):\n  a = sin(a) + 1\nsum(a)",
    "in steps": "a = eye(99) * x\nfor i in range(10**10):\n  a = sin(a @ a)\nsum(a)",
}


@pytest.mark.parametrize("program", LOOPS.values(), ids=LOOPS)
def test_billions_of_steps_leave_the_server_free_and_end_with_their_client(server, http, program):
    request = json_request("/v1/eval/forward", {"program": program, "inputs": {"x": 0.5}})
    for _ in ("planned", "cached"):
        with server.connect() as connection:
            connection.sendall(request)
            eventually(lambda: metric(http, "gradwire_workers_busy") == 1)
            assert http.get("/healthz").status_code == 200
        wait_until_idle(http)


@pytest.mark.slow
def test_billions_of_steps_end_at_their_deadline(start_server):
    with start_server("--deadline", 1).client() as http:
        for program in LOOPS.values():
            request = {"program": program, "inputs": {"x": 0.5}}
            problem(http.post("/v1/eval/forward", json=request), 504, "deadline_exceeded")
            wait_until_idle(http)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["fused", "reference"])
def test_integer_products_end_at_their_deadline(start_server, engine):
    """Each is 2 × 10¹¹ multiply-adds without BLAS, which take minutes."""
    request = {"program": 'a = ones([6000, 6000], dtype="int64"); max(a @ a)', "engine": engine}
    server = start_server("--deadline", 2, "--threads", 2, "--max-memory", "3GiB")
    with server.client() as http, ThreadPoolExecutor(2) as callers:
        calls = [callers.submit(http.post, "/v1/eval/forward", json=request) for _ in range(2)]
        eventually(lambda: metric(http, "gradwire_workers_busy") == 2)
        for call in calls:
            problem(call.result(), 504, "deadline_exceeded")
        eventually(lambda: metric(http, "gradwire_workers_busy") == 0, timeout=10)
