"""The blocking client's own HTTP, against a server that sends exactly the bytes it is given."""

import socketserver
import threading
from http.client import parse_headers

import msgpack
import numpy as np
import pytest

import gradwire

VALUES = np.arange(2**17, dtype=np.float32)
TENSOR = {"dtype": "float32", "shape": VALUES.shape, "data": VALUES.tobytes()}
BODY = msgpack.packb({"outputs": {"out": TENSOR}, "meta": {}})
OK = b"HTTP/1.1 200 OK\r\n"
SIZED = b"Content-Length: %d\r\n\r\n%s" % (len(BODY), BODY)
CHUNKS = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (BODY[:9], BODY[9:], b""))
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n" + CHUNKS


class Replaying(socketserver.StreamRequestHandler):
    def handle(self):
        server = self.server
        server.connections += 1
        while line := self.rfile.readline():
            headers = parse_headers(self.rfile)
            server.seen.append((line.split()[1].decode(), headers))
            if server.reads_bodies:
                self.rfile.read(int(headers.get("content-length", 0)))
            self.wfile.write(server.reply)
            if server.hangs_up:
                return


class Replayer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    reply, hangs_up, reads_bodies, connections = OK + SIZED, False, True, 0

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Replaying)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.seen, self.hung_up = [], threading.Semaphore(0)

    def close_request(self, request):
        super().close_request(request)
        self.hung_up.release()


@pytest.fixture
def peer():
    with Replayer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def gw(peer):
    with gradwire.Client(f"{peer.url}/prefix", retries=0, timeout=30) as client:
        yield client


def call(gw):
    np.testing.assert_array_equal(gw.op("abs").forward(x=1)["out"], VALUES)


@pytest.mark.parametrize(
    "reply",
    [OK + SIZED, OK + CHUNKED, b"HTTP/1.1 103 Early Hints\r\nSet-Cookie: a=b\r\n\r\n" + OK + SIZED],
    ids=["sized", "chunked", "after an interim reply"],
)
def test_one_connection_serves_call_after_call(gw, peer, reply):
    peer.reply = reply
    call(gw)
    call(gw)
    assert peer.connections == 1
    assert [path for path, _ in peer.seen] == ["/prefix/v1/ops/abs/forward"] * 2


@pytest.mark.parametrize("reply", [OK + SIZED, OK + b"\r\n" + BODY], ids=["sized", "until closed"])
def test_a_closed_connection_is_not_used_again(gw, peer, reply):
    peer.reply, peer.hangs_up = reply, True
    call(gw)
    assert peer.hung_up.acquire(timeout=30)
    call(gw)
    assert peer.connections == 2


@pytest.mark.parametrize(
    "reply",
    [(OK + SIZED)[:-1], (OK + CHUNKED)[:-5], OK, b"SSH-2.0\r\n", OK + b"a: " + b"b" * 2**18],
    ids=["short", "no last chunk", "no body", "not HTTP", "endless header"],
)
def test_a_broken_reply_is_never_a_result(gw, peer, reply):
    peer.reply, peer.hangs_up = reply, True
    with pytest.raises(gradwire.UnavailableError) as caught:
        call(gw)
    assert caught.value.code == "connection_failed"


def test_a_refusal_that_cuts_the_upload_short_is_read(gw, peer):
    peer.reply = b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"
    peer.hangs_up, peer.reads_bodies = True, False
    with pytest.raises(gradwire.LimitError):
        gw.put("w", np.zeros(2**22))


def test_a_balancers_cookie_is_sent_back(gw, peer):
    peer.reply = OK + b"Set-Cookie: replica=7; Path=/\r\nSet-Cookie: zone=a; Path=/\r\n" + SIZED
    call(gw)
    call(gw)
    assert [headers["cookie"] for _, headers in peer.seen] == [None, "replica=7; zone=a"]


def test_a_proxy_in_the_environment_is_used(peer, monkeypatch):
    monkeypatch.setenv("http_proxy", peer.url)
    monkeypatch.setenv("no_proxy", "")
    with gradwire.Client(peer.url) as gw:
        call(gw)
    assert peer.seen[0][0] == f"{peer.url}/v1/ops/abs/forward"  # Only a proxy is told the host.
