"""The routes that move a stored tensor's data, and so need the same limits as computing does."""

import json

from gradwire import wire
from gradwire.core.executor import check_ttl
from gradwire.core.store import charge_for, check_name
from gradwire.server.codec import decoding_size
from gradwire.server.exchange import Exchange
from gradwire.server.passage import Claim, Passage, Steps, Work
from gradwire.server.service import Service
from gradwire.wire import Body
from gradwire_ops.errors import InvalidRequestError, quoted, unknown_name
from gradwire_ops.tensor.dtypes import NAMES
from gradwire_ops.tensor.values import Tensor, device_of, spec_of, to_host


async def put_tensor(service: Service, exchange: Exchange, name: str) -> None:
    check_name(name)
    options = _options(exchange, "device", "ttl", "void")
    ttl = _ttl(options.get("ttl"))
    content_type = exchange.header(b"content-type")
    content_encoding = exchange.header(b"content-encoding")
    limit = wire.body_limit(content_type, service.limits)
    await service.use_store(lambda: service.store.check_room(exchange.tenant, {name: 0}))

    def steps(body: memoryview) -> Steps[Tensor]:
        yield Work(decoding_size(exchange, body))
        plain = wire.inflate(body, content_encoding, limit, passage.reserve)
        query = list(options.items())
        sent = wire.decode_tensor(plain, content_type, query, service.limits, passage.reserve)
        spec = spec_of(sent)
        service.store.check_room(exchange.tenant, {name: charge_for(spec)})
        yield Claim(spec.nbytes)
        yield Work(spec.nbytes)
        return service.runtime.keep(sent, options.get("device", "auto"))

    with Passage(service, exchange) as passage:
        kept = await passage.run(steps(await passage.read_body(limit)))
        await service.use_store(lambda: service.store.put(exchange.tenant, name, kept, ttl))
    exchange.record.device = device_of(kept)
    content = json.dumps({"ref": name, "dtype": NAMES[kept.dtype], "shape": kept.shape}).encode()
    await exchange.respond(200, Body("application/json", [content], len(content)), [])


async def get_tensor(service: Service, exchange: Exchange, name: str) -> None:
    query = list(_options(exchange, "void").items())
    snapshot = service.store.snapshot(exchange.tenant)
    entry = await service.use_store(lambda: snapshot.read({"name": name})["name"])
    spec = spec_of(entry.tensor)
    exchange.record.device = device_of(entry.tensor)
    accept = exchange.header(b"accept")
    encoding, nbytes = wire.negotiate_tensor(accept, spec, service.limits, query=query)
    host_copy = 0 if exchange.record.device == "cpu" else spec.nbytes

    def steps() -> Steps[Body]:
        yield Claim(nbytes + host_copy)
        yield Work(spec.nbytes + nbytes)
        return wire.encode_tensor(to_host(entry.tensor), encoding, name)

    with Passage(service, exchange) as passage:
        await exchange.respond(200, await passage.run(steps()), [])


def _options(exchange: Exchange, *valid: str) -> dict[str, str]:
    options: dict[str, str] = {}
    for key, value in exchange.query():
        if key not in valid:
            raise InvalidRequestError(unknown_name("query parameter", key, valid), key)
        if key in options:
            raise InvalidRequestError(f"{key} is given twice; give it once", key)
        options[key] = value
    return options


def _ttl(text: str | None) -> float | None:
    try:
        ttl = None if text is None else float(text)
    except ValueError:
        raise InvalidRequestError(
            f"ttl must be a number of seconds above 0, not {quoted(text)}", "ttl"
        ) from None
    check_ttl(ttl)
    return ttl
