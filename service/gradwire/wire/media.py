"""The encodings: their media types, how each is recognised, and a body ready to be sent."""

import codecs
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeAlias

from gradwire.core.errors import UnsupportedMediaTypeError
from gradwire.wire.budget import Limits
from gradwire.wire.files.foreign import format_named
from gradwire_ops.errors import quoted

Buffer: TypeAlias = bytes | memoryview

# From this size on, a buffer is cheaper to send by itself than to copy next to its neighbours.
LARGE = 1 << 16


class Encoding(StrEnum):
    JSON = "JSON"
    MSGPACK = "msgpack"
    # msgpack in which dense tensors are the maps that the msgpack-numpy package writes.
    MSGPACK_NUMPY = "msgpack-numpy"
    MULTIPART = "multipart"
    NPY = "npy"
    NPZ = "npz"
    SAFETENSORS = "safetensors"


MEDIA_TYPES = {
    Encoding.JSON: "application/json",
    Encoding.MSGPACK: "application/msgpack",
    Encoding.MSGPACK_NUMPY: "application/msgpack",
    Encoding.MULTIPART: "multipart/form-data",
    Encoding.NPY: "application/x-npy",
    Encoding.NPZ: "application/x-npz",
    Encoding.SAFETENSORS: "application/x-safetensors",
}
BY_MEDIA_TYPE = {name: encoding for encoding, name in MEDIA_TYPES.items()} | {
    "application/msgpack": Encoding.MSGPACK,
    "application/x-msgpack": Encoding.MSGPACK,
    "application/vnd.msgpack": Encoding.MSGPACK,
}
CURL_DEFAULT = "application/x-www-form-urlencoded"
_UNINFORMATIVE = ("", "application/octet-stream", "text/plain", CURL_DEFAULT)
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@dataclass(frozen=True, slots=True)
class Body:
    """`buffers` are flat bytes, to be sent in order. Large ones are views of the tensors."""

    content_type: str
    buffers: list[Buffer]
    length: int

    def pieces(self, longest: int) -> list[Buffer]:
        if self.length <= longest:
            return self.buffers
        views = (memoryview(buffer) for buffer in self.buffers)
        return [view[at : at + longest] for view in views for at in range(0, len(view), longest)]


def make_body(encoding: Encoding, pieces: Iterable[Buffer]) -> Body:
    """Runs of small pieces are joined, so that each costs no write of its own."""
    buffers: list[Buffer] = []
    run = bytearray()
    for piece in pieces:
        if len(piece) < LARGE:
            run += piece
            if len(run) < LARGE:
                continue
        if run:
            buffers.append(bytes(run))
            run.clear()
        if len(piece) >= LARGE:
            buffers.append(piece)
    if run:
        buffers.append(bytes(run))
    return Body(MEDIA_TYPES[encoding], buffers, sum(map(len, buffers)))


def media_type(content_type: str | None) -> str:
    return (content_type or "").partition(";")[0].strip().lower()


def declared(content_type: str | None) -> Encoding | None:
    """The encoding that a Content-Type names, or None where the bytes must decide."""
    if content_type in BY_MEDIA_TYPE:
        return BY_MEDIA_TYPE[content_type]
    name = media_type(content_type)
    if name in BY_MEDIA_TYPE or name in _UNINFORMATIVE:
        return BY_MEDIA_TYPE.get(name)
    if other := format_named(name):
        raise UnsupportedMediaTypeError(str(other))
    raise UnsupportedMediaTypeError(
        f"cannot read the content type {quoted(name)}; "
        f"send one of {', '.join(dict.fromkeys(MEDIA_TYPES.values()))}"
    )


def body_limit(content_type: str | None, limits: Limits) -> int:
    """The most bytes that a body of this type may have. Refuses a type that cannot be read."""
    if declared(content_type) is Encoding.JSON:
        return min(limits.max_body, limits.max_json_body)
    return limits.max_body


def sniff(body: memoryview) -> Encoding:
    head = bytes(body[:9])
    if head.startswith(b"\x93NUMPY"):
        return Encoding.NPY
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return Encoding.NPZ
    # Before msgpack and JSON: the low byte of this length can be the first byte of either.
    if head[8:] == b"{" and int.from_bytes(head[:8], "little") <= len(body) - 8:
        return Encoding.SAFETENSORS
    if head.startswith(b"--"):
        return Encoding.MULTIPART
    if head >= b"\x80" and not head.startswith(_MARKS):
        return Encoding.MSGPACK
    return Encoding.JSON
