"""What an op declares. Listings, docs, test vectors and generic tests all derive from it."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.errors import InvalidRequestError, unknown_name
from gradwire_ops.tensor import dtypes
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import DType

MODES = ("forward", "grad", "double-grad", "jvp")


@dataclass(frozen=True)
class Operand:
    """One of an op's inputs.

    `role` is `value`, `condition` (bool), `indices` (integers, never differentiated) or `sparse`.
    Sample values are drawn from `domain`, within which the op is smooth except at `kinks`.
    A `variadic` operand `x` is sent as `x0`, `x1`, and so on.
    """

    name: str
    role: str = "value"
    optional: bool = False
    variadic: bool = False
    domain: tuple[float, float] = (-3.0, 3.0)
    kinks: tuple[float, ...] = ()


@dataclass(frozen=True)
class Sample:
    """Shapes, by input name, and attributes with which an op can be called.

    Sample `indices` are drawn from 0 up to `index_bound`. The input named by `definite` must be
    a symmetric positive-definite matrix, and is perturbed symmetrically. That named by
    `regular` must be a matrix of full rank, and that named by `rising` sorted along its last axis.
    """

    shapes: Mapping[str, Shape]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    index_bound: int = 0
    definite: str | None = None
    regular: str | None = None
    rising: str | None = None


@dataclass(frozen=True, eq=False)
class Op:
    """`build` takes the inputs by position and the attributes by keyword, and makes nodes.

    With several `results` it gives a tuple.
    """

    name: str
    summary: str
    family: str
    build: Callable[..., Any]
    inputs: tuple[Operand, ...]
    samples: tuple[Sample, ...]
    attrs: tuple[Attr, ...] = ()
    aliases: tuple[str, ...] = ()
    dtypes: tuple[DType, ...] = dtypes.REALS
    layouts: tuple[str, ...] = ("dense",)
    elementwise: bool = False
    differentiable: bool = True
    differentiates_integers: bool = False
    in_place: bool = False
    always_complex: bool = False
    results: tuple[str, ...] = ("out",)

    @property
    def modes(self) -> tuple[str, ...]:
        return MODES if self.differentiable else MODES[:1]

    @property
    def needs_sparse(self) -> bool:
        return "dense" not in self.layouts

    @property
    def first_input(self) -> str:
        """The name that a body holding a single tensor is given."""
        first = self.inputs[0]
        return f"{first.name}0" if first.variadic else first.name

    @property
    def index_inputs(self) -> frozenset[str]:
        return frozenset(operand.name for operand in self.inputs if operand.role == "indices")

    def attr(self, name: str) -> Attr:
        for attr in self.attrs:
            if attr.name == name:
                return attr
        valid = (attr.name for attr in self.attrs)
        raise InvalidRequestError(
            f"{self.name}: {unknown_name('attribute', name, valid)}", f"attrs.{name}"
        )

    def checked_attrs(self, given: Mapping[str, object]) -> dict[str, Hashable]:
        """Every attribute in the declared order, with defaults filled in."""
        checked = {name: self.attr(name).check(value) for name, value in given.items()}
        for attr in self.attrs:
            if attr.required and attr.name not in checked:
                raise InvalidRequestError(
                    f"{self.name} needs the attribute {attr.name!r}: {attr.type.expected}",
                    f"attrs.{attr.name}",
                )
        return {attr.name: checked.get(attr.name, attr.default) for attr in self.attrs}
