"""Both clients' HTTP, against a server that sends exactly the bytes it is given."""

import asyncio
import gzip
import socketserver
import ssl
import threading
from contextlib import contextmanager
from http.client import parse_headers

import msgpack
import numpy as np
import pytest

import gradwire
from gradwire.client import transport

VALUES = np.arange(2**17, dtype=np.float32)
TENSOR = {"dtype": "float32", "shape": VALUES.shape, "data": VALUES.tobytes()}
BODY = msgpack.packb({"outputs": {"out": TENSOR}, "meta": {}})
OK = b"HTTP/1.1 200 OK\r\n"
SIZED = b"Content-Length: %d\r\n\r\n%s" % (len(BODY), BODY)
CHUNKS = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (BODY[:9], BODY[9:], b""))
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n" + CHUNKS
PACKED = gzip.compress(BODY)
GZIPPED = b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%s" % (len(PACKED), PACKED)
INTERIM = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nSet-Cookie: a=b\r\n\r\n"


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
def tls():
    return False


@pytest.fixture
def peer(request, tls):
    with Replayer() as server:
        server.verify = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if tls:
            pem = request.getfixturevalue("certificate")
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(pem)
            server.socket = context.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http", "https")
            server.verify.load_verify_locations(pem)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["blocking", "async"])
def connect(request, peer):
    """`with connect() as ask`, `ask(use)` is the result of `use(client)`, awaited if need be."""

    @contextmanager
    def connect(url=f"{peer.url}/prefix", **options):
        options = {"retries": 0, "timeout": 30, "verify": peer.verify} | options
        if request.param == "blocking":
            with gradwire.Client(url, **options) as gw:
                yield lambda use: use(gw)
            return
        with asyncio.Runner() as loop:
            gw = gradwire.AsyncClient(url, **options)
            try:
                yield lambda use: loop.run(use(gw))
            finally:
                loop.run(gw.close())

    return connect


@pytest.fixture
def ask(connect):
    with connect() as ask:
        yield ask


def call(ask):
    np.testing.assert_array_equal(ask(lambda gw: gw.op("abs").forward(x=1))["out"], VALUES)


with_and_without_tls = pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])


@with_and_without_tls
@pytest.mark.parametrize(
    "reply",
    [OK + SIZED, OK + CHUNKED, OK + GZIPPED, INTERIM * 2 + OK + SIZED],
    ids=["sized", "chunked", "compressed", "after interim replies"],
)
def test_one_connection_serves_call_after_call(ask, peer, reply):
    peer.reply = reply
    call(ask)
    call(ask)
    assert peer.connections == 1
    assert [path for path, _ in peer.seen] == ["/prefix/v1/ops/abs/forward"] * 2


@pytest.mark.parametrize("length", [b"", b"Content-Length: 0\r\n", b"Content-Length: 2\r\n"])
def test_a_reply_without_a_body_leaves_its_connection_usable(ask, peer, length):
    peer.reply = b"HTTP/1.1 204 No Content\r\n%s\r\n" % length
    ask(lambda gw: gw.delete("w"))
    ask(lambda gw: gw.delete("w"))
    assert peer.connections == 1


@with_and_without_tls
@pytest.mark.parametrize("reply", [OK + SIZED, OK + b"\r\n" + BODY], ids=["sized", "until closed"])
def test_a_closed_connection_is_not_used_again(ask, peer, reply):
    peer.reply, peer.hangs_up = reply, True
    call(ask)
    assert peer.hung_up.acquire(timeout=30)
    call(ask)
    assert peer.connections == 2


@pytest.mark.parametrize("connect", ["blocking"], indirect=True)
def test_a_connection_long_idle_is_not_used_again(ask, peer, monkeypatch):
    call(ask)
    monkeypatch.setattr(transport, "_IDLE_SECONDS", 0)
    call(ask)
    assert peer.connections == 2


@pytest.mark.slow
def test_a_connection_that_still_owes_bytes_is_not_used_again(connect, peer):
    with connect(timeout=1) as ask:
        peer.reply = (OK + SIZED)[:-1]
        with pytest.raises(gradwire.UnavailableError) as caught:
            call(ask)
        peer.reply = OK + SIZED
        call(ask)
    assert (caught.value.code, peer.connections) == ("timeout", 2)


BROKEN = {
    "short": (OK + SIZED)[:-1],
    "short and compressed": (OK + GZIPPED)[:-1],
    "no last chunk": (OK + CHUNKED)[:-5],
    "absurd chunk": OK + b"Transfer-Encoding: chunked\r\n\r\n-" + b"f" * 30 + b"\r\nab",
    "no body": OK,
    "only interim": INTERIM,
    "not HTTP": b"SSH-2.0" + b"x" * 5000 + b"\r\n",
    "endless header": OK + b"a: " + b"b" * 2**18,
}


@pytest.mark.parametrize("damage", BROKEN)
def test_a_broken_reply_is_never_a_result(ask, peer, damage):
    peer.reply, peer.hangs_up = BROKEN[damage], True
    with pytest.raises(gradwire.UnavailableError) as caught:
        call(ask)
    assert caught.value.code == "connection_failed"
    assert len(caught.value.detail) < 400


@with_and_without_tls
@pytest.mark.parametrize("connect", ["blocking"], indirect=True)
def test_a_refusal_that_cuts_the_upload_short_is_read(ask, peer):
    peer.reply = b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"
    peer.hangs_up, peer.reads_bodies = True, False
    with pytest.raises(gradwire.LimitError):
        ask(lambda gw: gw.put("w", np.zeros(2**22)))


@pytest.mark.parametrize("tls", [True])
def test_a_certificate_is_verified_unless_that_is_turned_off(connect):
    with connect(verify=True) as ask, pytest.raises(gradwire.UnavailableError) as caught:
        call(ask)
    assert "cannot reach" in caught.value.detail
    assert "CERTIFICATE_VERIFY_FAILED" in caught.value.detail
    with connect(verify=False) as ask:
        call(ask)


def test_a_balancers_cookie_is_sent_back(ask, peer):
    peer.reply = OK + b"Set-Cookie: replica=7; Path=/\r\nSet-Cookie: zone=a; Path=/\r\n" + SIZED
    call(ask)
    call(ask)
    assert [headers["cookie"] for _, headers in peer.seen] == [None, "replica=7; zone=a"]


def test_a_password_in_the_url_is_sent(connect, peer):
    with connect(peer.url.replace("//", "//me:p%40ss@")) as ask:
        call(ask)
    [(_, headers)] = peer.seen
    assert headers["authorization"] == "Basic bWU6cEBzcw=="
    assert headers["host"] == peer.url.removeprefix("http://")


@pytest.mark.parametrize("bypass", ["", "127.0.0.1"])
def test_a_proxy_in_the_environment_is_used_unless_bypassed(connect, peer, use_proxy, bypass):
    use_proxy(peer.url, bypass)
    with connect(peer.url) as ask:
        call(ask)
    host = "" if bypass else peer.url  # Only a proxy is told the host.
    assert peer.seen[0][0] == f"{host}/v1/ops/abs/forward"
