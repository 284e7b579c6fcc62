"""Bounds, element by element, on what rounding can do to a correct kernel's results.

This is a running error analysis, to first order, written as more graph. Each step adds an error
in proportion to the magnitudes that it handles, and passes on those of its inputs times its slope.
So a sum that cancels is allowed the error of its terms, while a tail is held to its own size.
An exact value's bound is `None`.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce

from gradwire_ops.catalog.registry import OPS
from gradwire_ops.graph.arithmetic import ADD, DIVIDE, MULTIPLY, SUBTRACT, WHERE, add, where
from gradwire_ops.graph.casts import CONVERT, cast
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.indexing import SCATTER_SUM, SEGMENT_SUM
from gradwire_ops.graph.joining import CONCAT
from gradwire_ops.graph.leaves import full_like, iota
from gradwire_ops.graph.matmul import MATMUL
from gradwire_ops.graph.node import Node, ancestors
from gradwire_ops.graph.primitive import Elementwise, Form, Linear
from gradwire_ops.graph.reductions import CUMSUM, max_over
from gradwire_ops.graph.views import SUM, broadcast, reshape
from gradwire_ops.tensor.dtypes import COMPLEXES, FLOAT64, INEXACT, INT64, widest
from gradwire_ops.vectors.precision import Precision, precision_of
from gradwire_ops.vectors.widening import WideGraph

Bounds = Sequence[Node | None]

_SUMS = (SUM, CUMSUM, SCATTER_SUM, SEGMENT_SUM, MATMUL)
# These round nothing, and move their result no further than their inputs moved.
_EXACT = frozenset(
    {"abs", "bounded", "complex", "conj", "extremum", "identity", "imag", "negative", "real"}
    | {"stop_gradient"}
)
# However long a sum of positive terms is, 0 is not a correct answer to it.
_MOST_LOST = 0.5
_FORMULA_STEPS = 4
_FURTHEST_ROOT = 4.0
_LAPACK_GROWTH = 8
_IRRATIONALS = (0.6180339887498949, 0.41421356237309515)


def error_bounds(roots: Sequence[Node], graph: WideGraph) -> list[Node | None]:
    """A float64 node for each root that is not exact."""
    precisions = dict(graph.precisions)
    bounds: dict[Node, Node | None] = {}
    for node in ancestors(roots):
        if node.dtype in INEXACT and node.inputs and node.size:
            incoming = [bounds.get(source) for source in node.inputs]
            bounds[node] = _bound(node, incoming, precisions[node])
    return [bounds.get(root) for root in roots]


def _bound(node: Node, incoming: Bounds, precision: Precision) -> Node | None:
    if isinstance(node.op, Elementwise):
        return _elementwise(node, incoming, precision)
    if node.op in _SUMS:
        return _finite(_sum(node, incoming, precision))
    if node.op.form is Form.HOST:
        return _finite(_factorisation(node, incoming, precision))
    if all(bound is None for bound in incoming):
        return None
    if node.op is CONCAT:
        pairs = zip(node.inputs, incoming, strict=True)
        return _again(node, [full_like(x, 0, FLOAT64) if e is None else e for x, e in pairs])
    assert incoming[0] is not None
    if isinstance(node.op, Linear):
        return _again(node, [incoming[0], *node.inputs[1:]])
    return max_over(incoming[0], node.attrs)


def _elementwise(node: Node, incoming: Bounds, precision: Precision) -> Node | None:
    assert isinstance(node.op, Elementwise)
    if node.op is CONVERT:
        if incoming[0] is None or node.dtype == widest(node.dtype):
            return incoming[0]
        # The slightest error before it can change which way a value is rounded.
        return _finite(incoming[0] + _size(node.inputs[0]) * precision_of(node.dtype).eps)
    if node.op.name in _EXACT:
        return _total(incoming)
    if not node.op.rules:
        return None
    if node.op in (ADD, SUBTRACT):
        x, y = node.inputs
        return _finite(_total([*incoming, (_size(x) + _size(y)) * precision.eps]))
    if node.op not in (WHERE, MULTIPLY, DIVIDE):
        return _function(node, incoming, precision)
    passed = _total(_through(node, bound, at) for at, bound in enumerate(incoming))
    return passed if node.op is WHERE else _finite(_total([passed, _size(node) * precision.eps]))


def _function(node: Node, incoming: Bounds, precision: Precision) -> Node | None:
    parts = [_size(node) * precision.function]
    for at, (source, bound) in enumerate(zip(node.inputs, incoming, strict=True)):
        # A function's argument is not rounded to a half type: exp(-40) would have no digit left.
        shifts = [None if bound is None else bound * (precision.sum_eps / precision.eps)]
        if node.op.expand is not None and source.dtype in INEXACT:
            # Unlike the C library, a formula loses its relative accuracy where it crosses 0.
            near = where(_size(source) < _FURTHEST_ROOT, _size(source), 0)
            shifts.append(near * (_FORMULA_STEPS * precision.sum_eps))
        if (moved := _finite(_through(node, _total(shifts), at))) is not None:
            parts.append(moved)
    return _finite(_total(parts))


def _sum(node: Node, incoming: Bounds, precision: Precision) -> Node:
    """The worst case over every order of addition."""
    sizes = [_size(x) if x.dtype in INEXACT else x for x in node.inputs]
    magnitude = _again(node, sizes)
    passed = _total(
        _again(node, [*sizes[:at], bound, *sizes[at + 1 :]])
        for at, bound in enumerate(incoming)
        if bound is not None
    )
    if node.op is MATMUL:
        count = full_like(magnitude, node.inputs[0].shape[-1])
    elif node.op is SUM:
        count = full_like(magnitude, node.inputs[0].size // node.size)
    else:
        count = _again(node, [full_like(sizes[0], 1), *sizes[1:]])
    # No partial sum exceeds that of all the positive terms, or of all the negative ones.
    largest = magnitude if node.dtype in COMPLEXES else (magnitude + _size(node)) * 0.5
    lost = count * (precision.sum_eps / 2)
    own = where(lost < _MOST_LOST, lost, _MOST_LOST) * largest + magnitude * precision.eps
    return own if passed is None else own + passed


def _factorisation(node: Node, incoming: Bounds, precision: Precision) -> Node:
    """LAPACK answers a nearby problem exactly, so see how far such problems' answers lie."""
    relative = _LAPACK_GROWTH * node.shape[-2] * precision.sum_eps
    moved = _size(node) * (relative + precision.eps)
    for at, (source, bound) in enumerate(zip(node.inputs, incoming, strict=True)):
        shift = _size(source) * relative if bound is None else _size(source) * relative + bound
        for step in _IRRATIONALS:
            change = _through(node, shift * _scattered_signs(source, step), at)
            moved = moved if change is None else moved + change
    return broadcast(max_over(moved, [node.ndim - 2]), node.shape)


def _scattered_signs(like: Node, step: float) -> Node:
    """1 and -1 in no pattern that a matrix is likely to cancel."""
    position = cast(iota(like.graph, like.size), FLOAT64)
    turns = position * (position * step + step)
    fraction = turns - cast(cast(turns, INT64), FLOAT64)
    return reshape(where(fraction < 0.5, 1, full_like(fraction, -1)), like.shape)


def _through(node: Node, change: Node | None, position: int) -> Node | None:
    """How far the node moves when one input moves by `change`."""
    if change is None:
        return None
    flow = node.op.push_one(node, Flow(cast(change, node.inputs[position].dtype)), position)
    return None if flow is None else _size(flow.settled())


def _again(node: Node, inputs: Sequence[Node]) -> Node:
    return node.graph.node(node.op, tuple(inputs), node.attrs, FLOAT64, node.shape)


def _size(x: Node) -> Node:
    size: Node = OPS["abs"].build(x)
    return size


def _total(bounds: Iterable[Node | None]) -> Node | None:
    present = [bound for bound in bounds if bound is not None]
    return reduce(add, present) if present else None


def _finite(bound: Node | None) -> Node | None:
    """Where a value or a slope is not finite nothing is allowed for, rather than everything."""
    return None if bound is None else where(bound < math.inf, bound, 0)
