"""Ops that rearrange, repeat or join elements."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Operand, Sample
from gradwire_ops.catalog.declaring.families import Family, without
from gradwire_ops.catalog.declaring.operands import (
    Dense,
    Value,
    as_node,
    checked_axes,
    checked_axis,
    coerce,
    literal,
    unify,
)
from gradwire_ops.errors import InvalidRequestError, ShapeMismatchError, UnsupportedDtypeError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives import views
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.joining import concat
from gradwire_ops.primitives.leaves import full_like, is_constant
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.primitives.views import broadcast, reshape, slice_axis
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import ALL, BOOL, INEXACT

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


def _reshape(x: Node, shape: Shape) -> Node:
    if shape.count(-1) > 1 or min(shape, default=0) < -1:
        raise InvalidRequestError(
            f"shape {list(shape)} may hold one -1 and no other negative extent", "attrs.shape"
        )
    known = prod(extent for extent in shape if extent != -1)
    filled = tuple(x.size // max(known, 1) if extent == -1 else extent for extent in shape)
    if prod(filled) != x.size or (-1 in shape and not known):
        raise ShapeMismatchError(
            f"cannot reshape {list(x.shape)}, which has {x.size} elements, to {list(shape)}",
            "attrs.shape",
        )
    return reshape(x, filled)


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


def _tile(x: Node, reps: Shape) -> Node:
    check_not_negative("reps", reps)
    x = views.with_rank(x, max(x.ndim, len(reps)))
    pairs = list(zip((1,) * (x.ndim - len(reps)) + reps, x.shape, strict=True))
    spread = reshape(x, [size for _, extent in pairs for size in (1, extent)])
    repeated = broadcast(spread, tuple(size for pair in pairs for size in pair))
    return reshape(repeated, [count * extent for count, extent in pairs])


def _pad(x: Node, pad_width: Sequence[tuple[int, int]], value: float) -> Node:
    widths = list(pad_width) * (x.ndim if len(pad_width) == 1 else 1)
    if len(widths) != x.ndim:
        raise ShapeMismatchError(
            f"pad_width has {len(widths)} pairs, but {list(x.shape)} has {x.ndim} axes",
            "attrs.pad_width",
        )
    if x.dtype not in INEXACT and not float(value).is_integer():
        raise UnsupportedDtypeError(f"{x.dtype} cannot hold the value {value}", "attrs.value")
    before = [width[0] for width in widths]
    shape = tuple(extent + sum(width) for extent, width in zip(x.shape, widths, strict=True))
    number = value if x.dtype in INEXACT else int(value)
    fill = coerce(literal(x.graph, number, "attrs.value"), x.dtype)
    padded = views.pad(x, before, shape)
    if is_constant(fill, 0):
        return padded
    return where(views.pad(full_like(x, True, BOOL), before, shape), padded, fill)


def _rearranging(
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


_rearranging(
    "reshape",
    "The same elements, in row-major order, in another shape.",
    _reshape,
    [Attr("shape", attrs.INTEGERS, "the new shape; one extent may be -1")],
    ((2, 3), {"shape": [3, -1]}),
    ((), {"shape": [1, 1]}),
    ((0, 2), {"shape": [2, 0]}),
)
family.add(
    "transpose",
    "x with its axes in another order. A sparse x gives COO.",
    _transpose,
    samples=(Sample({"x": (2, 3)}), Sample({"x": (2, 3, 2)}, {"axes": [1, 2, 0]})),
    attrs=(Attr("axes", attrs.INTEGERS, "the new order; null reverses it", None),),
    dtypes=ALL,
    layouts=("dense", "coo", "csr"),
)
_rearranging(
    "broadcast_to",
    "x, repeated by NumPy's broadcasting rule.",
    _broadcast_to,
    [Attr("shape", attrs.INTEGERS, "the shape of the result")],
    ((3, 1), {"shape": [2, 3, 2]}),
    ((), {"shape": [3]}),
    ((2,), {"shape": [0, 2]}),
)
_rearranging(
    "squeeze",
    "x without axes of extent 1.",
    _squeeze,
    [Attr("axis", attrs.INTEGERS, "the axes to drop; null is all of extent 1", None)],
    ((1, 3, 1), {}),
    ((2, 1), {"axis": -1}),
)
_rearranging(
    "expand_dims",
    "x with new axes of extent 1.",
    _expand_dims,
    [Attr("axis", attrs.INTEGERS, "where they stand in the result", (0,))],
    ((2, 3), {"axis": [0, -1]}),
    ((), {}),
)
_rearranging(
    "flip",
    "x reversed along axes.",
    _flip,
    [Attr("axis", attrs.INTEGERS, "the axes; null is all of them", None)],
    ((2, 3), {}),
    ((3, 2), {"axis": 0}),
    ((0, 2), {}),
)
_rearranging(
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
_rearranging(
    "tile",
    "Copies of x laid side by side.",
    _tile,
    [Attr("reps", attrs.INTEGERS, "copies along each of the last axes")],
    ((2, 2), {"reps": [2, 1, 2]}),
    ((3,), {"reps": 0}),
)
_rearranging(
    "pad",
    "x with a constant border.",
    _pad,
    [
        Attr("pad_width", attrs.PAIRS, "the border before and after each axis, as in NumPy"),
        Attr("value", attrs.SCALAR, "what the border holds", 0),
    ],
    ((2, 3), {"pad_width": [[1, 0], [0, 2]], "value": 1}),
    ((3,), {"pad_width": 1}),
    ((0,), {"pad_width": [1, 2]}),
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
