"""The /v2 route that computes: the Open Inference Protocol as one more codec."""

from collections.abc import Awaitable

from gradwire import wire
from gradwire.core.executor import Task
from gradwire.core.request import Reply, Request
from gradwire.server.compute import compute
from gradwire.server.exchange import Exchange, Headers
from gradwire.server.models import Model, find_model
from gradwire.server.service import Service
from gradwire.wire import Body, Limits, inference
from gradwire.wire.budget import Reserve
from gradwire_ops.errors import InvalidRequestError

_JSON_LENGTH = inference.JSON_LENGTH_HEADER.lower().encode()


def infer(
    service: Service, exchange: Exchange, name: str, version: str = inference.MODEL_VERSION
) -> Awaitable[None]:
    model = find_model(service.programs, name, version)
    exchange.record.op, exchange.record.mode = model.target.name, model.mode
    if exchange.scope["query_string"]:  # Ignoring ?axis=0 would give a wrong answer.
        raise InvalidRequestError("this route reads no query string; use the body's parameters")
    codec = InferenceCodec(exchange, model, service.limits)
    return compute(service, exchange, model.target, model.mode, codec)


class InferenceCodec:
    """The protocol's clients send no Content-Type or Accept that can be relied on."""

    _wishes: inference.Wishes
    _forms: dict[str, bool]

    def __init__(self, exchange: Exchange, model: Model, limits: Limits) -> None:
        self._model = model
        self._limits = limits
        self._json_length = exchange.header(_JSON_LENGTH)
        self._compression = exchange.header(b"content-encoding")
        self.body_limit = limits.max_json_body if self._json_length is None else limits.max_body
        self.reply_headers: Headers = []

    def decode(self, body: memoryview, reserve: Reserve) -> Request:
        body = wire.inflate(body, self._compression, self.body_limit, reserve)
        request, self._wishes = inference.decode_request(
            body, self._json_length, self._model.target.op, self._limits, reserve
        )
        return request

    def negotiate(self, task: Task) -> int:
        self._forms, nbytes = inference.negotiate(self._wishes, task.sent, self._limits)
        return nbytes

    def encode(self, reply: Reply) -> Body:
        body, length = inference.encode_reply(reply, self._model.name, self._wishes, self._forms)
        if length is not None:
            self.reply_headers.append((_JSON_LENGTH, b"%d" % length))
        return body
