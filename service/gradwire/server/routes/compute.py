"""The compute routes: bytes to request, through the pipeline, and to bytes."""

import json
from collections.abc import Awaitable, Mapping
from contextlib import closing

import msgspec

from gradwire.core.request import Reply
from gradwire.core.store import Snapshot
from gradwire.core.targets import EVAL, Target, op_target, program_target
from gradwire.core.ticket import Steps
from gradwire.server.admission.ticket import QueuedTicket
from gradwire.server.request import HttpRequest
from gradwire.server.routes.codec import Codec, NativeCodec, unpack
from gradwire.server.state import State
from gradwire.wire import Body
from gradwire_ops.run.modes import check_mode

# Proxies allow 4 KiB for all of a reply's headers.
_LONGEST_HEADER = 3072
_TIMING = b"queue;dur=%.3f, decode;dur=%.3f, compute;dur=%.3f, encode;dur=%.3f"


def run_op(state: State, request: HttpRequest, op: str, mode: str) -> Awaitable[None]:
    return _run_native(state, request, op_target(op), mode)


def run_eval(state: State, request: HttpRequest, mode: str) -> Awaitable[None]:
    return _run_native(state, request, EVAL, mode)


def run_program(state: State, request: HttpRequest, name: str, mode: str) -> Awaitable[None]:
    return _run_native(state, request, program_target(state.programs, name), mode)


def _run_native(state: State, request: HttpRequest, target: Target, mode: str) -> Awaitable[None]:
    request.record.op = target.name
    check_mode(mode)
    request.record.mode = mode
    return compute(state, request, target, mode, NativeCodec(request, target.op, state.limits))


async def compute(
    state: State, request: HttpRequest, target: Target, mode: str, codec: Codec
) -> None:
    def steps(body: memoryview, snapshot: Snapshot) -> "Steps[tuple[Reply, Body]]":
        body = yield from unpack(ticket, request, body, codec.body_limit)
        asked = codec.decode(body, ticket.reserve)
        return (yield from state.pipeline.compute(ticket, snapshot, target, mode, asked, codec))

    record = request.record
    with QueuedTicket(state, request) as ticket:
        with closing(state.store.snapshot(record.tenant)) as snapshot:
            reply, body = await ticket.run(
                steps(await ticket.read_body(codec.body_limit), snapshot)
            )
        meta = _as_header(reply.meta)
        ms = record.ms
        timing = _TIMING % (ms.setdefault("queue", 0), ms["decode"], ms["compute"], ms["encode"])
        headers = [(b"gradwire-meta", meta), (b"server-timing", timing), *codec.reply_headers]
        await request.respond(body, headers)


def _as_header(meta: Mapping[str, object]) -> bytes:
    text = msgspec.json.encode(meta)
    if not text.isascii():  # It quotes a name, and a header has no encoding.
        text = json.dumps(meta, separators=(",", ":")).encode()
    if len(text) > _LONGEST_HEADER and "wrt" in meta:
        return _as_header({name: value for name, value in meta.items() if name != "wrt"})
    return text
