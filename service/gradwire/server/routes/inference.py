"""The /v2 routes: the Open Inference Protocol, whose bodies are one more codec."""

from collections.abc import Awaitable, Mapping

from gradwire import __version__
from gradwire.core.documents import ServerMetadata
from gradwire.core.request import Reply, Request
from gradwire.server.models import Model, describe_model, find_model, list_models, offered_model
from gradwire.server.request import Headers, HttpRequest
from gradwire.server.routes.compute import compute
from gradwire.server.routes.probes import readiness
from gradwire.server.state import State
from gradwire.wire import Body, Limits
from gradwire.wire.budget import Reserve
from gradwire.wire.inference import names, replies, requests
from gradwire_ops.errors import InvalidRequestError
from gradwire_ops.tensor.values import TensorSpec

_JSON_LENGTH = names.JSON_LENGTH_HEADER.lower().encode()


async def get_server(state: State, request: HttpRequest) -> object:
    extensions = ["binary_tensor_data", "parameters"]
    return ServerMetadata(name="gradwire", version=__version__, extensions=extensions)


async def get_index(state: State, request: HttpRequest) -> object:
    return list_models(state.programs)


async def get_model(state: State, request: HttpRequest, **named: str) -> object:
    return describe_model(offered_model(state.programs, **named), state.runtime)


async def model_readiness(state: State, request: HttpRequest, **named: str) -> object:
    model = offered_model(state.programs, **named)
    await readiness(state, request)
    return {"name": model.name, "ready": True}


def infer(state: State, request: HttpRequest, **named: str) -> Awaitable[None]:
    model = find_model(state.programs, **named)
    request.record.op, request.record.mode = model.target.name, model.mode
    if request.scope["query_string"]:  # Ignoring ?axis=0 would give a wrong answer.
        raise InvalidRequestError("this route reads no query string; use the body's parameters")
    codec = InferenceCodec(request, model, state.limits)
    return compute(state, request, model.target, model.mode, codec)


class InferenceCodec:
    """The protocol's clients send no Content-Type or Accept that can be relied on."""

    _wishes: requests.Wishes
    _forms: dict[str, bool]

    def __init__(self, request: HttpRequest, model: Model, limits: Limits) -> None:
        self._model = model
        self._limits = limits
        self._json_length = request.header(_JSON_LENGTH)
        self.body_limit = limits.max_json_body if self._json_length is None else limits.max_body
        self.reply_headers: Headers = []

    def decode(self, body: memoryview, reserve: Reserve) -> Request:
        op, program = self._model.target.op, self._model.target.program
        constants = (*program.inputs, *program.unless_assigned) if program else ()
        request, self._wishes = requests.decode_request(
            body, self._json_length, op, self._limits, reserve, constants
        )
        return request

    def negotiate(self, sent: Mapping[str, TensorSpec], describes: bool) -> int:
        self._forms, nbytes = replies.negotiate(self._wishes, sent, self._limits)
        return nbytes

    def encode(self, reply: Reply) -> Body:
        body, length = replies.encode_reply(reply, self._model.name, self._wishes, self._forms)
        if length is not None:
            self.reply_headers.append((_JSON_LENGTH, b"%d" % length))
        return body
