"""What a request's `expect` may be combined with, and the parameters of a request for cases."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gradwire.core.request import Request
from gradwire_ops.catalog.declaration import Op
from gradwire_ops.errors import InvalidRequestError, RefusalError, quoted, unknown_name
from gradwire_ops.tensor import dtypes
from gradwire_ops.tensor.dtypes import FLOAT32, DType

MAX_SEED = 2**64 - 1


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


@dataclass
class CaseOptions:
    dtype: DType = FLOAT32
    seed: int = 0
    attrs: dict[str, object] = field(default_factory=dict)


def read_case_options(op: Op, query: Iterable[tuple[str, str]]) -> CaseOptions:
    """`dtype` is always that of the inputs; an attribute of that name is written `attrs.dtype`."""
    attrs = {spelling: a for a in op.attrs for spelling in (a.name, f"attrs.{a.name}")}
    options = CaseOptions()
    seen = set()
    for name, text in query:
        if name == "dtype":
            options.dtype = read_dtype(text)
        elif name == "seed":
            options.seed = _seed(text)
        elif name in attrs:
            attr, name = attrs[name], f"attrs.{attrs[name].name}"
            options.attrs[attr.name] = attr.from_text(text)
        else:
            valid = dict.fromkeys(["dtype", "seed", *(attr.name for attr in op.attrs)])
            raise InvalidRequestError(unknown_name("query parameter", name, valid))
        if name in seen:
            raise InvalidRequestError(f"{name} is given twice", name)
        seen.add(name)
    return options


def read_dtype(text: str) -> DType:
    try:
        return dtypes.native(dtypes.parse_dtype(text))
    except RefusalError as error:
        raise InvalidRequestError(error.detail, "dtype") from None


def _seed(text: str) -> int:
    digits = text.isascii() and text.isdigit() and len(text) <= len(str(MAX_SEED))
    if not digits or int(text) > MAX_SEED:
        raise InvalidRequestError(
            f"seed must be a whole number from 0 to 2**64 - 1, not {quoted(text)}", "seed"
        )
    return int(text)
