"""HTTP itself: stalls, deadlines, bad framing and unusual clients."""

import json
import socket
import time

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
    wait_until_idle,
)
from tests.server.process import Server, eventually

BODY = b'{"inputs": {"x": [1, 2]}}'
NEGATED = {"out": [-1, -2]}
CHUNKED = b"POST %s HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n" % NEGATE.encode()


@pytest.fixture(scope="module")
def hasty():
    with Server("--io-timeout", 0.6, "--deadline", 1, "--max-body", "32MiB") as running:
        yield running
        with running.client() as http:
            wait_until_idle(http)
        assert not running.events("fault")


@pytest.mark.slow
def test_stalls_time_out(hasty):
    stalls = [
        b"POST /v1/ops HTTP/1.1\r\nHost: loc",
        head(NEGATE, 100) + b"{",
        head(NEGATE, 2**24) + bytes(2**20),
        CHUNKED + b"\r\n5\r\nab",
    ]
    connections = [hasty.connect() for _ in stalls]
    for connection, stall in zip(connections, stalls, strict=True):
        connection.sendall(stall)
    with hasty.connect() as silent, hasty.connect() as refused, hasty.connect() as blank:
        refused.sendall(head("/nowhere", 100))
        problem(read_response(refused), 404, "not_found")
        blank.sendall(head(NEGATE, len(BODY)) + BODY)
        read_response(blank)
        blank.sendall(b"\r\n")
        assert silent.recv(1) == refused.recv(1) == blank.recv(1) == b""
    for connection in connections:
        with connection:
            problem(read_response(connection), 408, "request_timeout")
            assert connection.recv(1) == b""


@pytest.mark.slow
def test_slow_progress_is_not_a_stall_and_uploading_is_not_on_the_deadline(hasty):
    x = np.arange(2**21)
    request = head(NEGATE, len(npy(x))) + npy(x)
    with hasty.connect() as connection:
        for start in range(0, len(request), 2**20):
            connection.sendall(request[start : start + 2**20])
            time.sleep(0.07)
        received = bytearray()
        for _ in range(15):
            received += connection.recv(2**16)
            time.sleep(0.07)
        while not received.endswith((-x[-2:]).tobytes()):
            piece = connection.recv(2**22)
            assert piece
            received += piece
    assert received.endswith((-x).tobytes())


def test_a_reader_that_never_reads_is_dropped(hasty):
    body = npy(np.ones(3 * 2**20))
    with hasty.connect() as connection, hasty.client() as http:
        connection.sendall(head(NEGATE, len(body)) + body)
        assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
        wait_until_idle(http)


def test_a_deadline_stops_the_work_and_stores_nothing(hasty):
    with hasty.client() as http:
        response = http.post("/v1/eval/forward", json={**ENDLESS, "store": {"total": "late"}})
        problem(response, 504, "deadline_exceeded")
        wait_until_idle(http)
        problem(http.get("/v1/tensors/late"), 404, "unknown_tensor")


def test_a_chunked_body_stops_at_the_limit(hasty):
    with hasty.client() as http:
        problem(http.post(NEGATE, content=(bytes(2**20) for _ in range(40))), 413, "too_large")


def test_an_abandoned_upload_frees_its_memory(tight, tight_server):
    with tight_server.connect() as connection:
        connection.sendall(head(NEGATE, 2**24) + bytes(2**22))
        eventually(lambda: metric(tight, "gradwire_memory_reserved_bytes"))
    wait_until_idle(tight)


@pytest.mark.parametrize(
    ("sent", "status", "code"),
    [
        (b"\x16\x03\x01 not HTTP", 400, "malformed_body"),
        (head(NEGATE, -1), 400, "malformed_body"),
        (head(NEGATE, 3, "Transfer-Encoding: chunked"), 400, "malformed_body"),
        (CHUNKED + b"\r\nzz\r\n", 400, "malformed_body"),
        (b"GET /healthz HTTP/1.1\r\n\r\n", 400, "malformed_body"),
        (head("/healthz", 0, "Host: localhost", method="GET"), 400, "malformed_body"),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", 400, "malformed_body"),
        (head(NEGATE, 0, "X: " + "a" * 70_000), 413, "too_large"),
        (b"GET / HTTP/1.1\r\nX: " + b"a" * 2**22, 413, "too_large"),
    ],
    ids=[
        "garbage",
        "length",
        "two framings",
        "chunk",
        "no host",
        "two hosts",
        "tunnel",
        "long header",
        "endless header",
    ],
)
def test_bad_framing_gets_a_problem(server, sent, status, code):
    with server.connect() as connection:
        connection.sendall(sent)
        problem(read_response(connection), status, code)


def test_a_refusal_leaves_the_connection_usable(server):
    with server.connect() as connection:
        connection.sendall(head("/v1/ops/nope/grad", 2**22) + bytes(2**22))
        problem(read_response(connection), 404, "unknown_op")
        connection.sendall(head(NEGATE, len(BODY)) + BODY)
        assert data(read_response(connection)) == NEGATED


def test_expect_continue(server):
    body = npy(np.ones(2**16))
    with server.connect() as connection:
        connection.sendall(head(NEGATE, len(body), "Expect: 100-continue"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert set(load(read_response(connection))) == {-1}
        connection.sendall(head("/v1/ops/nope/grad", len(body), "Expect: 100-continue"))
        assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 404"
        assert read_response(connection).headers["connection"] == "close"


def test_http_1_0_needs_no_host_and_is_never_told_to_continue(server):
    lines = f"POST {NEGATE} HTTP/1.0\r\nContent-Length: {len(BODY)}\r\nExpect: 100-continue\r\n\r\n"
    with server.connect() as connection, server.client() as http:
        connection.sendall(lines.encode())
        eventually(lambda: metric(http, "gradwire_requests_in_progress") > 1)
        connection.sendall(BODY)
        assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
        assert data(read_response(connection)) == NEGATED


def test_trailers_are_not_headers(server):
    chunks = b"\r\n%x\r\n%s\r\n0\r\n" % (len(BODY), BODY)
    with server.connect() as connection:
        connection.sendall(CHUNKED + chunks + b"Accept: text/html\r\nX-Request-ID: late\r\n\r\n")
        response = read_response(connection)
    assert data(response) == NEGATED
    assert response.headers["x-request-id"] != "late"


def test_a_client_that_half_closes_counts_as_gone(server):
    with server.connect() as connection:
        connection.sendall(json_request("/v1/eval/forward", ENDLESS))
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(1) == b""


def test_an_offer_to_upgrade_is_ignored_and_the_body_is_not(server):
    offer = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk")
    with server.connect() as connection:
        for _ in range(2):
            connection.sendall(head(NEGATE, len(BODY), *offer) + BODY)
            assert data(read_response(connection)) == NEGATED


def test_pipelined_requests_are_answered_in_order(server):
    large = npy(np.full(2**17, 7))
    with server.connect() as connection, connection.makefile("rb") as replies:
        connection.sendall(
            json_request(NEGATE, {"inputs": {"x": 1}})
            + head("/v1/ops/sum/forward", len(large), "Accept: application/json")
            + large
            + json_request(NEGATE, {"inputs": {"x": 2}})
            + head(NEGATE, len(BODY), "Connection: close")
            + BODY
        )
        parts = [part.partition(b"\r\n\r\n")[2] for part in replies.read().split(b"HTTP/1.1 200")]
    values = [json.loads(part)["outputs"]["out"]["data"] for part in parts[1:]]
    assert values == [[-1], [7 * 2**17], [-2], [-1, -2]]


def test_replies_held_for_a_batch_keep_their_order(server):
    requests = [json_request(NEGATE, {"inputs": {"x": [n, 1]}}) for n in range(1, 40)]
    listing = head("/v1/info", 0, "Connection: close", method="GET")
    with server.connect() as busy, server.connect() as connection:
        busy.sendall(head(NEGATE, len(BODY)))  # Replies are held only while others are at work.
        connection.sendall(b"".join(requests) + listing)
        received = b"".join(iter(lambda: connection.recv(2**16), b""))
    bodies = [reply.partition(b"\r\n\r\n")[2] for reply in received.split(b"HTTP/1.1 ")[1:]]
    firsts = [json.loads(body)["outputs"]["out"]["data"][0] for body in bodies[:39]]
    assert firsts == list(range(-1, -40, -1))
    assert "limits" in json.loads(bodies[39])
