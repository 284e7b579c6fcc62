"""What a request's `expect` may be combined with, and the parameters of a request for cases."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from gradwire.core.request import Argument, Ref, Request
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.errors import InvalidRequestError, RefusalError, quoted, unknown_name
from gradwire_ops.oracle.cases import CaseOptions
from gradwire_ops.program.parse import Program, parse_program
from gradwire_ops.tensor import dtypes
from gradwire_ops.tensor.dense import MAX_RANK, Shape, check_dense_shape
from gradwire_ops.tensor.dtypes import DType
from gradwire_ops.tensor.values import Input

_LARGEST = 2**64 - 1


def check_expectations(request: Request) -> None:
    if request.expect is None:
        for name in ("rtol", "atol"):
            if getattr(request, name) is not None:
                raise InvalidRequestError(
                    f"{name} has no meaning without expect, the outputs to compare", name
                )
        return
    if not request.expect:
        raise InvalidRequestError("expect must hold at least one of the kernel's outputs", "expect")
    if request.store:
        raise InvalidRequestError(
            "a request with expect only reports, and has no outputs to store: send one of each",
            "store",
        )
    for name in request.expect:
        if request.outputs is not None and name not in request.outputs:
            raise InvalidRequestError(
                f"expect holds {quoted(name)}, which outputs does not name; leave outputs out",
                f"expect.{name}",
            )


def read_case_options(op: Op, query: Iterable[tuple[str, str]]) -> CaseOptions:
    """`dtype` is always that of the inputs; an attribute of that name is written `attrs.dtype`."""
    declared = {spelling: a for a in op.attrs for spelling in (a.name, f"attrs.{a.name}")}
    options: dict[str, Any] = {}
    attrs: dict[str, object] = {}
    for name, text in query:
        if name in _CASE_OPTIONS:
            given, key, value = options, name, _CASE_OPTIONS[name](text, name)
        elif name in declared:
            attr, name = declared[name], f"attrs.{declared[name].name}"
            given, key, value = attrs, attr.name, attr.from_text(text)
        else:
            valid = dict.fromkeys([*_CASE_OPTIONS, *(attr.name for attr in op.attrs)])
            raise InvalidRequestError(unknown_name("query parameter", name, valid))
        if key in given:
            raise InvalidRequestError(f"{name} is given twice", name)
        given[key] = value
    return CaseOptions(attrs=attrs, **options)


def read_program_request(
    request: Request, seeds: Sequence[str]
) -> tuple[Program, dict[str, Input], int, dict[str, object]]:
    """The program, inputs, seed and constants of a request for a program's cases."""
    bare = Request(request.inputs, request.attrs, program=request.program)
    for name in (field.name for field in fields(Request) if field.name != "inputs"):
        if getattr(request, name) != getattr(bare, name):
            raise InvalidRequestError(
                f"test vectors take only program, inputs and attrs, not {name}", name
            )
    if request.program is None:
        raise InvalidRequestError(
            "send a program; an op's test vectors are at /v1/ops/{op}/cases", "program"
        )
    if seeds[1:]:
        raise InvalidRequestError("seed is given twice", "seed")
    seed = _whole_number(seeds[0], "seed") if seeds else 0
    return parse_program(request.program), without_refs(request.inputs), seed, request.attrs


def without_refs(arguments: Mapping[str, Argument]) -> dict[str, Input]:
    inputs = {}
    for name, argument in arguments.items():
        if isinstance(argument, Ref):
            raise InvalidRequestError(
                f"test vectors take no stored tensor: send the dtype and shape of {quoted(name)}",
                f"inputs.{name}",
            )
        inputs[name] = argument
    return inputs


def read_shape(text: str, field: str) -> Shape:
    """Extents between commas, as in `64,771`. With none, it is the shape of one number."""
    extents = text.strip().strip("[]()").removesuffix(",")
    try:
        return check_dense_shape([int(extent) for extent in extents.split(",")] if extents else [])
    except (ValueError, RefusalError):
        raise InvalidRequestError(
            f"{field} must be a shape of up to {MAX_RANK} extents, such as 64,771, "
            f"not {quoted(text)}",
            field,
        ) from None


def read_dtype(text: str) -> DType:
    try:
        return dtypes.native(dtypes.parse_dtype(text))
    except RefusalError as error:
        raise InvalidRequestError(error.detail, "dtype") from None


def _whole_number(text: str, field: str) -> int:
    digits = text.isascii() and text.isdigit() and len(text) <= len(str(_LARGEST))
    if not digits or int(text) > _LARGEST:
        raise InvalidRequestError(
            f"{field} must be a whole number from 0 to 2**64 - 1, not {quoted(text)}", field
        )
    return int(text)


_CASE_OPTIONS: dict[str, Callable[[str, str], object]] = {
    "dtype": lambda text, _: read_dtype(text),
    "seed": _whole_number,
    "input_shape": read_shape,
    "max_elements": _whole_number,
}
