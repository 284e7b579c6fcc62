"""Reading a request's body, into memory that was reserved for it."""

import asyncio

from gradwire.core.errors import MalformedBodyError, RequestTimeoutError, TooLargeError
from gradwire.core.memory import Reservation
from gradwire.core.sizes import KIB, format_size
from gradwire.server.exchange import ClientGoneError, Exchange

_DIRECT_FROM = 64 * KIB


def declared_length(exchange: Exchange, limit: int) -> int | None:
    """None for a chunked body."""
    if b"transfer-encoding" in exchange.headers:
        return None
    length = int(exchange.headers.get(b"content-length", 0))
    if length > limit:
        raise _too_large(f"the body has {length} bytes", limit)
    return length


async def read_sized(exchange: Exchange, length: int, reservation: Reservation) -> memoryview:
    """`length` bytes are claimed already."""
    piece = await _next_piece(exchange)
    if not exchange.body_pending:
        return memoryview(piece)
    body = reservation.allocate(length).data
    filled = len(piece)
    body[:filled] = piece
    connection = exchange.connection
    if length - filled >= _DIRECT_FROM and connection and connection.can_receive_into():
        try:
            await connection.receive_into(body[filled:])
        except TimeoutError:
            raise _stalled(exchange) from None
        except ConnectionError:
            raise ClientGoneError from None
        exchange.body_pending = False
        exchange.record.bytes_in = filled = length
    while exchange.body_pending:
        piece = await _next_piece(exchange)
        body[filled : filled + len(piece)] = piece
        filled += len(piece)
    if filled != length:  # What was not overwritten belongs to an earlier request.
        raise MalformedBodyError(f"the body ended after {filled} of its {length} bytes")
    return body


async def read_chunked(exchange: Exchange, limit: int, reservation: Reservation) -> memoryview:
    body = bytearray()  # Once large it grows by remapping, not by copying.
    while exchange.body_pending:
        piece = await _next_piece(exchange)
        if len(body) + len(piece) > limit:
            raise _too_large("the body is still arriving", limit)
        reservation.claim(len(piece))
        body += piece
    return memoryview(body)


async def _next_piece(exchange: Exchange) -> bytes:
    connection = exchange.connection
    if connection and connection.has_whole_body():
        message = await exchange.receive()
    else:
        try:
            async with asyncio.timeout(exchange.io_timeout):
                message = await exchange.receive()
        except TimeoutError:
            raise _stalled(exchange) from None
    if message["type"] == "http.disconnect":
        raise ClientGoneError
    piece: bytes = message.get("body", b"")
    exchange.record.bytes_in += len(piece)
    return piece


def _stalled(exchange: Exchange) -> RequestTimeoutError:
    exchange.body_pending = False  # Do not wait for it a second time, only to discard it.
    return RequestTimeoutError(
        f"the body stopped arriving for {exchange.io_timeout:g} s (--io-timeout); "
        "check that Content-Length is not more than what is sent"
    )


def _too_large(fact: str, limit: int) -> TooLargeError:
    return TooLargeError(
        f"{fact}, over the limit of {format_size(limit)} for its content type (--max-body); "
        "send less at once, or store tensors one by one and refer to them"
    )
