"""The request map: which fields it has, and the type of each."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

from msgspec import Raw

from gradwire.core.errors import MalformedBodyError
from gradwire.core.request import Argument, Request
from gradwire.wire.budget import Reading, check_name
from gradwire.wire.forms import read_tensor
from gradwire.wire.syntax import Syntax, unboxed
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.errors import (
    InvalidRequestError,
    InvalidTensorError,
    RefusalError,
    blame,
    quoted,
    unknown_name,
)

# The fields that were given, by name, ready to be passed to `Request`.
Fields: TypeAlias = dict[str, Any]

NAMES = tuple(field.name for field in dataclasses.fields(Request) if field.name != "members")
_MAPS = ("inputs", "expect", "attrs", "store", "members")
_MOST_KEYS = 64
_LONGEST_ATTR = 1 << 12


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(v, str) and check_name(v) for v in value)


def _is_levels(value: object) -> bool:
    return _is_names(value) or (isinstance(value, list) and all(map(_is_names, value)))


def _is_tolerance(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= sys.float_info.max


_TYPES: dict[str, tuple[Callable[[object], bool], str]] = {
    "program": (_is_text, "a string"),
    "outputs": (_is_names, "a list of names"),
    "device": (_is_text, "a string, such as 'cpu'"),
    "engine": (_is_text, "a string, such as 'fused'"),
    "cast": (_is_text, "a dtype name, such as 'float32'"),
    "dry_run": (lambda value: isinstance(value, bool), "true or false"),
    "rtol": (_is_tolerance, "a finite number, 0 or more"),
    "atol": (_is_tolerance, "a finite number, 0 or more"),
    "wrt": (_is_names, "a list of input names"),
    "layout": (_is_text, "a string, such as 'csr'"),
    "vmap": (_is_levels, "a list of input names, or a list of such lists"),
    "bundle": (_is_text, "the name of a bundle"),
}


def read_fields(syntax: Syntax, raw: Raw, reading: Reading) -> Fields:
    """A field that is null counts as not given."""
    if syntax.kind(raw) != "map":
        raise MalformedBodyError(
            f'a request is a map such as {{"inputs": {{"x": [1, 2]}}}}, not a {syntax.kind(raw)}'
        )
    fields = {}
    for name, value in syntax.members(raw, _MOST_KEYS).items():
        if name not in NAMES:
            detail = unknown_name("field", check_name(name), NAMES)
            raise InvalidRequestError(f"{detail}. Tensors go in inputs, attributes in attrs", name)
        found = read_field(syntax, name, value, reading)
        if found is not None:
            fields[name] = found
    return fields


def read_field(syntax: Syntax, name: str, raw: Raw, reading: Reading) -> object:
    kind = syntax.kind(raw)
    if kind == "null":
        return None
    try:
        if name == "program" and syntax.kind(text := syntax.unboxed(raw)) == "string":
            reading.reserve(4 * len(text))  # The parser has its own limit and message.
            return syntax.value(text, len(text))
        if name not in _MAPS:
            return checked(name, _as_meant(name, syntax.value(raw)))
        if syntax.is_empty_list(raw):
            return {} if name != "expect" else None
        if kind != "map":
            raise InvalidRequestError(
                f"{name} must be a map with names as keys, not a {kind}", name
            )
        members = syntax.members(raw, _MOST_KEYS if name == "attrs" else reading.limits.max_tensors)
        if name in ("inputs", "expect"):
            return _tensors(syntax, name, members, reading)
        values = {check_name(key): syntax.value(v, _LONGEST_ATTR) for key, v in members.items()}
        return values if name == "attrs" else _checked_store(values)
    except RefusalError as error:
        if isinstance(error, InvalidTensorError) and name not in ("inputs", "expect"):
            raise InvalidRequestError(f"{name}: {error.detail}", name) from None
        blame(error, name)
        raise


def checked(name: str, value: Any) -> object:
    accepts, expected = _TYPES[name]
    if not accepts(value):
        raise InvalidRequestError(f"{name} must be {expected}, not {quoted(value)}", name)
    return float(value) if accepts is _is_tolerance else value


def unboxed_attrs(op: Op, attrs: dict[str, object]) -> dict[str, object]:
    """A list of one stands for its item, unless the attribute takes it as it is."""
    for attr in op.attrs:
        if isinstance(value := attrs.get(attr.name), list) and len(value) == 1:
            try:
                attr.check(value)
            except RefusalError:
                attrs[attr.name] = value[0]
    return attrs


def _as_meant(name: str, value: object) -> object:
    """R writes a scalar as a list of one, or like MATLAB writes a list of one as a scalar."""
    if _TYPES[name][0] in (_is_names, _is_levels):
        return [value] if isinstance(value, str) else value
    return unboxed(value)


def merge(fields: Fields, more: Fields) -> None:
    """Add `more` to `fields`. Maps join, but nothing is overridden."""
    for name, value in more.items():
        if name not in fields:
            fields[name] = value
        elif name not in _MAPS:
            raise _given_twice(name)
        else:
            for key, member in value.items():
                if key in fields[name]:
                    raise _given_twice(f"{'inputs' if name == 'members' else name}.{key}")
                fields[name][key] = member


def _given_twice(field: str) -> InvalidRequestError:
    return InvalidRequestError(f"{quoted(field)} is given twice; keep one", field)


def _tensors(
    syntax: Syntax, field: str, members: dict[str, Raw], reading: Reading
) -> dict[str, Argument]:
    tensors = {}
    for name, raw in members.items():
        check_name(name)
        try:  # Not `blaming`, which would show in small calls.
            tensors[name] = read_tensor(syntax, raw, reading)
        except RefusalError as error:
            blame(error, f"{field}.{name}")
            raise
    return tensors


def _checked_store(store: dict[str, object]) -> dict[str, object]:
    store = {output: unboxed(name) for output, name in store.items()}
    for output, name in store.items():
        if not isinstance(name, str):
            raise InvalidRequestError(
                f"store maps each output to the name to keep it under, not to {quoted(name)}",
                f"store.{output}",
            )
    return store
