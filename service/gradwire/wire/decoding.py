"""A body in any encoding, as a request, one tensor or a bundle."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from gradwire.core.errors import MalformedBodyError
from gradwire.core.members import UNNAMED
from gradwire.core.request import Argument, Member, Request
from gradwire.wire.budget import (
    DEFAULT_LIMITS,
    Limits,
    Reading,
    Reserve,
    check_name,
    reserve_nothing,
)
from gradwire.wire.fields import Fields, merge, read_fields, unboxed_attrs
from gradwire.wire.files import foreign, multipart, npy, npz, safetensors
from gradwire.wire.forms import read_tensor
from gradwire.wire.json.reader import JSON
from gradwire.wire.media import Encoding, declared, sniff
from gradwire.wire.members import by_field, field_of
from gradwire.wire.msgpack.reader import MSGPACK
from gradwire.wire.query import Query, read_query, void_is_bfloat16
from gradwire.wire.syntax import Syntax
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.errors import (
    InvalidRequestError,
    blaming,
    quoted,
)
from gradwire_ops.tensor.dense import Array

T = TypeVar("T")

_SYNTAXES: dict[Encoding, Syntax] = {Encoding.JSON: JSON, Encoding.MSGPACK: MSGPACK}
_SPEC = "spec"


def decode_request(
    body: memoryview,
    content_type: str | None,
    query: Query = (),
    op: Op | None = None,
    limits: Limits = DEFAULT_LIMITS,
    reserve: Reserve = reserve_nothing,
) -> tuple[Request, Encoding]:
    """The request, whose tensors may be views of `body`, and the encoding that it came in.

    A file's tensors are left unread, as its `members`. `op` is None for a program.
    Each call of `reserve` adds to the earlier ones.
    """
    encoding = declared(content_type) or sniff(body)
    reading = Reading(limits, reserve)
    queried: Fields = {}
    if query:
        reading.void_is_bfloat16 = void_is_bfloat16(query)
        queried = read_query(query, op, reading)
        if not body and "program" in queried:
            return Request(**queried), encoding
    try:  # Not `_advising`, which would show in small calls.
        fields = _read_request(body, encoding, content_type, reading)
    except MalformedBodyError as error:
        raise _advised(error, body, encoding) from None
    if op is not None and "attrs" in fields:
        fields["attrs"] = unboxed_attrs(op, fields["attrs"])
    if queried:
        merge(fields, queried)
    request = Request(**fields)
    reading.count_tensors(len(request.inputs) + len(request.expect or ()))
    if reading.saw_msgpack_numpy and encoding is Encoding.MSGPACK:
        return request, Encoding.MSGPACK_NUMPY
    return request, encoding


def decode_tensor(
    body: memoryview,
    content_type: str | None,
    query: Query = (),
    limits: Limits = DEFAULT_LIMITS,
    reserve: Reserve = reserve_nothing,
) -> Argument:
    """A body that is one tensor; it may be a view of `body`. Of `query`, only `void` is read."""
    encoding = declared(content_type) or sniff(body)
    reading = Reading(limits, reserve, void_is_bfloat16(query))
    with _advising(body, encoding):
        if encoding is not Encoding.MULTIPART:
            return _read_one(body, encoding, reading)
        return _read_part(_only(_parts(body, content_type, reading), "form"), reading)


def decode_bundle(
    body: memoryview,
    content_type: str | None,
    query: Query = (),
    limits: Limits = DEFAULT_LIMITS,
    reserve: Reserve = reserve_nothing,
) -> Mapping[str, Argument]:
    """As `decode_tensor`, for a body that is tensors by name: a map, a file or a form."""
    encoding = declared(content_type) or sniff(body)
    reading = Reading(limits, reserve, void_is_bfloat16(query))
    with _advising(body, encoding):
        readers = _bundle_readers(body, encoding, content_type, reading)
    tensors = {}
    for name, read in readers.items():
        with blaming(check_name(name)):
            tensors[name] = read()
    return tensors


def decode_members(body: memoryview, query: Query, limits: Limits) -> dict[str, Member]:
    """A body that is a bundle, or one tensor that is then `UNNAMED`. Nothing is read yet."""
    encoding, reading = sniff(body), Reading(limits, reserve_nothing, void_is_bfloat16(query))
    with _advising(body, encoding):
        if (syntax := _SYNTAXES.get(encoding)) is not None:
            raw = syntax.parse(body, reading)
            keys = syntax.members(raw, limits.max_tensors) if syntax.kind(raw) == "map" else None
            if keys is None or keys.keys() & {"dtype", "layout", "nd"}:
                return {UNNAMED: Member(partial(read_tensor, syntax, raw, reading), len(body))}
        elif encoding is Encoding.NPY:
            return _members(body, encoding, reading)
        readers = _bundle_readers(body, encoding, None, reading)
    return {name: Member(read, len(body)) for name, read in readers.items()}


def _bundle_readers(
    body: memoryview, encoding: Encoding, content_type: str | None, reading: Reading
) -> Mapping[str, Callable[[], Argument]]:
    if encoding is Encoding.MULTIPART:
        parts = _parts(body, content_type, reading)
        reading.count_tensors(len(parts))
        return {name: partial(_read_part, part, reading) for name, part in parts.items()}
    if encoding in (Encoding.NPZ, Encoding.SAFETENSORS):
        return {name: member.read for name, member in _members(body, encoding, reading).items()}
    syntax = _SYNTAXES.get(encoding)
    if syntax is None or syntax.kind(raw := syntax.parse(body, reading)) != "map":
        raise InvalidRequestError(
            "a bundle is tensors by name, as npz, safetensors or a map; "
            "one tensor goes to /v1/tensors/{name}"
        )
    written = syntax.members(raw, reading.limits.max_tensors)
    return {name: partial(read_tensor, syntax, x, reading) for name, x in written.items()}


def _read_request(
    body: memoryview, encoding: Encoding, content_type: str | None, reading: Reading
) -> Fields:
    syntax = _SYNTAXES.get(encoding)
    if syntax is not None:
        return read_fields(syntax, syntax.parse(body, reading), reading)
    if encoding is Encoding.MULTIPART:
        return _read_form(_parts(body, content_type, reading), reading)
    return {"members": _members(body, encoding, reading)}


def _members(file: memoryview, encoding: Encoding, reading: Reading) -> dict[str, Member]:
    if encoding is Encoding.SAFETENSORS:
        return safetensors.members(file, reading)
    if encoding is Encoding.NPY:
        return {UNNAMED: Member(partial(_read_npy, file, reading), len(file))}
    if foreign.format_of(file) not in (None, foreign.TABLE):  # Other things are zip files too.
        raise MalformedBodyError("not an npz file")
    return npz.members(file, reading)


def _read_npy(file: memoryview, reading: Reading) -> Array:
    with _advising(file, Encoding.NPY):
        return npy.read(file, reading)


def _read_one(body: memoryview, encoding: Encoding, reading: Reading) -> Argument:
    syntax = _SYNTAXES.get(encoding)
    if syntax is not None:
        return read_tensor(syntax, syntax.parse(body, reading), reading)
    return _only(_members(body, encoding, reading), f"{encoding} file").read()


def _parts(body: memoryview, content_type: str | None, reading: Reading) -> dict[str, memoryview]:
    header = content_type if declared(content_type) else None
    return multipart.split(body, header, reading.limits.max_tensors + 1)


def _read_part(part: memoryview, reading: Reading) -> Argument:
    """Clients label parts by file extension or not at all, so the bytes always decide."""
    encoding = sniff(part)
    encoding = Encoding.JSON if encoding is Encoding.MULTIPART else encoding
    try:
        return _read_one(part, encoding, reading)
    except MalformedBodyError as error:
        if other := foreign.format_of(part):
            raise MalformedBodyError(str(other)) from None
        error.detail += (
            ". A part is an npy file, a save_npz file (with curl, -F x=@x.npy) or a tensor as JSON "
            f"text; other fields go in the JSON part {_SPEC!r} or the query"
        )
        raise


def _read_form(parts: Mapping[str, memoryview], reading: Reading) -> Fields:
    spec: Fields = {}
    tensors = {}
    fields = {name: name if name == _SPEC else field_of(name) for name in parts}
    for name, part in parts.items():
        with blaming(fields[name]):
            if name == _SPEC:
                spec = read_fields(JSON, JSON.parse(part, reading), reading)
            else:
                tensors[name] = _read_part(part, reading)
    merge(spec, by_field(tensors))
    return spec


def _only(named: Mapping[str, T], what: str) -> T:
    if len(named) != 1:
        raise InvalidRequestError(
            f"the {what} must hold one tensor, but it holds {len(named)}: {quoted(list(named))}"
        )
    return next(iter(named.values()))


@contextmanager
def _advising(body: memoryview, encoding: Encoding) -> Iterator[None]:
    try:
        yield
    except MalformedBodyError as error:
        raise _advised(error, body, encoding) from None


def _advised(error: MalformedBodyError, body: memoryview, encoding: Encoding) -> MalformedBodyError:
    """A body that cannot be read may be of another format, or have been good until it was sent."""
    if other := foreign.format_of(body):
        return MalformedBodyError(str(other))
    if not body:
        return MalformedBodyError("the body is empty; send JSON, msgpack, a form or a file")
    is_a_typo = encoding is Encoding.JSON and body[0] == ord("{")
    if encoding is not Encoding.MULTIPART and not is_a_typo:
        error.detail += (
            ". Content-Type and Content-Encoding must describe the body, "
            "and curl sends a file intact only with --data-binary"
        )
    return error
