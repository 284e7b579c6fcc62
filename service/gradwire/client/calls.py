"""Each thing a client can ask, as an HTTP request and a way to read its reply. No I/O."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from gradwire import wire
from gradwire.client.convert import to_result, to_value
from gradwire.client.errors import public_errors
from gradwire.client.function import Subject, name_of
from gradwire.client.stored import (
    bundle_name,
    conditions_on,
    listed_ref,
    storable,
    storable_bundle,
    stored_name,
)
from gradwire.client.values import Result, as_dtype
from gradwire.core.changes import ANY_VERSION
from gradwire.core.request import Output, Ref, Request
from gradwire.wire.media import LARGE
from gradwire_ops.errors import InvalidRequestError
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.values import TensorSpec

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class ApiCall(Generic[T]):
    """A request, with the `status` of its reply and the way to `read` that reply's body."""

    method: str
    path: str
    read: Callable[[memoryview], T]
    body: wire.Body | None = None
    changes_store: bool = False
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


class _Stored(msgspec.Struct):
    ref: str
    dtype: str
    shape: tuple[int, ...]
    version: str | None = None

    def as_ref(self) -> Ref:
        return Ref(self.ref, as_dtype(self.dtype), self.shape, self.version)


class _StoredBundle(msgspec.Struct):
    members: dict[str, _Stored]


class _Named(msgspec.Struct):
    name: str


class _Info(msgspec.Struct):
    version: str
    devices: list[_Named]
    limits: dict[str, Any]


def run(subject: Subject, mode: str, asked: Request) -> ApiCall[Result]:
    in_place = False
    if subject.op is not None:
        path = _path("ops", subject.op, mode)
        in_place = subject.op.endswith("_") and isinstance(asked.inputs.get("x"), Ref)
    elif subject.program_name is not None:
        path = _path("programs", subject.program_name, mode)
    else:
        path = _path("eval", mode)
    with public_errors():
        try:
            body = wire.encode_request(asked)
        except UnicodeEncodeError as error:
            raise InvalidRequestError(f"the request's text is not valid Unicode: {error}") from None
    return ApiCall("POST", path, _read_result, body, changes_store=in_place or bool(asked.store))


def put(
    name: str | Ref, tensor: Any, device: str, ttl: float | None, if_absent: bool
) -> ApiCall[Ref]:
    body = wire.encode_tensor(storable(tensor), wire.Encoding.MSGPACK)
    path, read = f"{_tensor_path(name)}?{_options(device, ttl)}", partial(_read_ref, name_of(name))
    return ApiCall("PUT", path, read, body, True, headers=_headers(name, if_absent))


def get(name: str | Ref) -> ApiCall[Any]:
    return ApiCall("GET", _tensor_path(name), _read_tensor, headers=_headers(name))


def delete(name: str | Ref) -> ApiCall[None]:
    return ApiCall("DELETE", _tensor_path(name), _ignore, None, True, 204, _headers(name))


def ref(name: str | Ref) -> ApiCall[Ref]:
    def read(body: memoryview) -> Ref:
        return listed_ref(stored_name(name), _read_listing("tensors", body))

    return ApiCall("GET", f"/v1/tensors?name={stored_name(name)}", read)


def put_bundle(
    name: str, tensors: Mapping[str, Any], device: str, ttl: float | None, if_absent: bool
) -> ApiCall[dict[str, Ref]]:
    body = wire.encode_bundle(storable_bundle(tensors), wire.Encoding.MSGPACK)
    path = f"/v1/bundles/{bundle_name(name)}?{_options(device, ttl)}"
    return ApiCall("PUT", path, _read_members, body, True, headers=_headers(name, if_absent))


def get_bundle(name: str) -> ApiCall[dict[str, Any]]:
    return ApiCall("GET", f"/v1/bundles/{bundle_name(name)}", _read_bundle)


def delete_bundle(name: str) -> ApiCall[None]:
    return ApiCall("DELETE", f"/v1/bundles/{bundle_name(name)}", _ignore, None, True, 204)


def listing(kind: str) -> ApiCall[list[dict[str, Any]]]:
    return ApiCall("GET", _path(kind), partial(_read_listing, kind))


def info() -> ApiCall[dict[str, Any]]:
    return ApiCall("GET", _path("info"), _read_info)


def _options(device: str, ttl: float | None) -> str:
    return urlencode({"device": device} | ({} if ttl is None else {"ttl": str(ttl)}))


def _headers(name: str | Ref, if_absent: bool = False) -> dict[str, str]:
    return {
        "if-none-match" if condition.negated else "if-match": (
            ANY_VERSION if condition.negated else f'"{condition.versions[0]}"'
        )
        for condition in conditions_on(name, if_absent)
    }


@lru_cache(maxsize=256)
def _path(*segments: str) -> str:
    # A name of dots would otherwise be read as a step up the path.
    escaped = (
        quote(segment, safe="", errors="replace").replace(".", "%2E") for segment in segments
    )
    return "/v1/" + "/".join(escaped)


def _tensor_path(tensor: str | Ref) -> str:
    return f"/v1/tensors/{stored_name(tensor)}"


def _own(array: Array) -> Array:
    """Large arrays stay in the reply's buffer. Small ones are copied, so they do not pin it."""
    usable = array.nbytes >= LARGE and array.flags.aligned and array.flags.writeable
    return array if usable else array.copy()


def _read_result(body: memoryview) -> Result:
    return to_result(wire.decode_reply(body), _own)


def _ignore(body: memoryview) -> None:
    pass


def _read_tensor(body: memoryview) -> Any:
    return _with_data(wire.decode_output(body))


def _read_bundle(body: memoryview) -> dict[str, Any]:
    return {name: _with_data(output) for name, output in wire.decode_outputs(body).items()}


def _with_data(output: Output) -> Any:
    if isinstance(output, Ref | TensorSpec):
        raise ValueError("the tensor has no data")
    return to_value(output, _own)


def _read_ref(name: str, body: memoryview) -> Ref:
    stored = msgspec.json.decode(body, type=_Stored)
    if stored.ref != name:
        raise ValueError("another tensor was stored")
    return stored.as_ref()


def _read_members(body: memoryview) -> dict[str, Ref]:
    members = msgspec.json.decode(body, type=_StoredBundle).members
    return {name: stored.as_ref() for name, stored in members.items()}


def _read_listing(kind: str, body: memoryview) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = msgspec.json.decode(body, type=dict[str, Any])[kind]
    msgspec.convert(items, list[_Named])
    return items


def _read_info(body: memoryview) -> dict[str, Any]:
    described = msgspec.json.decode(body, type=dict[str, Any])
    msgspec.convert(described, _Info)
    return described
