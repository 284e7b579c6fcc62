"""A request and its reply, as they are before encoding and after decoding."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import DType
from gradwire_ops.tensor.values import Input, Tensor, TensorSpec


@dataclass(frozen=True)
class Ref:
    """A stored tensor, usable as an input. Refs to one name are equal.

    `dtype`, `shape` and `version` are as of when it was stored. A request that is given a ref with
    `if_version` raises `ConflictError`, and changes nothing, unless that version is current.
    """

    name: str
    dtype: DType | None = field(default=None, compare=False)
    shape: Shape | None = field(default=None, compare=False)
    version: str | None = field(default=None, compare=False, repr=False)
    if_version: str | None = field(default=None, compare=False, repr=False, kw_only=True)

    def __setstate__(self, state: dict[str, Any] | list[Any]) -> None:
        """A pickle from 0.1.0 lists the first three fields."""
        named = zip(("name", "dtype", "shape"), state, strict=False)
        vars(self).update(state if isinstance(state, dict) else named)


class Member(NamedTuple):
    """A tensor in a file, which is read only if it is used. Reading goes through `nbytes`."""

    read: Callable[[], "Argument"]
    nbytes: int


Argument: TypeAlias = Input | Ref
Output: TypeAlias = Tensor | TensorSpec | Ref


@dataclass(slots=True)
class Request:
    """Decoding checks each field's type. What its value means is checked when the request runs."""

    inputs: dict[str, Argument] = field(default_factory=dict)
    attrs: dict[str, object] = field(default_factory=dict)
    program: str | None = None
    outputs: list[str] | None = None
    device: str = "auto"
    engine: str = "auto"
    cast: str | None = None
    dry_run: bool = False
    store: dict[str, str] = field(default_factory=dict)
    expect: dict[str, Argument] | None = None
    rtol: float | None = None
    atol: float | None = None
    wrt: list[str] | None = None
    layout: str | None = None
    vmap: list[str] | list[list[str]] | None = None
    bundle: str | None = None
    # Not a field on the wire: those of a file that are used become `inputs` and `expect`.
    members: dict[str, Member] = field(default_factory=dict)


@dataclass(slots=True)
class Reply:
    """With a `report`, the outputs are not sent. `meta` and `report` hold plain Python values."""

    outputs: dict[str, Output]
    meta: dict[str, Any]
    report: dict[str, Any] | None = None
