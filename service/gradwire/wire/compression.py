"""Content-Encoding: inflating a body without ever holding more than the limit."""

import zlib

from gradwire.core.errors import MalformedBodyError, TooLargeError, UnsupportedMediaTypeError
from gradwire.wire.budget import Reserve, reserve_nothing
from gradwire_ops.errors import quoted

_WINDOW_BITS = {
    "gzip": 16 + zlib.MAX_WBITS,
    "x-gzip": 16 + zlib.MAX_WBITS,
    "deflate": zlib.MAX_WBITS,
}
_INPUT_STEP = 1 << 16
_SMALLEST_STEP = 1 << 14
_LARGEST_STEP = 1 << 20
# A gzip file may be many streams end to end. Empty ones cost time and never reach the size limit.
_MOST_STREAMS = 1 << 16


def inflate(
    body: memoryview, content_encoding: str | None, limit: int, reserve: Reserve = reserve_nothing
) -> memoryview:
    """`body` without its `Content-Encoding`: itself, if it has none. Stops at `limit` bytes."""
    name = (content_encoding or "").strip().lower()
    if name in ("", "identity"):
        return body
    if name not in _WINDOW_BITS:
        raise UnsupportedMediaTypeError(
            f"cannot read the Content-Encoding {quoted(name)}; use gzip, deflate or none"
        )
    try:
        return _inflate(body, _WINDOW_BITS[name], limit, reserve)
    except zlib.error as error:
        raise MalformedBodyError(
            f"Content-Encoding says {name}, but the body is not valid {name}: {error}"
        ) from None


def _inflate(body: memoryview, window_bits: int, limit: int, reserve: Reserve) -> memoryview:
    inflated = bytearray()
    position = reserved = 0
    for _ in range(_MOST_STREAMS):
        stream = zlib.decompressobj(window_bits)
        while not stream.eof:
            if len(inflated) == reserved:
                step = min(max(reserved, _SMALLEST_STEP), _LARGEST_STEP, limit + 1 - reserved)
                reserve(step)
                reserved += step
            # zlib copies the input that it leaves unread, so it is given only a little.
            given = body[position : position + _INPUT_STEP]
            piece = stream.decompress(given, reserved - len(inflated))
            if not (given or piece or stream.eof):
                raise zlib.error("it ends early")
            unread = stream.unused_data if stream.eof else stream.unconsumed_tail
            position += len(given) - len(unread)
            inflated += piece
            if len(inflated) > limit:
                raise TooLargeError(f"the body inflates to more than the limit of {limit} bytes")
        if position == len(body):
            return memoryview(inflated)
    raise zlib.error(f"it has more than {_MOST_STREAMS} streams")
