"""Admission, on a server with 64 MiB for requests and two places in its queue."""

import gzip
import io
import socket
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from tests.server.calls import (
    ENDLESS,
    NEGATE,
    data,
    head,
    json_request,
    load,
    metric,
    npy,
    problem,
    read_response,
)
from tests.server.process import eventually

MIB = 2**20
SMALL = {"inputs": {"x": [1]}}


def ones(mebibytes):
    return {"program": f"x * ones([{mebibytes * MIB // 8}])", "inputs": {"x": 3}}


def hog(server, http, mebibytes):
    """A connection that has announced a body, and so holds twice its size, but sends nothing."""
    connection = server.connect()
    connection.sendall(head(NEGATE, mebibytes * MIB))
    eventually(lambda: metric(http, "gradwire_memory_reserved_bytes") >= mebibytes * MIB)
    return connection


@pytest.mark.parametrize(
    ("length", "status", "code"), [(10**15, 413, "too_large"), (70 * MIB, 422, "over_budget")]
)
def test_a_body_that_can_never_fit_is_refused_before_it_is_sent(tight_server, length, status, code):
    with tight_server.connect() as connection:
        connection.sendall(head(NEGATE, length))
        problem(read_response(connection), status, code)


def test_a_client_that_sends_it_anyway_still_reads_the_refusal(tight):
    for headers in ({}, {"connection": "close"}):
        problem(tight.post(NEGATE, content=bytes(81 * MIB), headers=headers), 413, "too_large")
    problem(tight.post(NEGATE, content=(bytes(MIB) for _ in range(70))), 422, "over_budget")


@pytest.mark.parametrize("rows", [10**7, 10**11])
def test_a_huge_output_is_over_budget_before_it_is_too_long_for_json(tight, rows):
    request = {"program": f"sin(broadcast_to(x, [{rows}, 2]))", "inputs": {"x": [1, 2]}}
    problem(tight.post("/v1/eval/forward", json=request), 422, "over_budget")


def test_bombs_stop_at_the_limit(tight):
    zeros = npy(np.zeros(70 * MIB, np.uint8))
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as members:
        members.writestr("x.npy", zeros)
    problem(tight.post(NEGATE, content=archive.getvalue()), 422, "over_budget")
    gzipped = {"content": gzip.compress(zeros, 1), "headers": {"content-encoding": "gzip"}}
    problem(tight.post(NEGATE, **gzipped), 422, "over_budget")


def test_requests_wait_their_turn_until_the_queue_is_full(tight, tight_server):
    x = np.arange(MIB, dtype=np.int64)
    as_npy = {"accept": "application/x-npy"}
    with ThreadPoolExecutor() as threads:
        with hog(tight_server, tight, 28):
            big_body = threads.submit(tight.post, NEGATE, content=npy(x))
            big_reply = threads.submit(tight.post, "/v1/eval/forward", json=ones(8), headers=as_npy)
            eventually(lambda: metric(tight, "gradwire_requests_waiting") == 2)
            refused = tight.post(NEGATE, content=npy(x))
            problem(refused, 503, "overloaded")
            assert int(refused.headers["retry-after"]) > 0
            assert data(tight.post(NEGATE, json=SMALL)) == {"out": [-1]}
        np.testing.assert_array_equal(load(big_body.result()), -x)
        np.testing.assert_array_equal(load(big_reply.result()), np.full(MIB, 3.0))


def test_a_request_that_holds_memory_does_not_wait_for_more(tight, tight_server):
    path, x = "/v1/eval/forward?program=x[:,None]*ones([12])", np.ones(2**18)
    with hog(tight_server, tight, 22):
        problem(tight.post(path, content=npy(x)), 503, "overloaded")
    eventually(lambda: not metric(tight, "gradwire_memory_reserved_bytes"))
    assert load(tight.post(path, content=npy(x))).shape == (2**18, 12)


def test_a_client_that_leaves_the_queue_frees_its_place(tight, tight_server):
    with hog(tight_server, tight, 28):
        with tight_server.connect() as waiter:
            waiter.sendall(head(NEGATE, 8 * MIB, "Expect: 100-continue"))
            eventually(lambda: metric(tight, "gradwire_requests_waiting"))
        eventually(lambda: not metric(tight, "gradwire_requests_waiting"))


def test_long_work_fills_its_own_threads_and_stops_when_its_clients_go(tight, tight_server):
    with ExitStack() as clients:
        for count in range(1, 5):
            connection = clients.enter_context(tight_server.connect())
            connection.sendall(
                json_request("/v1/eval/forward", {**ENDLESS, "store": {"total": "t"}})
            )
            eventually(lambda n=count: metric(tight, "gradwire_requests_in_progress") > n)
        eventually(lambda: metric(tight, "gradwire_requests_waiting") == 2)
        problem(tight.post("/v1/eval/forward", json=ENDLESS), 503, "overloaded")
        unplanned = {"program": "x * 41 + 1", "inputs": {"x": [1]}}
        assert data(tight.post("/v1/eval/forward", json=unplanned)) == {"out": [42]}
    eventually(lambda: not metric(tight, "gradwire_workers_busy"))
    assert tight.get("/v1/tensors").json() == {"tensors": []}
    assert metric(tight, "gradwire_requests_total", op="eval", status="499") >= 4


@pytest.mark.parametrize("program", ["-x", "x"], ids=["output buffer", "body buffer"])
def test_a_slow_reader_never_gets_another_requests_bytes(tight, tight_server, program):
    path, x = f"/v1/eval/forward?program={program}", np.arange(3 * MIB, dtype=np.int32)
    with socket.socket() as slow:
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        slow.connect(("127.0.0.1", tight_server.port))
        slow.sendall(head(path, len(npy(x))) + npy(x))
        assert slow.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
        for fill in range(3):
            load(tight.post(path, content=npy(np.full_like(x, fill))))
        np.testing.assert_array_equal(load(read_response(slow)), -x if program == "-x" else x)


def test_a_crowd_gets_right_replies_or_503(tight):
    def call(seed):
        x = np.full(MIB + seed, seed, np.int64)
        response = tight.post(NEGATE, content=npy(x))
        if response.status_code != 503:
            np.testing.assert_array_equal(load(response), -x)
        return response.status_code

    with ThreadPoolExecutor(8) as threads:
        assert 200 in list(threads.map(call, range(12)))
