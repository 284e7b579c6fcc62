"""Reading an inference request: JSON, then the bytes of the tensors that are not written in it."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from msgspec import Raw

from gradwire.core.errors import MalformedBodyError
from gradwire.core.request import Argument, Request
from gradwire.wire.arrays import view_array
from gradwire.wire.budget import DEFAULT_LIMITS, Limits, Reading, Reserve, reserve_nothing
from gradwire.wire.elements import typed_array
from gradwire.wire.fields import Fields, checked
from gradwire.wire.forms import read_items, read_shape
from gradwire.wire.inference.entries import (
    flag,
    keys_of,
    named_entries,
    parameters_of,
    small_value,
)
from gradwire.wire.inference.names import JSON_LENGTH_HEADER, parse_datatype
from gradwire.wire.json.reader import JSON
from gradwire.wire.members import gather, split_member
from gradwire.wire.query import constant_from_text, field_from_text
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.errors import InvalidRequestError, InvalidTensorError, blaming, quoted
from gradwire_ops.tensor.dense import Array, ShapeOnly, check_dense_shape

# KServe's client repeats `model_name` in the body. The path decides.
_FIELDS = ("id", "parameters", "inputs", "outputs", "model_name")
_INPUT_KEYS = ("name", "shape", "datatype", "parameters", "data")
_OUTPUT_KEYS = ("name", "parameters")
_OPTIONS = ("device", "engine", "cast", "wrt", "layout")
# Hints to Triton's batching queue. They change no result, and Triton too may ignore them.
_HINTS = ("priority", "timeout")
_DECIMAL = re.compile("[0-9]{1,18}")


@dataclass(frozen=True, slots=True)
class Wishes:
    """What a request asks of its reply's form.

    `outputs` maps each output or member that was named to whether it is to be binary. With none
    named, `binary` says so of all.
    """

    id: str | None
    outputs: dict[str, bool]
    binary: bool


def decode_request(
    body: memoryview,
    json_length: str | None,
    op: Op | None = None,
    limits: Limits = DEFAULT_LIMITS,
    reserve: Reserve = reserve_nothing,
    constants: Collection[str] = (),
) -> tuple[Request, Wishes]:
    """`json_length` is the text of the header. Binary tensors are views of `body`.

    `constants` are the names by which a program may be given one.
    """
    reading = Reading(limits, reserve)
    text, tail = _split(body, json_length)
    fields = _read_fields(text, json_length, reading)
    with blaming("parameters"):
        options, binary = _read_parameters(fields, op, constants, reading)
    wishes = Wishes(_read_id(fields), _read_outputs(fields, binary, reading), binary)
    outputs = list(dict.fromkeys(split_member(name)[0] for name in wishes.outputs))
    inputs = _read_inputs(fields["inputs"], tail, reading)
    return Request(inputs, outputs=outputs or None, **options), wishes


def _split(body: memoryview, json_length: str | None) -> tuple[memoryview, memoryview]:
    if json_length is None:
        return body, body[:0]
    if not _DECIMAL.fullmatch(json_length) or not 0 < int(json_length) <= len(body):
        raise MalformedBodyError(
            f"{JSON_LENGTH_HEADER} must be the length of the JSON that starts the body, "
            f"but it is {quoted(json_length)} and the body has {len(body)} bytes"
        )
    return body[: int(json_length)], body[int(json_length) :]


def _read_fields(text: memoryview, json_length: str | None, reading: Reading) -> dict[str, Raw]:
    if not text:
        raise MalformedBodyError('the body is empty; send JSON such as {"inputs": [...]}')
    try:
        raw = JSON.parse(text, reading)
    except MalformedBodyError as error:
        if json_length is None:
            error.detail += f". If tensors' bytes follow the JSON, send {JSON_LENGTH_HEADER}"
        else:
            error.detail += f". {JSON_LENGTH_HEADER} says that the JSON takes {json_length} bytes"
        raise
    fields = keys_of(raw, "field", _FIELDS)
    if "inputs" not in fields:
        raise InvalidRequestError("the request needs inputs, a list of tensors", "inputs")
    return fields


def _read_id(fields: dict[str, Raw]) -> str | None:
    given = small_value(fields["id"]) if "id" in fields else None
    if given is not None and not isinstance(given, str):
        raise InvalidRequestError(f"id must be a string, not {quoted(given)}", "id")
    return given or None


def _read_parameters(
    fields: dict[str, Raw], op: Op | None, constants: Collection[str], reading: Reading
) -> tuple[Fields, bool]:
    """The request's other fields, and whether outputs are binary unless they say otherwise."""
    own = *_OPTIONS, *_HINTS, "binary_data_output"
    attrs = {attr.name: attr.from_text for attr in op.attrs} if op else {}
    attrs |= {name: constant_from_text for name in constants if name not in own}
    given = parameters_of(fields, [*attrs, *own])
    # The protocol's parameters are scalars, so most clients can send a list only as text.
    options: Fields = {
        name: field_from_text(name, x, reading) if isinstance(x, str) else checked(name, x)
        for name, x in given.items()
        if name in _OPTIONS
    }
    options["attrs"] = {
        name: attrs[name](value) if isinstance(value, str) else value
        for name, value in given.items()
        if name in attrs
    }
    return options, flag(given, "binary_data_output", False)


def _read_outputs(fields: dict[str, Raw], binary: bool, reading: Reading) -> dict[str, bool]:
    if "outputs" not in fields:
        return {}
    entries = named_entries(fields["outputs"], "outputs", _OUTPUT_KEYS, reading)
    outputs = {}
    for name, entry in entries.items():
        with blaming(f"outputs.{name}"):
            whole, suffix = split_member(name)
            if suffix and whole in entries:
                raise InvalidRequestError(f"{quoted(whole)} already includes it; keep one")
            outputs[name] = flag(parameters_of(entry, ["binary_data"]), "binary_data", binary)
    return outputs


def _read_inputs(raw: Raw, tail: memoryview, reading: Reading) -> dict[str, Argument]:
    members = {}
    unread = tail
    for name, entry in named_entries(raw, "inputs", _INPUT_KEYS, reading).items():
        with blaming(f"inputs.{name}"):
            size = parameters_of(entry, ["binary_data_size"]).get("binary_data_size")
            data = None
            if size is not None:
                data, unread = _take(unread, size)
            members[name] = _read_tensor(entry, data, reading)
    if unread:
        raise MalformedBodyError(
            f"{len(tail)} bytes follow the JSON, but the inputs' binary_data_size add up to "
            f"{len(tail) - len(unread)}"
        )
    inputs: dict[str, Argument] = {**gather(members, reading)}
    reading.count_tensors(len(inputs))
    return inputs


def _take(unread: memoryview, size: Any) -> tuple[memoryview, memoryview]:
    if type(size) is not int or size < 0:
        raise InvalidTensorError(f"binary_data_size is a number of bytes, not {quoted(size)}")
    if size > len(unread):
        raise MalformedBodyError(
            f"binary_data_size is {quoted(size)}, but only {len(unread)} bytes are left of those "
            f"that follow the JSON, whose length is given by {JSON_LENGTH_HEADER}"
        )
    return unread[:size], unread[size:]


def _read_tensor(
    entry: dict[str, Raw], data: memoryview | None, reading: Reading
) -> Array | ShapeOnly:
    for key in ("datatype", "shape"):
        if key not in entry:
            raise InvalidTensorError(f"an input needs the key {key!r}")
    dtype = parse_datatype(small_value(entry["datatype"]))
    shape = check_dense_shape(read_shape(JSON, entry["shape"]))
    if "data" in entry:
        if data is not None:
            raise InvalidTensorError("give data or binary_data_size, not both")
        hint = "bytes follow the JSON, with binary_data_size"
        return typed_array(read_items(JSON, entry["data"], reading, hint), dtype, shape, reading)
    if data is None and 0 not in shape:
        return ShapeOnly(dtype, shape)
    return view_array(data or b"", dtype, shape, reading)
