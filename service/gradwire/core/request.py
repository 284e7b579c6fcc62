"""A request and its reply, as they are before encoding and after decoding."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import DType
from gradwire_ops.tensor.values import Input, Tensor, TensorSpec


@dataclass(frozen=True, slots=True)
class Ref:
    """A stored tensor, usable as an input. `dtype` and `shape` are as of when it was stored."""

    name: str
    dtype: DType | None = field(default=None, compare=False)
    shape: Shape | None = field(default=None, compare=False)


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


@dataclass(slots=True)
class Reply:
    """With a `report`, the outputs are not sent. `meta` and `report` hold plain Python values."""

    outputs: dict[str, Output]
    meta: dict[str, Any]
    report: dict[str, Any] | None = None
