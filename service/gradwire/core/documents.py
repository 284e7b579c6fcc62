"""The plain documents that the API sends. Their OpenAPI schemas are derived from these types."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NotRequired, TypeAlias, TypedDict, get_args

import msgspec

from gradwire_ops.advice import Code
from gradwire_ops.errors import REASONS


def _doc(description: str, examples: Sequence[str] = ()) -> msgspec.Meta:
    """Codes that will grow are given as `examples`, since a client would refuse a new enum item."""
    return msgspec.Meta(description=description, examples=list(examples) or None)


# A title names a schema that requests share, which the OpenAPI document defines.
_DType: TypeAlias = Annotated[str, msgspec.Meta(title="DType")]
_Mode: TypeAlias = Annotated[str, msgspec.Meta(title="Mode")]


class MetaWarning(TypedDict):
    """The request is legal, and probably not what was meant."""

    code: Annotated[str, _doc("More codes may be added.", get_args(Code))]
    detail: str


class Meta(TypedDict):
    op: Annotated[str, _doc("The op's or the program's name, or `eval`.")]
    mode: _Mode
    device: str
    engine: str
    compute_ms: Annotated[float, _doc("From decoded inputs to finished outputs.")]
    request_id: str
    instance: Annotated[str, _doc("The server process that answered.")]
    version: str
    wrt: NotRequired[Annotated[list[str], _doc("The inputs behind a matrix's columns, in order.")]]
    warnings: NotRequired[Annotated[list[MetaWarning], _doc("Absent if none.")]]


class Refusal(TypedDict):
    code: Annotated[str, msgspec.Meta(title="ProblemCode")]
    request_id: str
    field: NotRequired[Annotated[str, _doc("The part of the request at fault: `inputs.x`, say.")]]
    reason: NotRequired[Annotated[str, _doc("If values are at fault, how.", REASONS)]]
    index: NotRequired[Annotated[Sequence[int], _doc("With `reason`: its first place in a batch.")]]


class Problem(Refusal):
    status: int
    title: str
    detail: Annotated[str, _doc("What was wrong, and what would be right.")]


class InferenceProblem(Refusal):
    error: str


class OpInput(TypedDict):
    name: str
    required: bool
    variadic: bool


class OpAttr(TypedDict):
    name: str
    summary: str
    schema: Mapping[str, Any]
    required: bool
    default: NotRequired[Any]


class OpEntry(TypedDict):
    name: str
    aliases: list[str]
    summary: str
    inputs: list[OpInput]
    attrs: list[OpAttr]
    dtypes: list[_DType]
    layouts: list[str]
    modes: list[_Mode]
    results: list[str]


class ProgramEntry(TypedDict):
    name: str
    inputs: list[str]
    defaults: Annotated[list[str], _doc("The inputs that a request may leave out.")]
    results: list[str]
    source: str


class StoredEntry(TypedDict):
    name: Annotated[str, msgspec.Meta(title="Name")]
    dtype: _DType
    shape: Annotated[list[int], msgspec.Meta(title="Shape")]
    layout: str
    device: str
    bytes: Annotated[int, _doc("What it counts against the store's limit.")]
    expires_in: Annotated[float | None, _doc("Seconds left, if it has a ttl.")]
    version: Annotated[str, _doc("It changes with every write, and is never reused.")]
    bundle: Annotated[str | None, _doc("The bundle of which it is a member.")]


class Device(TypedDict):
    name: str
    description: str
    memory: int | None


class Info(TypedDict):
    version: str
    devices: list[Device]
    limits: Annotated[Mapping[str, float | None], _doc("In bytes, items or seconds.")]


class ServerMetadata(TypedDict):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(TypedDict):
    name: str
    datatype: Annotated[str, msgspec.Meta(title="Datatype")]
    shape: list[int]


class ModelMetadata(TypedDict):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ModelEntry(TypedDict):
    name: str
    version: str
    state: str
