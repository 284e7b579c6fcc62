"""A body in any encoding, as a request or as one tensor."""

from collections.abc import Mapping
from typing import TypeVar

from gradwire.core.errors import MalformedBodyError
from gradwire.core.request import Argument, Request
from gradwire.wire.budget import (
    DEFAULT_LIMITS,
    Limits,
    Reading,
    Reserve,
    blaming,
    reserve_nothing,
)
from gradwire.wire.fields import Fields, merge, read_fields
from gradwire.wire.files import multipart, npy, npz, safetensors
from gradwire.wire.forms import as_array, read_tensor
from gradwire.wire.json.reader import JSON
from gradwire.wire.media import Encoding, declared, sniff
from gradwire.wire.members import by_field, field_of
from gradwire.wire.msgpack.reader import MSGPACK
from gradwire.wire.query import Query, read_query, void_is_bfloat16
from gradwire.wire.syntax import Syntax
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.errors import InvalidRequestError, InvalidTensorError, quoted
from gradwire_ops.tensor.dense import Array, ShapeOnly
from gradwire_ops.tensor.sparse import Sparse

T = TypeVar("T")

_SYNTAXES: dict[Encoding, Syntax] = {Encoding.JSON: JSON, Encoding.MSGPACK: MSGPACK}
# What a body that is one tensor is called where there is no op to name it.
_UNNAMED = "x"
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

    `op` is None for a program. Each call of `reserve` adds to the earlier ones.
    """
    encoding = declared(content_type) or sniff(body)
    reading = Reading(limits, reserve)
    queried: Fields = {}
    if query:
        reading.void_is_bfloat16 = void_is_bfloat16(query)
        queried = read_query(query, op, reading)
        if not body and "program" in queried:
            return Request(**queried), encoding
    try:
        fields = _read_request(body, encoding, content_type, op, reading)
    except MalformedBodyError as error:
        raise _advised(error, body, encoding) from None
    if queried:
        merge(fields, queried)
    request = Request(**fields)
    reading.check_tensor_count(len(request.inputs) + len(request.expect or ()))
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
    reading = Reading(limits, reserve, void_is_bfloat16(query), members_are_fields=False)
    try:
        if encoding is not Encoding.MULTIPART:
            return _read_one(body, encoding, reading)
        return _read_part(_only(_parts(body, content_type, reading), "form"), reading)
    except MalformedBodyError as error:
        raise _advised(error, body, encoding) from None


def with_data(tensor: Argument) -> Array | Sparse:
    """`tensor` as something that can be stored."""
    if isinstance(tensor, Sparse) and not isinstance(tensor.values, ShapeOnly):
        return tensor
    array = as_array(tensor)
    if array is None:
        raise InvalidTensorError("send the tensor with its data, not a ref or only its shape")
    return array


def _read_request(
    body: memoryview, encoding: Encoding, content_type: str | None, op: Op | None, reading: Reading
) -> Fields:
    syntax = _SYNTAXES.get(encoding)
    if syntax is not None:
        return read_fields(syntax, syntax.parse(body, reading), reading)
    if encoding is Encoding.MULTIPART:
        return _read_form(_parts(body, content_type, reading), reading)
    return by_field(_read_file(body, encoding, op.first_input if op else _UNNAMED, reading))


def _read_file(
    file: memoryview, encoding: Encoding, default_name: str, reading: Reading
) -> Mapping[str, Argument]:
    if encoding is Encoding.NPZ:
        return npz.read(file, reading, default_name)
    if encoding is Encoding.SAFETENSORS:
        return safetensors.read(file, reading)
    with blaming(field_of(default_name, reading)):
        return {default_name: npy.read(file, reading)}


def _read_one(body: memoryview, encoding: Encoding, reading: Reading) -> Argument:
    syntax = _SYNTAXES.get(encoding)
    if syntax is not None:
        return read_tensor(syntax, syntax.parse(body, reading), reading)
    return _only(_read_file(body, encoding, _UNNAMED, reading), f"{encoding} file")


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
        error.detail += (
            ". A part is an npy file, a save_npz file (with curl, -F x=@x.npy) or a tensor as JSON "
            f"text; other fields go in the JSON part {_SPEC!r} or the query"
        )
        raise


def _read_form(parts: Mapping[str, memoryview], reading: Reading) -> Fields:
    spec: Fields = {}
    tensors = {}
    fields = {name: name if name == _SPEC else field_of(name, reading) for name in parts}
    reading.members_are_fields = False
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


def _advised(error: MalformedBodyError, body: memoryview, encoding: Encoding) -> MalformedBodyError:
    """A body that cannot be read may have been good until it was sent."""
    if not body:
        return MalformedBodyError("the body is empty; send JSON, msgpack, a form or a file")
    is_a_typo = encoding is Encoding.JSON and body[0] == ord("{")
    if encoding is not Encoding.MULTIPART and not is_a_typo:
        error.detail += (
            ". Content-Type and Content-Encoding must describe the body, "
            "and curl sends a file intact only with --data-binary"
        )
    return error
