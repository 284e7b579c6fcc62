"""What the routes of tensors and of bundles share. They have the same limits as computing does."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeAlias

from starlette.responses import Response

from gradwire import wire
from gradwire.core import storing
from gradwire.core.changes import Change, Condition
from gradwire.core.checking import read_dtype
from gradwire.core.store import Entry
from gradwire.core.ticket import Claim, Steps, Work
from gradwire.server.admission.ticket import QueuedTicket
from gradwire.server.request import HttpRequest
from gradwire.server.routes.codec import VARY, unpack
from gradwire.server.state import State
from gradwire.wire import Body, Encoding
from gradwire.wire.budget import Reserve
from gradwire.wire.query import Query
from gradwire_ops.errors import InvalidRequestError, unknown_name
from gradwire_ops.tensor.dtypes import DType
from gradwire_ops.tensor.values import Tensor, to_host

# From a body, its content type, the query, `?dtype=` and a way to take memory, to its tensors.
Decode: TypeAlias = Callable[
    [memoryview, str | None, Query, DType | None, Reserve], Mapping[str, Tensor]
]


def conditions_of(request: HttpRequest, name: str, of_bundle: bool) -> tuple[Condition, ...]:
    """Quotes may be left out. `If-Match` takes no weak tag, and `If-None-Match` does."""
    conditions = []
    for header, negated in (b"if-match", False), (b"if-none-match", True):
        if (text := request.header(header)) is not None:
            tags = (tag.strip().removeprefix("W/" if negated else "") for tag in text.split(","))
            versions = tuple(tag.strip('"') for tag in tags)
            conditions.append(Condition(name, versions, negated, of_bundle))
    return tuple(conditions)


def tag_with(request: HttpRequest, version: str) -> None:
    request.reply_headers.append((b"etag", f'"{version}"'.encode()))


def check_current(request: HttpRequest, name: str, version: str, of_bundle: bool) -> None:
    """A `GET` heeds only `If-Match`: a 304 could give a cache's copy in another encoding."""
    for condition in conditions_of(request, name, of_bundle):
        if not condition.negated:
            condition.check(version)


async def upload(
    state: State, request: HttpRequest, change: Change[int], decode: Decode
) -> Mapping[str, Entry]:
    """`change` has only what is known before the body, and is tried before that is read."""
    options = _options(request, "device", "dtype", "ttl", "void")
    change = replace(change, ttl=storing.read_ttl(options.get("ttl")))
    dtype = read_dtype(options["dtype"]) if "dtype" in options else None
    content_type = request.header(b"content-type")
    limit = wire.body_limit(content_type, state.limits)
    await state.use_store(lambda: state.store.check(replace(change, bundle=None)))

    def steps(body: memoryview) -> Steps[Mapping[str, Entry]]:
        body = yield from unpack(ticket, request, body, limit)
        sent = decode(body, content_type, list(options.items()), dtype, ticket.reserve)
        request.record.begin("")
        device = options.get("device", "auto")
        return (yield from storing.put(state.runtime, state.store, change.holding(sent), device))

    with QueuedTicket(state, request) as ticket:
        kept = await ticket.run(steps(await ticket.read_body(limit)))
    request.record.device = next(iter(kept.values())).device
    return kept


async def download(
    state: State,
    request: HttpRequest,
    entries: Mapping[str, Entry],
    version: str,
    encode: Callable[[Mapping[str, Tensor], Encoding], Body],
) -> None:
    query = list(_options(request, "void").items())
    specs = {name: entry.spec for name, entry in entries.items()}
    request.record.device = next(iter(entries.values())).device
    request.reply_headers.append(VARY)
    accept = request.header(b"accept")
    encoding, nbytes = wire.negotiate(accept, Encoding.MSGPACK, specs, state.limits, query=query)

    def steps() -> Steps[Body]:
        yield Claim(nbytes + sum(specs[n].nbytes for n, x in entries.items() if x.device != "cpu"))
        yield Work(nbytes + sum(spec.nbytes for spec in specs.values()))
        return encode({name: to_host(entry.tensor) for name, entry in entries.items()}, encoding)

    with QueuedTicket(state, request) as ticket:
        body = await ticket.run(steps())
        tag_with(request, version)
        await request.respond(body)


async def delete(state: State, request: HttpRequest, change: Change[Entry]) -> Response:
    with QueuedTicket(state, request) as ticket:
        await ticket.run(storing.commit(state.store, change))
    return Response(status_code=204)


def _options(request: HttpRequest, *valid: str) -> dict[str, str]:
    options: dict[str, str] = {}
    for key, value in request.query():
        if key not in valid:
            raise InvalidRequestError(unknown_name("query parameter", key, valid), key)
        if key in options:
            raise InvalidRequestError(f"{key} is given twice; give it once", key)
        options[key] = value
    return options
