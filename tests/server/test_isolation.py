"""What one tenant asks for does not keep another waiting. `scripts/soak tenants` times it."""

from contextlib import ExitStack

import pytest

from tests.server.calls import (
    ENDLESS,
    NEGATE,
    data,
    head,
    json_request,
    metric,
    nested_grads,
    problem,
    read_response,
    wait_until_idle,
)
from tests.server.process import Server, eventually

MIB = 2**20
EVAL = "/v1/eval/forward"
QUEUE = 6
GREEDY = "Authorization: Bearer greedy"
KEYS = [f"--api-key={tenant}:{tenant}" for tenant in ("greedy", "modest")]
# Over the size from which work goes to the heavy lane.
LARGE = {"program": "sum(x * ones([2000000]))", "inputs": {"x": 2}, "engine": "reference"}


@pytest.fixture(scope="module")
def shared():
    with Server(*KEYS, "--threads", 2, "--max-queue", QUEUE, "--max-memory", "256MiB") as server:
        yield server
        assert not server.events("fault")


@pytest.fixture
def modest(shared):
    with shared.client(headers={"authorization": "Bearer modest"}) as http:
        yield http
        wait_until_idle(http)


@pytest.fixture
def greedy(shared, modest):
    """`greedy(bytes)` sends them on a connection of their own, which closes with the test."""
    with ExitStack() as connections:

        def send(request):
            connection = connections.enter_context(shared.connect())
            connection.sendall(request)
            return connection

        yield send


def load_is(http, busy, waiting):
    names = ("gradwire_workers_busy", "gradwire_requests_waiting")
    return [metric(http, name) for name in names] == [busy, waiting]


@pytest.mark.slow
def test_long_planning_takes_one_thread_and_holds_up_nobody_else(greedy, modest):
    for seed in range(4):
        greedy(json_request(EVAL, nested_grads(16, seed), GREEDY))
    eventually(lambda: load_is(modest, busy=1, waiting=3))
    assert modest.put("/v1/tensors/w", json=[1]).status_code == 200
    unplanned = {"program": "sum(x * x * 21)", "inputs": {"x": {"ref": "w"}}, "cast": "float64"}
    assert data(modest.post("/v1/eval/grad", json=unplanned)) == {"grad_x": [42]}
    assert metric(modest, "gradwire_requests_waiting")


def test_a_tenant_with_no_thread_gets_a_spare_one(greedy, modest):
    for _ in range(4):
        greedy(json_request(EVAL, ENDLESS, GREEDY))
    eventually(lambda: load_is(modest, busy=2, waiting=2))
    assert data(modest.post(EVAL, json=LARGE)) == {"out": [4e6]}


def test_in_a_full_queue_the_longest_line_makes_way_and_tenants_take_turns(shared, greedy, modest):
    def announce(key):
        return greedy(head(NEGATE, 100 * MIB, key, "Expect: 100-continue"))

    holder, line = announce(GREEDY), []
    assert holder.recv(100).startswith(b"HTTP/1.1 100")
    for count in range(QUEUE):
        line.append(announce(GREEDY))
        eventually(lambda n=count + 1: load_is(modest, busy=0, waiting=n))
    problem(read_response(announce(GREEDY)), 503, "overloaded")
    latecomer = announce("Authorization: Bearer modest")
    problem(read_response(line[-1]), 503, "overloaded")
    # Each holds most of the memory, so only one is told to continue at a time.
    for admitted in (line[0], latecomer, line[1]):
        holder.close()
        assert admitted.recv(100).startswith(b"HTTP/1.1 100")
        holder = admitted


@pytest.mark.parametrize("spare", [1, 2**16, 8 * MIB])
def test_headers_alone_leave_small_calls_their_share(greedy, modest, spare):
    greedy(head(NEGATE, 256 * MIB - spare, GREEDY, "Content-Type: application/x-npy"))
    eventually(lambda: metric(modest, "gradwire_memory_reserved_bytes") > 240 * MIB)
    for _ in range(QUEUE):
        greedy(head(NEGATE, 400_000, GREEDY))
    assert data(modest.post("/v1/ops/sin/forward", json={"inputs": {"x": 0.0}})) == {"out": [0]}
    some_memory = {"program": "sum(x * ones([20000]))", "inputs": {"x": 2}}
    assert data(modest.post(EVAL, json=some_memory)) == {"out": [40000]}


@pytest.mark.slow
@pytest.mark.parametrize("path", [EVAL, "/v1/cases"])
def test_planning_counts_against_the_budget(start_server, path):
    request = nested_grads(13) if path == EVAL else {**nested_grads(13), "inputs": {"x": [0.5]}}
    with start_server("--max-memory", "5MiB").client() as http:
        refusal = problem(http.post(path, json=request), 422, "over_budget")
        assert "to be planned" in refusal["detail"]
        wait_until_idle(http)
