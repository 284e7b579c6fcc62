"""Ops that rearrange or join elements."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod
from typing import Any

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Operand, Sample
from gradwire_ops.catalog.declaring.families import EVERY_LAYOUT, Family, without
from gradwire_ops.catalog.declaring.operands import (
    Dense,
    Value,
    as_node,
    checked_axes,
    checked_axis,
    unify,
)
from gradwire_ops.errors import InvalidRequestError, ShapeMismatchError, UnsupportedDtypeError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives import views
from gradwire_ops.primitives.joining import concat
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.primitives.views import broadcast, reshape, slice_axis
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import ALL, BOOL

family = Family("Shapes")


def check_not_negative(name: str, extents: Sequence[int]) -> None:
    if min(extents, default=0) < 0:
        raise InvalidRequestError(f"{name} {list(extents)} is negative somewhere", f"attrs.{name}")


def stack(*values: Dense, axis: int) -> Node:
    pieces = unify(values)
    first = pieces[0]
    _check_alike("stack", pieces, ignored=())
    axis = checked_axis(axis, first.ndim + 1)
    shape = (*first.shape[:axis], 1, *first.shape[axis:])
    return concat([reshape(piece, shape) for piece in pieces], axis)


def _concat(*values: Dense, axis: int) -> Node:
    pieces = unify(values)
    axis = checked_axis(axis, pieces[0].ndim)
    _check_alike("concat", pieces, ignored=(axis,))
    return concat(pieces, axis)


def _check_alike(name: str, pieces: Sequence[Node], ignored: Sequence[int]) -> None:
    first = pieces[0]
    for at, piece in enumerate(pieces):
        if piece.ndim != first.ndim or without(piece.shape, ignored) != without(
            first.shape, ignored
        ):
            raise ShapeMismatchError(
                f"{name} needs equal shapes{f' but for axis {ignored[0]}' if ignored else ''}: "
                f"x0 is {list(first.shape)} and x{at} is {list(piece.shape)}",
                f"inputs.x{at}",
            )


def _reshape(x: Value, shape: Shape) -> Value:
    size = prod(x.shape)
    if shape.count(-1) > 1 or min(shape, default=0) < -1:
        raise InvalidRequestError(
            f"shape {list(shape)} may hold one -1 and no other negative extent", "attrs.shape"
        )
    known = prod(extent for extent in shape if extent != -1)
    filled = tuple(size // max(known, 1) if extent == -1 else extent for extent in shape)
    if prod(filled) != size or (-1 in shape and not known):
        raise ShapeMismatchError(
            f"cannot reshape {list(x.shape)}, which has {size} elements, to {list(shape)}",
            "attrs.shape",
        )
    return _reshape_sparse(x, filled) if isinstance(x, SparseNode) else reshape(as_node(x), filled)


def _reshape_sparse(x: SparseNode, shape: Shape) -> SparseNode:
    dense = x.shape[x.pattern.sparse_dim :]
    sparse_dim = len(shape) - len(dense)
    if sparse_dim < 1 or shape[sparse_dim:] != dense or prod(shape[:sparse_dim]) >= 2**63:
        raise UnsupportedDtypeError(
            "a sparse tensor is reshaped to at least one sparse axis, with under 2**63 places in "
            "all, "
            f"before its dense axes, {list(dense)}",
            "attrs.shape",
        )
    return SparseNode(x.pattern.reshaped(shape, sparse_dim), x.values)


def _moveaxis(x: Node, source: Sequence[int], destination: Sequence[int]) -> Node:
    moved, places = (
        checked_axes(source, x.ndim, "source"),
        checked_axes(destination, x.ndim, "destination"),
    )
    if len(moved) != len(places):
        raise InvalidRequestError(
            f"source {list(source)} and destination {list(destination)} differ in length",
            "attrs.destination",
        )
    at, others = dict(zip(places, moved, strict=True)), iter(without(tuple(range(x.ndim)), moved))
    return views.transpose(x, [at[axis] if axis in at else next(others) for axis in range(x.ndim)])


def _diff(x: Node, n: int, axis: int) -> Node:
    axis = checked_axis(axis, x.ndim)
    for _ in range(min(n, x.shape[axis])):
        later, earlier = slice_axis(x, axis, 1, None), slice_axis(x, axis, 0, -1)
        x = later ^ earlier if x.dtype == BOOL else later - earlier
    return x


def split(x: Node, sections: int | Sequence[int], axis: int) -> list[Node]:
    """Into so many equal parts, or at those indices."""
    axis = checked_axis(axis, x.ndim)
    extent = x.shape[axis]
    if isinstance(sections, int):
        if sections < 1 or extent % sections:
            raise ShapeMismatchError(
                f"axis {axis} of {list(x.shape)} does not split into {sections} equal parts"
            )
        x.graph.spend(sections)
        sections = [extent // sections * at for at in range(1, sections)]
    return [slice_axis(x, axis, start, stop) for start, stop in pairwise([0, *sections, extent])]


def _transpose(x: Value, axes: Sequence[int] | None) -> Value:
    rank = len(x.shape)
    order = tuple(range(rank))[::-1] if axes is None else checked_axes(axes, rank, "axes")
    if len(order) != rank:
        raise ShapeMismatchError(
            f"axes {list(order)} must name each axis of {list(x.shape)} once", "attrs.axes"
        )
    if not isinstance(x, SparseNode):
        return views.transpose(as_node(x), order)
    if x.pattern.sparse_dim != rank:
        raise UnsupportedDtypeError(
            "a sparse tensor with dense axes cannot be transposed", "inputs.x"
        )
    return x if order == tuple(range(rank)) else SparseNode(x.pattern.transposed(order), x.values)


def _broadcast_to(x: Node, shape: Shape) -> Node:
    check_not_negative("shape", shape)
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or any(extent not in (1, wanted) for extent, wanted in pairs):
        raise ShapeMismatchError(
            f"cannot broadcast {list(x.shape)} to {list(shape)}: counted from the last axis, "
            "each extent of x must be 1 or the one asked for",
            "attrs.shape",
        )
    return broadcast(x, shape)


def _squeeze(x: Node, axis: Sequence[int] | None) -> Node:
    ones = [at for at, extent in enumerate(x.shape) if extent == 1]
    axes = ones if axis is None else checked_axes(axis, x.ndim)
    for at in axes:
        if at not in ones:
            raise ShapeMismatchError(
                f"cannot squeeze axis {at} of {list(x.shape)}: it is not 1", "attrs.axis"
            )
    return reshape(x, without(x.shape, axes))


def _expand_dims(x: Node, axis: Sequence[int]) -> Node:
    rank = x.ndim + len(axis)
    added, extents = checked_axes(axis, rank), iter(x.shape)
    return reshape(x, [1 if at in added else next(extents) for at in range(rank)])


def _flip(x: Node, axis: Sequence[int] | None) -> Node:
    return views.flip(x, range(x.ndim) if axis is None else checked_axes(axis, x.ndim))


def _roll(x: Node, shift: Sequence[int], axis: Sequence[int] | None) -> Node:
    if axis is None:
        return reshape(_roll(reshape(x, (x.size,)), [sum(shift)], [0]), x.shape)
    if len(shift) != len(axis) and 1 not in (len(shift), len(axis)):
        raise InvalidRequestError(
            f"shift {list(shift)} and axis {list(axis)} differ in length", "attrs.shift"
        )
    axes = [checked_axis(one, x.ndim) for one in axis]
    for step in range(len(axes) if len(shift) == 1 else len(shift)):
        along = axes[step % len(axes)]
        cut = -shift[step % len(shift)] % max(x.shape[along], 1)
        x = concat([slice_axis(x, along, cut, None), slice_axis(x, along, 0, cut)], along)
    return x


def rearranging(
    family: Family,
    name: str,
    summary: str,
    function: Callable[..., Node],
    settings: Sequence[Attr],
    *samples: tuple[Shape, dict[str, Any]],
) -> None:
    family.add(
        name,
        summary,
        lambda x, **given: function(as_node(x), **given),
        samples=[Sample({"x": shape}, given) for shape, given in samples],
        attrs=tuple(settings),
        dtypes=ALL,
    )


family.add(
    "reshape",
    "The same elements, in row-major order, in another shape. A sparse x gives COO.",
    _reshape,
    samples=(
        Sample({"x": (2, 3)}, {"shape": [3, -1]}),
        Sample({"x": ()}, {"shape": [1, 1]}),
        Sample({"x": (0, 2)}, {"shape": [2, 0]}),
    ),
    attrs=(Attr("shape", attrs.INTEGERS, "the new shape; one extent may be -1"),),
    dtypes=ALL,
    layouts=EVERY_LAYOUT,
)
family.add(
    "transpose",
    "x with its axes in another order. A sparse x gives COO.",
    _transpose,
    samples=(Sample({"x": (2, 3)}), Sample({"x": (2, 3, 2)}, {"axes": [1, 2, 0]})),
    attrs=(Attr("axes", attrs.INTEGERS, "the new order; null reverses it", None),),
    dtypes=ALL,
    layouts=EVERY_LAYOUT,
)
rearranging(
    family,
    "broadcast_to",
    "x, repeated by NumPy's broadcasting rule.",
    _broadcast_to,
    [Attr("shape", attrs.INTEGERS, "the shape of the result")],
    ((3, 1), {"shape": [2, 3, 2]}),
    ((), {"shape": [3]}),
    ((2,), {"shape": [0, 2]}),
)
rearranging(
    family,
    "squeeze",
    "x without axes of extent 1.",
    _squeeze,
    [Attr("axis", attrs.INTEGERS, "the axes to drop; null is all of extent 1", None)],
    ((1, 3, 1), {}),
    ((2, 1), {"axis": -1}),
)
rearranging(
    family,
    "expand_dims",
    "x with new axes of extent 1.",
    _expand_dims,
    [Attr("axis", attrs.INTEGERS, "where they stand in the result", (0,))],
    ((2, 3), {"axis": [0, -1]}),
    ((), {}),
)
rearranging(
    family,
    "flip",
    "x reversed along axes.",
    _flip,
    [Attr("axis", attrs.INTEGERS, "the axes; null is all of them", None)],
    ((2, 3), {}),
    ((3, 2), {"axis": 0}),
    ((0, 2), {}),
)
rearranging(
    family,
    "roll",
    "x shifted along axes; what leaves one end enters at the other.",
    _roll,
    [
        Attr("shift", attrs.INTEGERS, "places to move, towards higher indices"),
        Attr("axis", attrs.INTEGERS, "the axes; null rolls the flattened x", None),
    ],
    ((2, 3), {"shift": 2}),
    ((3, 4), {"shift": [1, -1], "axis": [0, 1]}),
    ((0, 2), {"shift": 1, "axis": 0}),
)
rearranging(
    family,
    "moveaxis",
    "x with some axes at other places. The rest keep their order.",
    _moveaxis,
    [
        Attr("source", attrs.INTEGERS, "the axes"),
        Attr("destination", attrs.INTEGERS, "where they go"),
    ],
    ((2, 3), {"source": 0, "destination": -1}),
    ((2, 3, 2), {"source": [0, 1], "destination": [2, 0]}),
)
rearranging(
    family,
    "diff",
    "Each element less the one before it along an axis, n times over.",
    _diff,
    [Attr("n", attrs.whole(0), "how many times", 1), Attr("axis", attrs.INTEGER, "the axis", -1)],
    ((2, 4), {}),
    ((4, 2), {"n": 2, "axis": 0}),
    ((1,), {"n": 3}),
)
for _name, _summary, _join, _samples in [
    (
        "concat",
        "The inputs joined along an existing axis.",
        _concat,
        [
            Sample({"x0": (2, 1), "x1": (2, 0), "x2": (2, 3)}, {"axis": 1}),
            Sample({f"x{at}": (1 + at % 2,) for at in range(6)}),
            Sample({"x0": (2, 3), "x1": (4, 3)}),
        ],
    ),
    (
        "stack",
        "The inputs joined along a new axis.",
        stack,
        [Sample({"x0": (2, 3), "x1": (2, 3)}, {"axis": -1}), Sample({"x0": (), "x1": ()})],
    ),
]:
    family.add(
        _name,
        _summary,
        _join,
        [Operand("x", variadic=True)],
        _samples,
        attrs=(Attr("axis", attrs.INTEGER, "the axis along which they are joined", 0),),
        dtypes=ALL,
    )
