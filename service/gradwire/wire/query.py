"""The query string, which may give any field but `inputs`, and any attribute."""

from collections.abc import Sequence
from typing import TypeAlias

import msgspec

from gradwire.wire.budget import Reading, check_name
from gradwire.wire.fields import NAMES, Fields, checked, merge, read_field
from gradwire.wire.json.reader import JSON
from gradwire.wire.syntax import DECODE_ERRORS
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.errors import InvalidRequestError, RefusalError, blaming, quoted, unknown_name

Query: TypeAlias = Sequence[tuple[str, str]]

_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_LISTS = ("outputs", "wrt", "vmap")
_PARAMETERS = (*(name for name in NAMES if name != "inputs"), "void")


def void_is_bfloat16(query: Query) -> bool:
    """Whether the caller has said that NumPy's nameless two-byte dtype means bfloat16."""
    given = [text for name, text in query if name == "void"]
    if given and given != ["bfloat16"]:
        raise InvalidRequestError(
            f"void takes one value, bfloat16, not {quoted(', '.join(given))}", "void"
        )
    return bool(given)


def read_query(query: Query, op: Op | None, reading: Reading) -> Fields:
    attrs = {attr.name: attr for attr in op.attrs} if op else {}
    fields: Fields = {}
    for name, text in query:
        if name in attrs:
            merge(fields, {"attrs": {name: attrs[name].from_text(text)}})
        elif name == "inputs":
            raise InvalidRequestError("inputs go in the body, not in the query string", name)
        elif name not in _PARAMETERS:
            detail = unknown_name("query parameter", check_name(name), [*attrs, *_PARAMETERS])
            raise InvalidRequestError(detail, name)
        elif name != "void" and (value := field_from_text(name, text, reading)) is not None:
            merge(fields, {name: value})
    return fields


def constant_from_text(text: str) -> object:
    """A program's constant where only text can be given: JSON, or else the string itself."""
    try:
        return msgspec.json.decode(text)
    except DECODE_ERRORS:
        return text


def field_from_text(name: str, text: str, reading: Reading) -> object:
    if name in ("attrs", "expect") or (name in ("store", *_LISTS) and text[:1] in ("{", "[")):
        try:
            raw = JSON.parse(memoryview(text.encode(errors="surrogatepass")), reading)
        except RefusalError as error:
            raise InvalidRequestError(f"{name} in the query: {error.detail}", name) from None
        return read_field(JSON, name, raw, reading)
    if name == "store":
        return _store(text)
    with blaming(name):
        return checked(name, _plain_value(name, text))


def _plain_value(name: str, text: str) -> object:
    """Text that does not read as the field's type is left as it is, to be refused."""
    if name in _LISTS:
        return [item.strip() for item in text.split(",")] if text else []
    if name == "dry_run":
        return _FLAGS.get(text.lower(), text)
    if name in ("rtol", "atol"):
        try:
            return float(text)
        except ValueError:
            pass
    return text


def _store(text: str) -> dict[str, str]:
    fields: Fields = {}
    for pair in text.split(","):
        output, colon, name = pair.partition(":")
        if not colon:
            raise InvalidRequestError(
                f"store is written OUTPUT:NAME, as in store=out:w, not {quoted(pair)}", "store"
            )
        merge(fields, {"store": {check_name(output.strip()): name.strip()}})
    return dict(fields["store"])
