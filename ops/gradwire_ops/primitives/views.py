"""Primitives that move elements without computing: reshape, transpose, broadcast, slice, pad."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gradwire_ops.errors import ShapeMismatchError
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.graph.primitive import Form, Linear, Rounding
from gradwire_ops.graph.shaping import REDUCES_LANES, Shaping, moved_from
from gradwire_ops.primitives.leaves import CONSTANT, QUANTITY, iota, refilled
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import BOOL, widest


def reshape(x: Node, shape: Sequence[int]) -> Node:
    if x.op is RESHAPE:
        x = x.inputs[0]
    return x if x.shape == tuple(shape) else _view(RESHAPE, x, shape=tuple(shape))


def transpose(x: Node, order: Sequence[int]) -> Node:
    if x.op is TRANSPOSE:
        x, order = x.inputs[0], [x.attrs.order[axis] for axis in order]
    if list(order) == sorted(order):
        return x
    return _view(TRANSPOSE, x, order=tuple(order))


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def matrix_transpose(x: Node) -> Node:
    return move_axis(x, x.ndim - 1, x.ndim - 2)


def with_rank(x: Node, rank: int) -> Node:
    return reshape(x, (1,) * (rank - x.ndim) + x.shape)


def broadcast(x: Node, shape: Shape) -> Node:
    x = with_rank(x, len(shape))
    if x.shape == shape:
        return x
    return _view(BROADCAST, x.inputs[0] if x.op is BROADCAST else x, shape=shape)


def broadcast_shapes(*shapes: Shape) -> Shape:
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    rank = max(map(len, shapes))
    result = []
    for extents in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        distinct = set(extents) - {1}
        if len(distinct) > 1:
            raise ShapeMismatchError(
                f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast: "
                "counted from the last axis, extents must be equal or 1"
            )
        result.append(distinct.pop() if distinct else 1)
    return tuple(result)


def select_ranges(x: Node, ranges: Sequence[range]) -> Node:
    """The elements at `ranges`, one range for each axis."""
    ranges = [
        span if len(span) > 1 else range(span.start, span.start + len(span)) for span in ranges
    ]
    if all(span == range(extent) for span, extent in zip(ranges, x.shape, strict=True)):
        return x
    return _view(SLICE, x, ranges=tuple(ranges))


def slice_axis(x: Node, axis: int, start: int | None, stop: int | None, step: int = 1) -> Node:
    ranges = [range(extent) for extent in x.shape]
    ranges[axis] = ranges[axis][start:stop:step]
    return select_ranges(x, ranges)


def flip(x: Node, axes: Iterable[int]) -> Node:
    flipped = set(axes)
    steps = [-1 if axis in flipped else 1 for axis in range(x.ndim)]
    return select_ranges(x, [range(n)[::step] for n, step in zip(x.shape, steps, strict=True)])


def pad(x: Node, before: Sequence[int], shape: Shape) -> Node:
    """Zeros of `shape`, with `x` written at the offsets `before`."""
    return x if shape == x.shape else PAD(x, before=tuple(before), shape=shape)


def pad_axis(x: Node, axis: int, before: int, after: int) -> Node:
    offsets = [before if other == axis else 0 for other in range(x.ndim)]
    return pad(x, offsets, resized(x.shape, axis, before + x.shape[axis] + after))


def resized(shape: Shape, axis: int, *extents: int) -> Shape:
    """`shape` with one axis replaced by any number of others."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def positions(graph: Graph, shape: Shape, axis: int) -> Node:
    """Each element's index along `axis`."""
    column = reshape(iota(graph, shape[axis]), resized((1,) * len(shape), axis, shape[axis]))
    return broadcast(column, shape)


def sum_over(x: Node, axes: Iterable[int]) -> Node:
    """Keeps the summed axes as 1s. The sum of bools is `any`, which is how masks are summed."""
    summed = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    return SUM(x, axes=summed) if summed else x


def _view(op: Linear, x: Node, **attrs: Any) -> Node:
    if x.op in (CONSTANT, QUANTITY):
        assert op.shaping.shape is not None
        return refilled(x, op.shaping.shape(op.named(**attrs), x))
    return op(x, **attrs)


def _view_primitive(
    name: str,
    attributes: tuple[str, ...],
    batch: Callable[[Node, Node], Node],
    shape: Callable[[Any, Node], Shape] = lambda attrs, x: attrs.shape,
    **rules: Any,
) -> Linear:
    shaping = Shaping(shape, batch, moved_from)
    return Linear(
        name, shaping, attributes=attributes, form=Form.VIEW, rounding=Rounding.MOVES, **rules
    )


def _unbroadcast(node: Node, g: Node) -> Node:
    return sum_over(g, (axis for axis, n in enumerate(node.inputs[0].shape) if n == 1))


def _untranspose(node: Node, g: Node) -> Node:
    return transpose(g, [node.attrs.order.index(axis) for axis in range(g.ndim)])


def place_at_ranges(g: Node, ranges: Sequence[range], shape: Shape) -> Node:
    """Zeros of `shape`, from which `select_ranges` would give `g`."""
    g = flip(g, (axis for axis, span in enumerate(ranges) if span.step < 0))
    spans = [span[::-1] if span.step < 0 else span for span in ranges]
    for axis, span in enumerate(spans):
        if span.step > 1:
            column = reshape(g, resized(g.shape, axis, len(span), 1))
            spaced = pad_axis(column, axis + 1, 0, span.step - 1)
            g = reshape(spaced, resized(g.shape, axis, len(span) * span.step))
            g = slice_axis(g, axis, 0, span[-1] - span[0] + 1)
    return pad(g, [span[0] if span else 0 for span in spans], shape)


def _interior(node: Node) -> list[range]:
    return [
        range(at, at + n) for at, n in zip(node.attrs.before, node.inputs[0].shape, strict=True)
    ]


def _slices(ranges: Iterable[range]) -> tuple[slice, ...]:
    return tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in ranges)


def _evaluate_pad(xp: Any, node: Node, x: Any) -> Any:
    padded = xp.zeros(node.shape, node.dtype)
    padded[_slices(_interior(node))] = x
    return padded


def _evaluate_sum(xp: Any, node: Node, x: Any) -> Any:
    if node.dtype == BOOL:
        return x.any(node.attrs.axes, keepdims=True)
    # NumPy adds pairwise only along the last axis; a wide accumulator is accurate along any.
    total = x.sum(node.attrs.axes, dtype=widest(node.dtype), keepdims=True)
    return total.astype(node.dtype, copy=False)


RESHAPE = _view_primitive(
    "reshape",
    ("shape",),
    batch=lambda node, x: reshape(x, (x.shape[0], *node.shape)),
    evaluate=lambda xp, node, x: x.reshape(node.shape),
    transposes=(lambda node, g: reshape(g, node.inputs[0].shape),),
)
TRANSPOSE = _view_primitive(
    "transpose",
    ("order",),
    shape=lambda attrs, x: tuple(x.shape[axis] for axis in attrs.order),
    batch=lambda node, x: transpose(x, [0, *(axis + 1 for axis in node.attrs.order)]),
    evaluate=lambda xp, node, x: x.transpose(node.attrs.order),
    transposes=(_untranspose,),
)
BROADCAST = _view_primitive(
    "broadcast",
    ("shape",),
    batch=lambda node, x: broadcast(x, (x.shape[0], *node.shape)),
    evaluate=lambda xp, node, x: xp.broadcast_to(x, node.shape),
    transposes=(_unbroadcast,),
)
SLICE = _view_primitive(
    "slice",
    ("ranges",),
    shape=lambda attrs, x: tuple(map(len, attrs.ranges)),
    batch=lambda node, x: select_ranges(x, [range(x.shape[0]), *node.attrs.ranges]),
    evaluate=lambda xp, node, x: x[_slices(node.attrs.ranges)],
    transposes=(lambda node, g: place_at_ranges(g, node.attrs.ranges, node.inputs[0].shape),),
    drops=True,
)
PAD = _view_primitive(
    "pad",
    ("before", "shape"),
    batch=lambda node, x: pad(x, [0, *node.attrs.before], (x.shape[0], *node.shape)),
    evaluate=_evaluate_pad,
    transposes=(lambda node, g: select_ranges(g, _interior(node)),),
    fills=True,
)
# It lives here because it and `BROADCAST` are each other's transposes.
SUM = Linear(
    "sum",
    REDUCES_LANES,
    attributes=("axes",),
    rounding=Rounding.SUM,
    form=Form.REDUCTION,
    evaluate=_evaluate_sum,
    scratch=lambda node: 2 * node.nbytes,
    transposes=(lambda node, g: broadcast(g, node.inputs[0].shape),),
)
