"""Ops that make a tensor larger, with copies of its elements or a border."""

from collections.abc import Sequence

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.families import Family
from gradwire_ops.catalog.declaring.operands import (
    checked_axis,
    coerce,
    literal,
)
from gradwire_ops.catalog.ops.shapes import check_not_negative, rearranging
from gradwire_ops.errors import ShapeMismatchError, UnsupportedDtypeError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives import views
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.joining import concat
from gradwire_ops.primitives.leaves import full_like, is_constant
from gradwire_ops.primitives.views import broadcast, reshape, resized, slice_axis
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import BOOL, INEXACT

family = Family("Shapes")


def _tile(x: Node, reps: Shape) -> Node:
    check_not_negative("reps", reps)
    x = views.with_rank(x, max(x.ndim, len(reps)))
    pairs = list(zip((1,) * (x.ndim - len(reps)) + reps, x.shape, strict=True))
    spread = reshape(x, [size for _, extent in pairs for size in (1, extent)])
    repeated = broadcast(spread, tuple(size for pair in pairs for size in pair))
    return reshape(repeated, [count * extent for count, extent in pairs])


def _repeat(x: Node, repeats: Shape, axis: int | None) -> Node:
    check_not_negative("repeats", repeats)
    x = reshape(x, (x.size,)) if axis is None or not x.ndim else x
    axis = checked_axis(axis or 0, x.ndim)
    if len(repeats) == 1:
        column = reshape(x, resized(x.shape, axis, x.shape[axis], 1))
        copies = broadcast(column, resized(x.shape, axis, x.shape[axis], repeats[0]))
        return reshape(copies, resized(x.shape, axis, x.shape[axis] * repeats[0]))
    if len(repeats) != x.shape[axis]:
        raise ShapeMismatchError(
            f"repeats has {len(repeats)} counts, but axis {axis} of {list(x.shape)} has "
            f"{x.shape[axis]} elements",
            "attrs.repeats",
        )
    parts = [
        broadcast(slice_axis(x, axis, at, at + 1), resized(x.shape, axis, n))
        for at, n in enumerate(repeats)
    ]
    return concat(parts or [x], axis)


def _continued(x: Node, axis: int, before: int, after: int, mode: str) -> Node:
    extent = x.shape[axis]
    if not before + after:
        return x
    if not extent:
        raise ShapeMismatchError(
            f"axis {axis} of {list(x.shape)} has nothing to fill a border with", "attrs.mode"
        )
    if mode == "edge" or extent == 1:
        first, last = slice_axis(x, axis, 0, 1), slice_axis(x, axis, -1, None)
        ends = (
            broadcast(end, resized(x.shape, axis, n)) for end, n in [(first, before), (last, after)]
        )
        return concat([next(ends), x, next(ends)], axis)
    period = x if mode == "wrap" else concat([x, slice_axis(x, axis, -2, 0, -1)], axis)
    length, copies = period.shape[axis], -(-(max(before, after + extent)) // period.shape[axis])
    many = _tile(period, resized((1,) * x.ndim, axis, copies))
    ahead = slice_axis(many, axis, length * copies - before, None)
    return concat([ahead, x, slice_axis(many, axis, extent, extent + after)], axis)


def _pad(x: Node, pad_width: Sequence[tuple[int, int]], value: float, mode: str) -> Node:
    widths = list(pad_width) * (x.ndim if len(pad_width) == 1 else 1)
    if len(widths) != x.ndim:
        raise ShapeMismatchError(
            f"pad_width has {len(widths)} pairs, but {list(x.shape)} has {x.ndim} axes",
            "attrs.pad_width",
        )
    if mode != "constant":
        for axis, width in enumerate(widths):
            x = _continued(x, axis, *width, mode=mode)
        return x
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


rearranging(
    family,
    "tile",
    "Copies of x laid side by side.",
    _tile,
    [Attr("reps", attrs.INTEGERS, "copies along each of the last axes")],
    ((2, 2), {"reps": [2, 1, 2]}),
    ((3,), {"reps": 0}),
)
rearranging(
    family,
    "pad",
    "x with a border: a constant, or else its own elements reflected, held at the edge or wrapped "
    "round.",
    _pad,
    [
        Attr("pad_width", attrs.PAIRS, "the border before and after each axis, as in NumPy"),
        Attr("value", attrs.SCALAR, "what a constant border holds", 0),
        Attr(
            "mode",
            attrs.choice("constant", "reflect", "edge", "wrap"),
            "as in NumPy",
            "constant",
            is_extra=True,
        ),
    ],
    ((2, 3), {"pad_width": [[1, 0], [0, 2]], "value": 1}),
    ((3,), {"pad_width": 1}),
    ((0,), {"pad_width": [1, 2]}),
    *(
        ((2, 3), {"pad_width": [[1, 3], [2, 0]], "mode": mode})
        for mode in ("reflect", "edge", "wrap")
    ),
)
rearranging(
    family,
    "repeat",
    "Each element along an axis, several times in a row.",
    _repeat,
    [
        Attr("repeats", attrs.INTEGERS, "how many times: one count, or one for each element"),
        Attr("axis", attrs.INTEGER, "the axis; null flattens x first", None),
    ],
    ((2, 3), {"repeats": 2, "axis": 1}),
    ((3,), {"repeats": [2, 0, 1]}),
    ((), {"repeats": 3}),
    ((0, 2), {"repeats": 2}),
)
