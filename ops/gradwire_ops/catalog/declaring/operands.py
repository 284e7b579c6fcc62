"""The values that ops take, and how their dtypes and axes are brought into agreement."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

from gradwire_ops.errors import (
    InvalidRequestError,
    ShapeMismatchError,
    UnsupportedDtypeError,
    quoted,
)
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.leaves import constant
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.primitives.views import reshape
from gradwire_ops.tensor import dtypes
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import (
    BOOL,
    COMPLEX128,
    FLOAT64,
    HALVES,
    INEXACT,
    INT64,
    INTEGERS,
    DType,
)


@dataclass(frozen=True)
class Weak:
    """A number that takes the dtype of what it meets. `literal` is its value, if that is known.

    `field` is where a request gave that value, for the refusal of one that does not suit.
    """

    node: Node
    literal: Any = None
    field: str | None = None

    @property
    def graph(self) -> Graph:
        return self.node.graph

    @property
    def dtype(self) -> DType:
        return INT64 if isinstance(self.literal, int) else self.node.dtype

    @property
    def shape(self) -> Shape:
        return self.node.shape


Dense: TypeAlias = Node | Weak
Value: TypeAlias = Node | Weak | SparseNode


def literal(graph: Graph, number: complex, field: str | None = None) -> Dense:
    if isinstance(number, bool):
        return constant(graph, number, BOOL)
    if isinstance(number, complex):
        return Weak(constant(graph, number, COMPLEX128), number)
    whole = isinstance(number, int) and dtypes.fits(number, INT64)
    return Weak(constant(graph, number, INT64 if whole else FLOAT64), number, field)


def common_dtype(values: Iterable[Value], floating: bool = False) -> DType:
    strong: list[DType] = []
    weak: list[DType] = []
    for value in values:
        (weak if isinstance(value, Weak) else strong).append(value.dtype)
    # Floats first, so that uint64 and int64 need not agree when a float is present.
    ordered = sorted(strong or weak, key=lambda dtype: dtype not in INEXACT)
    dtype = reduce(dtypes.promote, ordered)
    if COMPLEX128 in weak:
        return dtypes.complex_of(dtypes.inexact(dtype))
    if floating or FLOAT64 in weak:
        return dtypes.inexact(dtype)
    return INT64 if weak and dtype == BOOL else dtype


def coerce(value: Dense, dtype: DType, rounds: bool = False) -> Node:
    """`rounds` gives a number a half type's precision, so that it can equal a stored value."""
    if isinstance(value, Node):
        return cast(value, dtype)
    if dtype in HALVES and (rounds or value.literal is None):
        return cast(value.node if rounds else cast(value.node, dtypes.FLOAT32), dtype, rounds)
    if value.literal is None:
        return cast(value.node, dtype)
    if overflows(value, dtype):
        lowest, highest = dtypes.extremes(dtype)
        raise UnsupportedDtypeError(
            f"the integer {quoted(value.literal)} does not fit {dtype} ({lowest} to {highest}); "
            "convert the tensor to a wider dtype first",
            value.field,
        )
    return constant(value.graph, value.literal, dtype)


def overflows(value: Dense, dtype: DType) -> bool:
    """Whether `value` is an integer literal that the integer `dtype` cannot hold."""
    if not isinstance(value, Weak) or not isinstance(value.literal, int):
        return False
    return dtype in INTEGERS and not dtypes.fits(value.literal, dtype)


def unify(values: Sequence[Dense], floating: bool = False, rounds: bool = False) -> list[Node]:
    dtype = common_dtype(values, floating)
    return [coerce(value, dtype, rounds) for value in values]


def unify_present(values: Sequence[Dense | None], floating: bool = False) -> list[Node | None]:
    dtype = common_dtype((value for value in values if value is not None), floating)
    return [None if value is None else coerce(value, dtype) for value in values]


def as_node(value: Dense, floating: bool = False) -> Node:
    """A value that meets no other."""
    return unify([value], floating)[0]


def carrier_of(value: Value) -> Node:
    """The node that derivatives are taken of, and with respect to."""
    return value.carrier if isinstance(value, SparseNode) else as_node(value)


def at_axis(x: Dense, y: Dense, axis: int) -> tuple[Dense, Dense]:
    """Paddle's broadcasting: the operand of lower rank starts at `axis` of the other."""
    if axis == -1:
        return x, y
    difference = abs(len(x.shape) - len(y.shape))
    if not 0 <= axis <= difference:
        raise ShapeMismatchError(
            f"axis {axis} does not suit shapes {list(x.shape)} and {list(y.shape)}: "
            f"it must be -1, or from 0 to their difference in rank, {difference}",
            "attrs.axis",
        )

    def placed(value: Dense) -> Dense:
        if isinstance(value, SparseNode):
            raise ShapeMismatchError("axis would broadcast the sparse operand; only dense ones can")
        if isinstance(value, Weak):
            return value
        return reshape(value, (1,) * axis + value.shape + (1,) * (difference - axis))

    if len(x.shape) == len(y.shape):
        return x, y
    return (placed(x), y) if len(x.shape) < len(y.shape) else (x, placed(y))


def checked_axis(axis: int, rank: int, attr: str = "axis") -> int:
    if not -rank <= axis < rank:
        valid = f"it must be from {-rank} to {rank - 1}" if rank else "there are no axes"
        raise ShapeMismatchError(
            f"axis {axis} is out of range for rank {rank}: {valid}", f"attrs.{attr}"
        )
    return axis % rank


def checked_axes(axes: Sequence[int], rank: int, attr: str = "axis") -> tuple[int, ...]:
    checked = tuple(checked_axis(axis, rank, attr) for axis in axes)
    if len(set(checked)) < len(checked):
        raise InvalidRequestError(f"{attr} {list(axes)} names an axis twice", f"attrs.{attr}")
    return checked


def reduction_axes(axes: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """None or no axes is every axis. As in PyTorch, a 0-d tensor accepts axis 0 or -1."""
    if not axes:
        return tuple(range(rank))
    return tuple(sorted(checked_axes(axes, max(rank, 1))))[:rank]
