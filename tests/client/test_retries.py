"""What the client does when a server, or a proxy before it, misbehaves."""

import asyncio
import gzip
import json
import socket
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgpack
import pytest

import gradwire

OK = msgpack.packb({"outputs": {"out": {"dtype": "int8", "shape": [], "data": b"\7"}}, "meta": {}})
DROP = None


def problem(status, code, **headers):
    return status, json.dumps({"code": code, "detail": "why", "request_id": "r1"}).encode(), headers


def overloaded(after):
    return problem(503, "overloaded", **{"Retry-After": after})


class Scripted(BaseHTTPRequestHandler):
    """Gives the replies in `server.script` in turn, then success."""

    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append((self.headers, body))
        reply = self.server.script.pop(0) if self.server.script else (200, OK, {})
        if reply is not DROP:
            status, content, headers = reply
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *message):
        pass


for method in ("POST", "PUT", "DELETE"):
    setattr(Scripted, f"do_{method}", Scripted.answer)


@pytest.fixture
def mock():
    with HTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.script, server.seen, server.url = [], [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def waits(monkeypatch):
    asked = []
    monkeypatch.setattr("gradwire.client.synchronous.sleep", asked.append)
    return asked


@pytest.fixture
def gw(mock, waits):
    with gradwire.Client(mock.url, retries=2) as client:
        yield client


def forward(gw):
    return gw.op("abs").forward(x=1)


CHANGES = {
    "store": lambda gw: gw.op("abs").forward(x=1, store={"out": "w"}),
    "in place": lambda gw: gw.op("less_").forward(x=gradwire.Ref("w"), y=1),
    "put": lambda gw: gw.put("w", 1),
    "delete": lambda gw: gw.delete("w"),
}


def test_retry_after_is_honoured_and_the_whole_body_is_sent_again(gw, mock, waits):
    mock.script = [overloaded("7"), overloaded(formatdate(time.time() + 50, usegmt=True))]
    assert gw.op("abs").forward(x=[0.5] * 200_000)["out"] == 7
    assert 7 <= waits[0] < 8
    assert 30 < waits[1] < 51
    assert len({body for _, body in mock.seen}) == 1


@pytest.mark.parametrize(
    ("script", "attempts"), [([overloaded("0")] * 5, 3), ([overloaded("3600")], 1)]
)
def test_giving_up(gw, mock, script, attempts):
    mock.script = script
    with pytest.raises(gradwire.UnavailableError) as caught:
        forward(gw)
    assert (caught.value.code, caught.value.request_id) == ("overloaded", "r1")
    assert len(mock.seen) == attempts


@pytest.mark.parametrize(
    "failure", [DROP, (502, b"<html>", {}), (503, b"", {}), (200, OK[:5], {"Content-Length": 99})]
)
@pytest.mark.parametrize("change", CHANGES)
def test_only_a_request_that_changes_nothing_is_repeated_when_in_doubt(gw, mock, failure, change):
    mock.script = [failure]
    with pytest.raises(gradwire.UnavailableError):
        CHANGES[change](gw)
    assert len(mock.seen) == 1
    mock.script = [failure]
    assert forward(gw)["out"] == 7


def test_a_change_that_the_server_turned_away_is_repeated(gw, mock):
    mock.script = [overloaded("1")]
    assert CHANGES["store"](gw)["out"] == 7


@pytest.mark.parametrize(
    ("reply", "kind", "code"),
    [
        (problem(401, "unauthorized"), "AccessError", "unauthorized"),
        (problem(507, "store_full"), "LimitError", "store_full"),
        (problem(504, "deadline_exceeded"), "UnavailableError", "deadline_exceeded"),
        (problem(500, "internal"), "ServerError", "internal"),
        (problem(422, "newer_code"), "RequestError", "newer_code"),
        ((413, b"<html>", {}), "LimitError", "unexpected_reply"),
        ((404, b"[]", {}), "ServerError", "unexpected_reply"),
        ((302, b"", {"Location": "/"}), "ServerError", "unexpected_reply"),
        ((200, b"<html>", {}), "ServerError", "unexpected_reply"),
    ],
)
def test_errors_that_are_not_repeated(gw, mock, reply, kind, code):
    mock.script = [reply]
    with pytest.raises(getattr(gradwire, kind)) as caught:
        forward(gw)
    assert (caught.value.code, caught.value.status, len(mock.seen)) == (code, reply[0], 1)


def test_a_reply_compressed_on_the_way(gw, mock):
    packed = gzip.compress(OK)
    mock.script = [(200, packed, {"Content-Encoding": "gzip", "Content-Length": len(packed)})]
    assert forward(gw)["out"] == 7


def test_expectations_go_out_and_the_report_comes_back(gw, mock):
    mock.script = [(200, msgpack.packb({"report": {"ok": True}, "meta": {}}), {})]
    result = gw.op("abs").forward(x=-1, expect={"out": 1}, rtol=0.5, atol=0)
    assert (result.report, len(result)) == ({"ok": True}, 0)
    sent = msgpack.unpackb(mock.seen[0][1])
    assert sent == {"inputs": {"x": -1}, "expect": {"out": 1}, "rtol": 0.5, "atol": 0}


def test_the_async_client_retries_too(mock):
    async def use():
        async with gradwire.AsyncClient(mock.url) as gw:
            return await forward(gw)

    mock.script = [overloaded("0")]
    assert asyncio.run(use())["out"] == 7


def test_the_environment_gives_the_url_and_key(mock, monkeypatch):
    monkeypatch.setenv("GRADWIRE_URL", f"http://{mock.url}/")
    monkeypatch.setenv("GRADWIRE_API_KEY", "secret\n")
    with gradwire.Client() as gw:
        forward(gw)
    assert mock.seen[0][0]["authorization"] == "Bearer secret"
    with pytest.raises(ValueError, match="printable") as caught:
        gradwire.Client(api_key="sec\nret")
    assert "sec" not in str(caught.value)


@pytest.mark.parametrize(("listens", "code"), [(False, "connection_failed"), (True, "timeout")])
def test_no_answer(listens, code):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if listens:
            ours.listen()
        url = f"http://me:password@127.0.0.1:{ours.getsockname()[1]}"
        with gradwire.Client(url, timeout=0.1) as gw, pytest.raises(gradwire.Error) as caught:
            forward(gw)
    assert (type(caught.value), caught.value.code) == (gradwire.UnavailableError, code)
    assert "password" not in str(caught.value)
