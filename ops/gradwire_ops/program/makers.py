"""The functions that make a tensor from nothing, which exist only in programs."""

from collections.abc import Callable
from typing import NamedTuple

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.ops.shapes import check_not_negative
from gradwire_ops.errors import InvalidProgramError
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.primitives.arithmetic import equal
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.leaves import constant, iota
from gradwire_ops.primitives.views import positions
from gradwire_ops.tensor.dense import MAX_DENSE_SIZE, MAX_RANK, Shape
from gradwire_ops.tensor.dtypes import FLOAT64, INT64, DType


class Maker(NamedTuple):
    build: Callable[..., Node]
    attrs: tuple[Attr, ...]


def _eye(graph: Graph, n: int, dtype: DType) -> Node:
    check_not_negative("n", [n])
    return cast(equal(positions(graph, (n, n), 0), positions(graph, (n, n), 1)), dtype)


def _arange(graph: Graph, start: int, stop: int | None, step: int, dtype: DType) -> Node:
    if not step:
        raise InvalidProgramError("arange needs a step other than 0")
    first, last = (0, start) if stop is None else (start, stop)
    counting = iota(graph, len(range(first, last, step)[: MAX_DENSE_SIZE + 1])) * step
    return cast(counting + first if first else counting, dtype, rounds=True)


def _filled(value: int) -> Maker:
    def build(graph: Graph, shape: Shape, dtype: DType) -> Node:
        check_not_negative("shape", shape)
        if len(shape) > MAX_RANK:
            raise InvalidProgramError(f"rank {len(shape)} is above the limit of {MAX_RANK}")
        return constant(graph, value, dtype, shape)

    return Maker(build, (Attr("shape", attrs.INTEGERS, "the shape"), _dtype(FLOAT64)))


def _dtype(default: DType) -> Attr:
    return Attr("dtype", attrs.DTYPE, "the dtype of the result", default)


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
}
