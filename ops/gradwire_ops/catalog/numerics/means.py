"""Means, of dense and sparse tensors, that stay in range where their sums do not."""

from collections.abc import Callable
from math import prod

from gradwire_ops.catalog.numerics.floats import is_finite
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import General
from gradwire_ops.graph.shaping import REDUCES_LANES
from gradwire_ops.primitives.arithmetic import stop_gradient, where
from gradwire_ops.primitives.casts import cast, imag, make_complex, real
from gradwire_ops.primitives.leaves import quantity
from gradwire_ops.primitives.sparse import SparseNode, sparse_sum
from gradwire_ops.primitives.views import broadcast, sum_over
from gradwire_ops.tensor import dtypes
from gradwire_ops.tensor.dtypes import COMPLEXES, FLOAT64
from gradwire_ops.tensor.structure import Axes

# More than any tensor has elements.
_HEADROOM = 2.0**64


def mean(x: Node, axes: Axes) -> Node:
    """Keeps the axes, as 1s."""
    if _count(x, axes) <= 1:
        return plain_mean(x, axes)
    return _MEAN(x, axes=axes)


def plain_mean(x: Node, axes: Axes) -> Node:
    """For values whose sum is known to be in range."""
    return _per_element(sum_over(x, axes), _count(x, axes))


def sparse_mean(x: SparseNode, axes: Axes, keepdims: bool) -> Node | SparseNode:
    def total(values: Node) -> Node:
        summed = sparse_sum(x.with_carrier(values), axes, keepdims)
        return summed if isinstance(summed, Node) else summed.carrier

    values = cast(x.carrier, dtypes.inexact(x.dtype))
    share = _in_range(values, total, _count(x, axes))
    like = sparse_sum(x.with_carrier(values), axes, keepdims)
    return share if isinstance(like, Node) else like.with_carrier(share)


def _count(x: Node | SparseNode, axes: Axes) -> float:
    return float(prod(x.shape[axis] for axis in axes))


def _per_element(total: Node, count: float) -> Node:
    """The mean of nothing is NaN whatever x is, so its derivatives are zeros."""
    share = total / quantity(total, count)
    return share if count else stop_gradient(share)


def _in_range(x: Node, total: Callable[[Node], Node], count: float) -> Node:
    if x.dtype in COMPLEXES:
        return make_complex(*(_in_range(part(x), total, count) for part in (real, imag)))
    share = _per_element(total(cast(x, FLOAT64)), count)
    if x.dtype != FLOAT64:
        return cast(share, x.dtype)
    # Scaling would cost tiny values their digits, so it serves only where the sum overflowed.
    scaled = _per_element(total(x * (1 / _HEADROOM)), count) * _HEADROOM
    return where(is_finite(share), share, scaled)


def _value(node: Node) -> Node:
    (x,), axes = node.inputs, node.attrs.axes
    return _in_range(x, lambda values: sum_over(values, axes), _count(x, axes))


def _push(t: Flow, out: Node, x: Node) -> Flow:
    mask = None if t.mask is None else sum_over(t.mask, out.attrs.axes)
    return Flow(mean(t.settled(), out.attrs.axes), mask, zeroed=True)


def _pull(g: Flow, out: Node, x: Node) -> Flow:
    return (g / quantity(out, _count(x, out.attrs.axes))).moved(lambda v: broadcast(v, x.shape))


_MEAN = General(
    "mean", REDUCES_LANES, attributes=("axes",), expand=_value, jvp=(_push,), vjp=(_pull,)
)
