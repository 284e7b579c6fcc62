"""Reading a request's body, into memory that is reserved for it."""

import asyncio

from gradwire.core.errors import MalformedBodyError, RequestTimeoutError, TooLargeError
from gradwire.core.memory import Reservation
from gradwire.core.sizes import KIB, format_size
from gradwire.core.ticket import BRIEF_BYTES
from gradwire.server.request import ClientGoneError, HttpRequest

_DIRECT_FROM = 64 * KIB


class Upload:
    """`length` is None unless the request has declared it."""

    def __init__(self, request: HttpRequest, limit: int, io_timeout: float) -> None:
        self._request = request
        self._limit = limit
        self._io_timeout = io_timeout
        declared = request.headers.get(b"content-length", b"")
        is_sized = declared.isdigit() and b"transfer-encoding" not in request.headers
        self.length = int(declared) if is_sized else None
        if self.length is not None and self.length > limit:
            raise self._too_large(f"the body has {self.length} bytes")

    async def read(self, reservation: Reservation) -> memoryview:
        try:
            if self.length is None or self.length <= BRIEF_BYTES:
                return await self._read_as_it_comes(reservation)
            return await self._read_sized(self.length, reservation)
        except TimeoutError:
            self._request.body_pending = False  # Do not wait a second time, only to discard it.
            raise RequestTimeoutError(
                f"the body stopped arriving for {self._io_timeout:g} s (--io-timeout); "
                "check that Content-Length is not more than what is sent"
            ) from None
        except ConnectionError:
            raise ClientGoneError from None

    async def _read_as_it_comes(self, reservation: Reservation) -> memoryview:
        body = bytearray()  # Once large it grows by remapping, not by copying.
        while True:
            piece = await self._next_piece()
            if len(body) + len(piece) > self._limit:
                raise self._too_large("the body is still arriving")
            reservation.claim(len(piece))
            body += piece
            if not self._request.body_pending:
                return memoryview(body)

    async def _read_sized(self, length: int, reservation: Reservation) -> memoryview:
        request, connection = self._request, self._request.connection
        reservation.claim(length)
        body, filled = reservation.allocate(length).data, 0
        while request.body_pending:
            piece = await self._next_piece()
            start, filled = filled, filled + len(piece)
            if filled > length:
                break
            body[start:filled] = piece
            if length - filled >= _DIRECT_FROM and connection and connection.can_receive_into():
                await connection.receive_into(body[filled:])
                request.body_pending = False
                request.record.bytes_in = filled = length
        if filled != length:  # What was not overwritten belongs to an earlier request.
            raise MalformedBodyError(f"Content-Length is {length}, but {filled} bytes came")
        return body

    async def _next_piece(self) -> bytes:
        request = self._request
        if request.connection and request.connection.has_whole_body():
            message = await request.receive()
        else:
            async with asyncio.timeout(self._io_timeout):
                message = await request.receive()
        if message["type"] == "http.disconnect":
            raise ClientGoneError
        piece: bytes = message.get("body", b"")
        return piece

    def _too_large(self, fact: str) -> TooLargeError:
        return TooLargeError(
            f"{fact}, over the limit of {format_size(self._limit)} for its content type "
            "(--max-body); send less at once, or store tensors one by one and refer to them"
        )
