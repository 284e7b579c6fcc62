"""The least that an HTTP client can do: prepared bytes out, and the reply into a kept buffer."""

import re
import selectors
import socket
import time
from collections.abc import Sequence
from typing import NoReturn, Self

from benchmarks.wire.problem import Tensors
from benchmarks.wire.processes import HOST
from gradwire import wire
from gradwire.core.request import Request
from gradwire.wire.media import Buffer, make_body

PATH = "/v1/ops/maximum/grad"

_TIMEOUT = 120
_LONGEST_HEAD = 4096
_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: (\d+)")


def http_request(inputs: Tensors, engine: str = "auto") -> list[Buffer]:
    body = wire.encode_request(Request(dict(inputs), engine=engine))
    head = (
        f"POST {PATH} HTTP/1.1\r\nhost: {HOST}\r\n"
        f"content-type: {body.content_type}\r\ncontent-length: {body.length}\r\n\r\n"
    )
    return make_body(wire.Encoding.MSGPACK, [head.encode(), *body.buffers]).buffers


class Connection:
    """Sends the same request again and again. `reply` is the body of the last answer."""

    def __init__(self, port: int, request: Sequence[Buffer]) -> None:
        self.socket = socket.create_connection((HOST, port), _TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.request_bytes = sum(map(len, request))
        self.reply = memoryview(bytearray())
        self._request = request

    def round_trip(self) -> None:
        self.send()
        self.receive()

    def send(self) -> None:
        for buffer in self._request:
            self.socket.sendall(buffer)

    def receive(self) -> None:
        received = b""
        while b"\r\n\r\n" not in received:
            received += self.socket.recv(_LONGEST_HEAD) or _closed()
        head, _, start = received.partition(b"\r\n\r\n")
        length = _CONTENT_LENGTH.search(head)
        if length is None or not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"the server answered {received!r}")
        if len(self.reply) != int(length[1]):
            self._resize(int(length[1]))
        self.reply[: len(start)] = start
        fill(self.socket, self.reply[len(start) :])

    def outputs(self) -> Tensors:
        return wire.decode_reply(self.reply).outputs

    def _resize(self, length: int) -> None:
        """A reply's length varies by a few digits of `meta`, which must not cost fresh pages."""
        held = self.reply.obj
        self.reply = memoryview(held if len(held) >= length else bytearray(length + 64))[:length]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.socket.close()


def fill(source: socket.socket, buffer: memoryview) -> None:
    while buffer:
        buffer = buffer[source.recv_into(buffer) or _closed() :]


def time_per_request(connections: Sequence[Connection], requests: int) -> float:
    """Milliseconds, while every connection sends its next request as soon as it is answered."""
    with selectors.DefaultSelector() as selector:
        for connection in connections:
            selector.register(connection.socket, selectors.EVENT_READ, connection)
        start = time.perf_counter()
        for connection in connections:
            connection.send()
        sent, answered = len(connections), 0
        while answered < sent:
            for key, _ in selector.select(_TIMEOUT) or _closed():
                key.data.receive()
                answered += 1
                if sent < requests:
                    key.data.send()
                    sent += 1
        return 1000 * (time.perf_counter() - start) / answered


def _closed() -> NoReturn:
    raise ConnectionError("the other side has closed the connection or stopped answering")
