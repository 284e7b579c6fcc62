"""How a compute route turns bytes into a request, and a reply into bytes."""

from collections.abc import Mapping
from typing import Protocol

from gradwire import wire
from gradwire.core.pipeline import Delivery
from gradwire.core.request import Reply, Request
from gradwire.core.ticket import BRIEF_BYTES, Steps, Ticket, Work
from gradwire.server.request import Headers, HttpRequest
from gradwire.wire import Body, Encoding, Limits
from gradwire.wire.budget import Reserve
from gradwire.wire.media import BY_MEDIA_TYPE, media_type, sniff
from gradwire.wire.query import Query
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.tensor.values import TensorSpec

VARY = (b"vary", b"Accept")

_MUCH_INFLATION = 100


class Codec(Delivery[Body], Protocol):
    """Made for one request. `decode` is called first, and not all on the same thread."""

    body_limit: int
    # Sent only with the reply that `encode` made, never with a refusal.
    reply_headers: Headers

    def decode(self, body: memoryview, reserve: Reserve) -> Request: ...


class NativeCodec:
    """The encodings of the /v1 routes, chosen by Content-Type and Accept."""

    def __init__(
        self, request: HttpRequest, op: Op | None, limits: Limits, query: Query | None = None
    ) -> None:
        self._request = request
        self._op = op
        self._limits = limits
        self._content_type = request.header(b"content-type")
        self._query = request.query() if query is None else query
        self._encoding = Encoding.JSON
        self.body_limit = wire.body_limit(self._content_type, limits)
        self.reply_headers: Headers = []

    def decode(self, body: memoryview, reserve: Reserve) -> Request:
        request, self._encoding = wire.decode_request(
            body, self._content_type, self._query, self._op, self._limits, reserve
        )
        return request

    def negotiate(self, sent: Mapping[str, TensorSpec], describes: bool) -> int:
        self._request.reply_headers.append(VARY)
        accept = self._request.header(b"accept")
        self._encoding, nbytes = wire.negotiate(
            accept, self._encoding, sent, self._limits, describes=describes, query=self._query
        )
        return nbytes

    def encode(self, reply: Reply) -> Body:
        return wire.encode_reply(reply, self._encoding)


def unpack(ticket: Ticket, request: HttpRequest, body: memoryview, limit: int) -> Steps[memoryview]:
    """The body without its compression, on a thread that suits decoding it."""
    ticket.record.begin("decode")
    if compression := request.header(b"content-encoding"):
        yield Work(len(body) * _MUCH_INFLATION)
        body = wire.inflate(body, compression, limit, ticket.reserve)
    # A zip file is found from its end, and a form from its boundary, so either may start anyhow.
    encoding = BY_MEDIA_TYPE.get(media_type(request.header(b"content-type"))) or sniff(body)
    if len(body) > BRIEF_BYTES or encoding in (Encoding.NPZ, Encoding.MULTIPART):
        yield Work(len(body) * (_MUCH_INFLATION if encoding is Encoding.NPZ else 1))
    return body
