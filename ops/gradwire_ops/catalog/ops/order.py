"""Sorting, searching and interpolation. NaN counts as the largest value."""

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Operand, Sample
from gradwire_ops.catalog.declaring.families import Family, X, Y
from gradwire_ops.catalog.declaring.operands import Dense, as_node, checked_axis, unify
from gradwire_ops.catalog.numerics.quotients import divide
from gradwire_ops.catalog.ops.indexing import along_axis
from gradwire_ops.errors import ShapeMismatchError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import equal, isnan, where
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.indexing import checked_indices, gather
from gradwire_ops.primitives.leaves import quantity
from gradwire_ops.primitives.ordering import argsort
from gradwire_ops.primitives.views import reshape, slice_axis
from gradwire_ops.tensor.dtypes import INT64

family = Family("Order")


def _lanes(x: Dense, axis: int) -> tuple[Node, int]:
    """As in PyTorch, a 0-d tensor is one lane."""
    lanes = reshape(as_node(x), x.shape or (1,))
    return lanes, checked_axis(axis, lanes.ndim)


def _argsort(x: Dense, axis: int, descending: bool) -> Node:
    return reshape(argsort(*_lanes(x, axis), descending), x.shape)


def _sort(x: Dense, axis: int, descending: bool) -> Node:
    lanes, axis = _lanes(x, axis)
    return reshape(along_axis(lanes, argsort(lanes, axis, descending), axis), x.shape)


def _topk(x: Dense, k: int, axis: int) -> tuple[Node, Node]:
    lanes, axis = _lanes(x, axis)
    if k > lanes.shape[axis]:
        raise ShapeMismatchError(
            f"k is {k}, but axis {axis} of {list(x.shape)} has only {lanes.shape[axis]}", "attrs.k"
        )
    indices = slice_axis(argsort(lanes, axis, descending=True), axis, 0, k)
    return along_axis(lanes, indices, axis), indices


def _searched(ordered: Node, y: Node, side: str) -> Node:
    """By halving. Both have one rank, and lanes along the last axis."""
    last, length = y.ndim - 1, ordered.shape[-1]
    count = y.filled(0, INT64)
    for bit in reversed(range(length.bit_length())):
        further, end = count + 2**bit, quantity(count, length)
        met = along_axis(ordered, where(further > end, end, further) - 1, last)
        is_before = (met <= y) | isnan(y) if side == "right" else ~((y <= met) | isnan(met))
        count = count + cast(is_before & (further <= end), INT64) * 2**bit
    return count


def _searchsorted(x: Dense, y: Dense, side: str) -> Node:
    ordered, wanted = unify([x, y], rounds=True)
    if not x.shape or (
        len(x.shape) > 1 and (x.shape[:-1], len(x.shape)) != (y.shape[:-1], len(y.shape))
    ):
        raise ShapeMismatchError(
            f"searchsorted needs x to be 1-D, or to share all but its last axis with y; they are "
            f"{list(x.shape)} and {list(y.shape)}",
            "inputs.x",
        )
    lanes = wanted if ordered.ndim > 1 else reshape(wanted, (wanted.size,))
    return reshape(_searched(ordered, lanes, side), y.shape)


def _interp(x: Dense, xp: Dense, fp: Dense) -> Node:
    if len(xp.shape) != 1 or xp.shape != fp.shape or not xp.shape[0]:
        raise ShapeMismatchError(
            f"interp needs xp and fp to be 1-D, of one length and not empty; they are "
            f"{list(xp.shape)} and {list(fp.shape)}",
            "inputs.xp",
        )
    given, knots, heights = unify([x, xp, fp], floating=True)
    points, count = reshape(given, (given.size,)), knots.size
    if count == 1:
        return reshape(heights, ()).broadcast(x.shape)
    inner = _searched(slice_axis(knots, 0, 1, -1), points, "right")
    piece = checked_indices(inner, count - 1, 0)
    (left, right), (low, high) = (
        (gather(t, piece), gather(t, piece + 1)) for t in (knots, heights)
    )
    share = divide(points - left, right - left)
    # From the nearer end, so that a knot gives its own height exactly.
    between = where(share < 0.5, low + share * (high - low), high - (1 - share) * (high - low))
    is_beyond = (points > right) | (equal(left, right) & equal(points, right))
    return reshape(where(points < left, low, where(is_beyond, high, between)), x.shape)


_AXIS = Attr("axis", attrs.INTEGER, "the axis", -1)
_SORTING = _AXIS, Attr("descending", attrs.FLAG, "the largest first", False)
_LANES = (
    Sample({"x": (2, 4)}),
    Sample({"x": (3, 2)}, {"axis": 0, "descending": True}),
    Sample({"x": ()}),
    Sample({"x": (2, 0)}),
)

family.add(
    "sort", "x in rising order along an axis. It is stable.", _sort, samples=_LANES, attrs=_SORTING
)
family.add(
    "argsort",
    "The indices that sort x. Equal elements keep their order.",
    _argsort,
    samples=_LANES,
    attrs=_SORTING,
    differentiable=False,
)
family.add(
    "topk",
    "The k largest along an axis, falling, and their indices. Of equal ones the earlier come "
    "first.",
    _topk,
    samples=[
        Sample({"x": shape}, settings)
        for shape, settings in [((2, 4), {"k": 2}), ((3, 2), {"k": 1, "axis": 0}), ((3,), {"k": 0})]
    ],
    attrs=(Attr("k", attrs.whole(0), "how many"), _AXIS),
    results=("values", "indices"),
)
family.add(
    "searchsorted",
    "For each element of y, where it would be inserted in the sorted last axis of x.",
    _searchsorted,
    (X, Y),
    (
        Sample({"x": (5,), "y": (2, 3)}, rising="x"),
        Sample({"x": (2, 3), "y": (2, 4)}, {"side": "right"}, rising="x"),
        Sample({"x": (0,), "y": ()}, rising="x"),
    ),
    attrs=(Attr("side", attrs.choice("left", "right"), "before equal elements, or after", "left"),),
    differentiable=False,
)
family.add(
    "interp",
    "The line through the points (xp, fp) at x, level beyond its ends. xp must rise. At a knot the "
    "slope is that of the piece that starts there, or of the last.",
    _interp,
    (X, Operand("xp", domain=(-2.5, 2.5)), Operand("fp")),
    [
        Sample({"x": x, "xp": (knots,), "fp": (knots,)}, rising="xp")
        for x, knots in [((2, 3), 4), ((), 2), ((3,), 1), ((0,), 3)]
    ],
)
