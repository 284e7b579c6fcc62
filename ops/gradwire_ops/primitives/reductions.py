"""The largest and smallest element, and running sums."""

from collections.abc import Iterable
from typing import Any

from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Form, General, Linear, Rounding
from gradwire_ops.graph.shaping import ALONG_LANES, REDUCES_LANES
from gradwire_ops.primitives.arithmetic import equal, stop_gradient
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.views import SUM, broadcast, flip, sum_over
from gradwire_ops.tensor.dtypes import BOOL, extremes, widest


def max_over(x: Node, axes: Iterable[int]) -> Node:
    """Keeps the axes as 1s. NaN wins, and the largest of nothing is the dtype's lowest value."""
    return _extremum(MAX, x, axes)


def min_over(x: Node, axes: Iterable[int]) -> Node:
    return _extremum(MIN, x, axes)


def peak_over(x: Node, axes: Iterable[int]) -> Node:
    """`max_over`, as a constant: for an op's own scaling, where a tie is of no account."""
    return max_over(stop_gradient(x), axes)


def count_over(mask: Node, axes: Iterable[int], like: Node) -> Node:
    return sum_over(cast(mask, like.dtype), axes)


def neutral_element(node: Node) -> float:
    """What a reduction starts from."""
    if node.op is SUM:
        return 0
    lowest, highest = extremes(node.dtype)
    return lowest if node.op is MAX else highest


def cumsum(x: Node, axis: int) -> Node:
    return x if x.shape[axis] <= 1 else CUMSUM(x, axes=(axis,))


def _extremum(op: General, x: Node, axes: Iterable[int]) -> Node:
    reduced = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    if not reduced:
        return x
    return op(x, axes=reduced)


def _push_extremum(t: Flow, out: Node, x: Node) -> Flow:
    ties = equal(x, out)
    total = t.only(ties).moved(lambda value: sum_over(value, out.attrs.axes))
    return total / count_over(ties, out.attrs.axes, like=x)


def _pull_extremum(g: Flow, out: Node, x: Node) -> Flow:
    ties = equal(x, out)
    share = g / count_over(ties, out.attrs.axes, like=x)
    return share.moved(lambda value: broadcast(value, x.shape)).only(ties)


def _extremum_primitive(name: str) -> General:
    return General(
        name,
        REDUCES_LANES,
        attributes=("axes",),
        rounding=Rounding.EXTREMUM,
        form=Form.REDUCTION,
        evaluate=lambda xp, node, x: getattr(x, name)(node.attrs.axes, keepdims=True),
        jvp=(_push_extremum,),
        vjp=(_pull_extremum,),
    )


def _cumsum_from_the_end(node: Node, g: Node) -> Node:
    return flip(node.remade([flip(g, node.attrs.axes)], g.dtype), node.attrs.axes)


def _evaluate_cumsum(xp: Any, node: Node, x: Any) -> Any:
    accumulator = "int64" if node.dtype == BOOL else widest(node.dtype)
    return xp.cumsum(x, *node.attrs.axes, dtype=accumulator).astype(node.dtype, copy=False)


MAX = _extremum_primitive("max")
MIN = _extremum_primitive("min")
CUMSUM = Linear(
    "cumsum",
    ALONG_LANES,
    attributes=("axes",),
    rounding=Rounding.RUNNING_SUM,
    evaluate=_evaluate_cumsum,
    scratch=lambda node: 2 * node.size * max(8, widest(node.dtype).itemsize),
    transposes=(_cumsum_from_the_end,),
)
