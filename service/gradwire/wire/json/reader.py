"""Reading JSON."""

import binascii
import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from math import prod
from typing import Any

import msgspec
from msgspec import Raw

from gradwire.core.errors import TooLargeError
from gradwire.wire.budget import Reading
from gradwire.wire.elements import MAX_DEPTH, Items, ragged, too_deep
from gradwire.wire.syntax import DECODE_ERRORS, Kind, Syntax, repeated_key, too_many_keys
from gradwire_ops.errors import InvalidRequestError, InvalidTensorError
from gradwire_ops.tensor.dense import Shape

# Bytes handled in one call, and so between two chances for other threads to run.
_STEP = 1 << 17

_KINDS: dict[int, Kind] = {ord("{"): "map", ord("["): "list", ord('"'): "string", ord("n"): "null"}
_PUNCTUATION = b"[],"
_WHITESPACE = b" \t\r\n"
_ALL_BUT_PUNCTUATION = bytes(set(range(256)) - set(_PUNCTUATION))
_BRACKETS_TO_SPACES = bytes.maketrans(b"[]", b"  ")

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_STRINGS = re.compile(b"(%s)" % _STRING, re.DOTALL)
_WHOLE_TOKENS = re.compile(rb'(?:[^",]++|,|%s){1,8192}+' % _STRING, re.DOTALL)
_BARE_NON_FINITE = re.compile(rb"-?Infinity|NaN")
_COMMA = re.compile(b",")
# C and Go print negative zero this way, and msgspec would read the integer 0.
_NEGATIVE_ZERO = re.compile(rb"-(?<![eE]-)0(?![.eE\d])")

_decode_raw = msgspec.json.Decoder(Raw).decode
_decode_one = msgspec.json.Decoder(tuple[Raw]).decode
_decode_any = msgspec.json.Decoder().decode


class _Key(str):
    """A map key that msgspec asks a hook to make: the only way to see each one go by."""


class _AnyMap(msgspec.Struct):
    """Decoding one checks that a value is a map, and keeps nothing of it."""


class JsonSyntax(Syntax):
    name = "JSON"

    def parse(self, body: memoryview, reading: Reading) -> Raw:
        reading.count_json(len(body))
        try:
            text = _as_utf8(body, reading)
            try:
                return _decode_raw(text)
            except msgspec.DecodeError:
                return _decode_raw(_quote_non_finite(text, reading))
        except DECODE_ERRORS as error:
            raise self.malformed(error) from None

    def kind(self, raw: Raw) -> Kind:
        return _KINDS.get(memoryview(raw)[0], "scalar")

    def members(self, raw: Raw, most: int) -> dict[str, Raw]:
        seen: set[str] = set()

        def make_key(_: type, key: str) -> _Key:
            if key in seen:
                raise repeated_key(key)
            if len(seen) == most:
                raise too_many_keys(most)
            seen.add(key)
            return _Key(key)

        try:
            found = msgspec.json.decode(raw, type=dict[_Key, Raw], dec_hook=make_key)
        except DECODE_ERRORS as error:
            raise self.malformed(error) from None
        return {str(key): value for key, value in found.items()}

    def maps(self, raw: Raw, most: int) -> list[Raw]:
        """A list of maps. `most` also counts the maps within them, before any is decoded."""
        if sum(piece.count(b"{") for piece in _pieces(memoryview(raw))) > most:
            raise TooLargeError(f"the list holds more than the limit of {most} maps")
        try:
            msgspec.json.decode(raw, type=list[_AnyMap])
            return msgspec.json.decode(raw, type=list[Raw])
        except msgspec.ValidationError:
            raise InvalidRequestError("it must be a list of maps") from None
        except DECODE_ERRORS as error:
            raise self.malformed(error) from None

    def items(self, raw: Raw, reading: Reading) -> Items:
        """The brackets and commas alone give the shape. What is between them is one flat list."""
        text = memoryview(raw)
        commas = brackets = 0
        for piece in _pieces(text):
            commas += piece.count(b",")
            brackets += piece.count(b"[")
        reading.count_items(commas + 1)
        if len(text) > _STEP:
            reading.reserve(3 * (commas + 2 * brackets))
        shape = _shape(b"".join(p.translate(None, _ALL_BUT_PUNCTUATION) for p in _pieces(text)))
        if shape[-1] == 1 and not any(
            piece.translate(None, _PUNCTUATION + _WHITESPACE) for piece in _pieces(text)
        ):
            return Items((*shape[:-1], 0), ())  # Without its leaves, [1] looks like [].
        return Items(shape, _leaves(text, prod(shape)))

    def binary(self, raw: Raw, reading: Reading) -> memoryview:
        reading.reserve(3 * len(raw))  # The text, the text without line breaks, the bytes.
        text = self.value(raw, len(raw))
        data = bytearray()
        try:
            text = text.replace("\n", "").replace("\r", "")
            if "=" in text[:-2]:
                raise ValueError("there is padding before the end")
            for start in range(0, len(text), _STEP):
                data += binascii.a2b_base64(text[start : start + _STEP], strict_mode=True)
        except ValueError as error:
            raise InvalidTensorError(f"data_base64 is not standard base64: {error}") from None
        return memoryview(data)

    def unboxed(self, raw: Raw) -> Raw:
        if self.kind(raw) == "list":
            with suppress(*DECODE_ERRORS):
                return _decode_one(raw)[0]
        return raw

    def _decode(self, raw: Raw) -> Any:
        if len(raw) == 2 and _NEGATIVE_ZERO.match(memoryview(raw)):
            return -0.0
        try:
            return _decode_any(raw)
        except msgspec.ValidationError:
            raise _beyond_range() from None


JSON = JsonSyntax()


def _as_utf8(body: memoryview, reading: Reading) -> memoryview:
    encoding = json.detect_encoding(bytes(body[:4]))
    if encoding == "utf-8":
        return body
    if encoding == "utf-8-sig":
        return body[len(codecs.BOM_UTF8) :]
    reading.reserve(4 * len(body))
    return memoryview(str(body, encoding).encode())


def _quote_non_finite(text: memoryview, reading: Reading) -> bytearray:
    """Put quotes around the bare NaN and Infinity that Python writes and msgspec refuses."""
    reading.reserve(2 * len(text))
    mended = bytearray()
    position = 0
    while match := _WHOLE_TOKENS.match(text, position):
        if match.end() - position > 2 * _STEP:  # A long string or gap, to be copied a few times.
            reading.reserve(3 * (match.end() - position))
        stretch, position = bytes(match[0]), match.end()
        if b"NaN" in stretch or b"Infinity" in stretch:
            parts = _STRINGS.split(stretch)
            parts[::2] = [_BARE_NON_FINITE.sub(rb'"\g<0>"', part) for part in parts[::2]]
            stretch = b"".join(parts)
        mended += stretch
    mended += text[position:]
    return mended


def _beyond_range() -> InvalidTensorError:
    return InvalidTensorError(
        'a number is beyond the range of float64; for infinity write "Infinity"'
    )


def _pieces(text: memoryview) -> Iterator[bytes]:
    return (bytes(text[start : start + _STEP]) for start in range(0, len(text), _STEP))


def _shape(outline: bytes) -> Shape:
    """Measure the first list at each depth, then check that all the others are like it."""
    head = outline[: MAX_DEPTH + 1]
    depth = len(head) - len(head.lstrip(b"["))
    if depth > MAX_DEPTH:
        raise too_deep()
    shape: Shape = ()
    expected = b""
    for level in range(1, depth + 1):
        length = outline.find(b"]" * level) + level - (depth - level)
        extent = max(1, (length - 1) // (len(expected) + 1))
        expected = b"[%s%s]" % ((expected + b",") * (extent - 1), expected)
        shape = (extent, *shape)
    if outline != expected:
        raise ragged()
    return shape


def _leaves(text: memoryview, size: int) -> Iterator[list[Any]]:
    start = seen = 0
    while start < len(text):
        comma = _COMMA.search(text, start + _STEP)
        end = comma.start() if comma else len(text)
        if end - start > 2 * _STEP:
            raise InvalidTensorError(f"an item of the list takes more than {_STEP} bytes")
        flat = _NEGATIVE_ZERO.sub(b"-0.0", bytes(text[start:end]).translate(_BRACKETS_TO_SPACES))
        try:
            leaves = _decode_any(b"[%s]" % flat)
        except msgspec.ValidationError:
            raise _beyond_range() from None
        except DECODE_ERRORS:
            raise ragged() from None
        seen += len(leaves)
        if seen > size or not leaves:
            raise ragged()
        yield leaves
        start = end + 1
    if seen != size:
        raise ragged()
