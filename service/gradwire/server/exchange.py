"""One HTTP request and its response, over ASGI."""

import asyncio
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter
from urllib.parse import parse_qsl

from starlette.types import Message, Receive, Scope, Send

from gradwire.core.executor import new_request_id
from gradwire.core.sizes import KIB, MIB
from gradwire.core.store import DEFAULT_TENANT
from gradwire.server.connection import connection_of
from gradwire.server.problems import PROBLEM_TYPE, problem
from gradwire.wire import Body
from gradwire.wire.media import Buffer
from gradwire_ops.errors import InvalidRequestError, RefusalError

Headers = list[tuple[bytes, bytes]]

_SAFE_REQUEST_ID = re.compile(rb"[A-Za-z0-9_.:-]{1,128}")
_MOST_QUERY_FIELDS = 2048
_JOIN_BELOW = 64 * KIB
_PIECE = 2 * MIB


class ClientGoneError(Exception):
    """The connection closed, so there is nobody to answer."""


@dataclass(slots=True)
class Record:
    """What the log and the metrics learn of a request. `op`, `mode` and `device` are never the
    user's own text, so they are safe as labels.
    """

    op: str = ""
    mode: str = ""
    device: str = ""
    engine: str = ""
    status: int = 0
    code: str = ""
    bytes_in: int = 0
    bytes_out: int = 0
    seconds: dict[str, float] = field(default_factory=dict)

    def add_time(self, phase: str, since: float) -> None:
        self.seconds[phase] = self.seconds.get(phase, 0.0) + perf_counter() - since


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send, io_timeout: float) -> None:
        self.started = perf_counter()
        self.scope = scope
        self.path: str = scope["path"].removeprefix(scope.get("root_path", ""))
        self.connection = connection_of(scope)
        self.io_timeout = io_timeout
        self.headers = _by_name(scope["headers"])
        offered = self.headers.get(b"x-request-id")
        safe = offered is not None and _SAFE_REQUEST_ID.fullmatch(offered)
        self.id = safe[0].decode() if safe else new_request_id()
        self.tenant = DEFAULT_TENANT
        self.record = Record()
        self.reply_headers: Headers = [(b"x-request-id", self.id.encode())]
        self.body_pending = (
            self.headers.get(b"content-length", b"0") != b"0"
            or b"transfer-encoding" in self.headers
        )
        self._asked_for_body = False
        self._receive = receive
        self._send = send

    def header(self, name: bytes) -> str | None:
        value = self.headers.get(name)
        return None if value is None else value.decode("latin-1")

    def query(self) -> list[tuple[str, str]]:
        if not self.scope["query_string"]:
            return []
        try:
            text = self.scope["query_string"].decode()
            return parse_qsl(text, True, errors="strict", max_num_fields=_MOST_QUERY_FIELDS)
        except ValueError:
            raise InvalidRequestError(
                f"the query string must be UTF-8, with at most {_MOST_QUERY_FIELDS} fields"
            ) from None

    async def receive(self) -> Message:
        self._asked_for_body = True
        message = await self._receive()
        self.body_pending = message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        """ASGI's `send`, adding the headers and the ending that every response needs."""
        if message["type"] == "http.response.start":
            self.record.status = message["status"]
            message["headers"] = [*message["headers"], *self.reply_headers]
            if self.body_pending and b"expect" in self.headers and not self._asked_for_body:
                # Told not to continue, the client may send its body or not. We cannot know which.
                message["headers"].append((b"connection", b"close"))
        else:
            self.record.bytes_out += len(message.get("body", b""))
            if self.body_pending and not message.get("more_body"):
                await self._send({**message, "more_body": True})
                await self._discard_body()
                message = {"type": "http.response.body"}
        await self._send(message)

    async def respond(self, status: int, body: Body, headers: Headers) -> None:
        started = perf_counter()
        headers.append((b"content-type", body.content_type.encode()))
        headers.append((b"content-length", b"%d" % body.length))
        if status == 200 and body.length < _JOIN_BELOW and self._respond_at_once(body, headers):
            self.record.status, self.record.bytes_out = status, body.length
        else:
            await self.send({"type": "http.response.start", "status": status, "headers": headers})
            for piece in _pieces(body.buffers, copy=self.connection is None):
                if status == 200 and self.connection and self.connection.is_lost():
                    raise ClientGoneError
                await self.send({"type": "http.response.body", "body": piece, "more_body": True})
                if len(piece) == _PIECE:  # A fast reader never makes `send` yield to the others.
                    await asyncio.sleep(0)
            await self.send({"type": "http.response.body"})
        self.record.add_time("send", started)

    async def refuse(self, error: RefusalError) -> None:
        self.record.code = error.code
        inference = f"{self.path}/".startswith("/v2/")
        status, headers, content = problem(error, self.id, inference)
        content_type = "application/json" if inference else PROBLEM_TYPE
        await self.respond(status, Body(content_type, [content], len(content)), headers)

    def _respond_at_once(self, body: Body, headers: Headers) -> bool:
        """ASGI writes the head and the body apart, which costs a small request a fifth more."""
        if self.connection is None or self.body_pending or self.scope["method"] == "HEAD":
            return False
        return self.connection.try_respond(
            200, headers + self.reply_headers, b"".join(body.buffers)
        )

    async def _discard_body(self) -> None:
        """Most clients finish writing before they read, and would see a broken pipe instead."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self.io_timeout):
                while self.body_pending:
                    await self.receive()


def _by_name(pairs: Headers) -> dict[bytes, bytes]:
    headers = dict(pairs)
    if len(headers) < len(pairs):
        values: dict[bytes, list[bytes]] = {}
        for name, value in pairs:
            values.setdefault(name, []).append(value)
        headers = {name: b", ".join(repeats) for name, repeats in values.items()}
    return headers


def _pieces(buffers: Iterable[Buffer], copy: bool) -> Iterator[Buffer]:
    """Small enough that whoever copies them holds little. ASGI promises only to take `bytes`."""
    for buffer in buffers:
        view = memoryview(buffer)
        for start in range(0, len(view), _PIECE):
            piece = view[start : start + _PIECE]
            yield bytes(piece) if copy else piece
