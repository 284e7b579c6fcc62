"""The functions that make a tensor from nothing, which exist only in programs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.operands import Dense, as_node, coerce, common_dtype
from gradwire_ops.catalog.ops.conversions import astype
from gradwire_ops.catalog.ops.shapes import check_not_negative
from gradwire_ops.catalog.registry import OPS
from gradwire_ops.errors import InvalidProgramError
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.primitives.arithmetic import aligned, equal, where
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.leaves import constant, iota
from gradwire_ops.primitives.matrices import on_diagonal
from gradwire_ops.primitives.views import positions
from gradwire_ops.program.values.arguments import bind_attrs, by_name
from gradwire_ops.program.values.tensors import as_dense
from gradwire_ops.tensor.dense import MAX_DENSE_SIZE, MAX_RANK, Shape
from gradwire_ops.tensor.dtypes import FLOAT64, INT64, DType, widest


class Maker(NamedTuple):
    """The arguments named in `tensors` may be tensors."""

    build: Callable[..., Node]
    attrs: tuple[Attr, ...]
    tensors: tuple[str, ...] = ()

    def make(
        self, graph: Graph, name: str, arguments: Sequence[Any], keywords: Sequence[str]
    ) -> Node:
        given = by_name(name, [attr.name for attr in self.attrs], arguments, keywords)
        tensors = {key: as_dense(graph, given.pop(key)) for key in self.tensors if key in given}
        others = [attr for attr in self.attrs if attr.name not in tensors]
        return self.build(graph, **tensors, **bind_attrs(name, others, [*given.values()], [*given]))


def _eye(graph: Graph, n: int, dtype: DType) -> Node:
    check_not_negative("n", [n])
    return cast(on_diagonal(graph, (n, n)), dtype)


def _arange(graph: Graph, n: int, stop: int | None, step: int, dtype: DType) -> Node:
    if not step:
        raise InvalidProgramError("arange needs a step other than 0")
    first, last = (0, n) if stop is None else (n, stop)
    counting = iota(graph, len(range(first, last, step)[: MAX_DENSE_SIZE + 1])) * step
    return cast(counting + first if first else counting, dtype, rounds=True)


def _linspace(
    graph: Graph, start: Dense, stop: Dense, num: int, endpoint: bool, dtype: DType | None
) -> Node:
    """As NumPy computes it: in double precision, and with the end exact."""
    check_not_negative("num", [num])
    natural = common_dtype([start, stop], floating=True)
    first, last = aligned(*(coerce(end, widest(natural)) for end in (start, stop)))
    counts = positions(graph, (num, *first.shape), 0)
    points = cast(counts, first.dtype) * ((last - first) / max(num - endpoint, 1)) + first
    if endpoint and num > 1:
        points = where(equal(counts, num - 1), last, points)
    return astype(points, natural if dtype is None else dtype)


def _full(graph: Graph, shape: Shape, fill_value: Dense, dtype: DType | None) -> Node:
    _check_shape(shape)
    value = as_node(fill_value) if dtype is None else astype(fill_value, dtype)
    spread: Node = OPS["broadcast_to"].build(value, shape=shape)
    return spread


def _filled(value: int) -> Maker:
    def build(graph: Graph, shape: Shape, dtype: DType) -> Node:
        _check_shape(shape)
        return constant(graph, value, dtype, shape)

    return Maker(build, (_SHAPE, _dtype(FLOAT64)))


def _check_shape(shape: Shape) -> None:
    check_not_negative("shape", shape)
    if len(shape) > MAX_RANK:
        raise InvalidProgramError(f"rank {len(shape)} is above the limit of {MAX_RANK}")


def _dtype(default: DType | None) -> Attr:
    return Attr("dtype", attrs.DTYPE, "the dtype of the result", default)


_SHAPE = Attr("shape", attrs.INTEGERS, "the shape")

MAKERS = {
    "eye": Maker(_eye, (Attr("n", attrs.INTEGER, "rows and columns"), _dtype(FLOAT64))),
    "arange": Maker(
        _arange,
        (
            Attr("n", attrs.INTEGER, "how many; or the first, if stop is given"),
            Attr("stop", attrs.INTEGER, "the end, which is left out", None),
            Attr("step", attrs.INTEGER, "the spacing", 1),
            _dtype(INT64),
        ),
    ),
    "zeros": _filled(0),
    "ones": _filled(1),
    "full": Maker(
        _full,
        (_SHAPE, Attr("fill_value", attrs.SCALAR, "the value"), _dtype(None)),
        ("fill_value",),
    ),
    "linspace": Maker(
        _linspace,
        (
            Attr("start", attrs.SCALAR, "the first point"),
            Attr("stop", attrs.SCALAR, "the last point"),
            Attr("num", attrs.INTEGER, "how many points", 50),
            Attr("endpoint", attrs.FLAG, "whether stop is one of them", True),
            _dtype(None),
        ),
        ("start", "stop"),
    ),
}
