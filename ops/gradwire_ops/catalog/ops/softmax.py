"""softmax, log_softmax, logsumexp, and the cross-entropy that rests on them.

Where one element dominates, its share rounds to 1 and the textbook derivatives cancel to 0, as
sigmoid's does in its tail. So the largest element is kept apart from the sum of the rest.
"""

import math
from collections.abc import Callable
from functools import partial

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Sample
from gradwire_ops.catalog.declaring.families import EVERY_LAYOUT, Family
from gradwire_ops.catalog.declaring.operands import Value, as_node, reduction_axes
from gradwire_ops.catalog.numerics.sparse_softmax import sparse_softmax
from gradwire_ops.catalog.ops.exponentials import exp, expm1, log1p
from gradwire_ops.catalog.ops.indexing import pick
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import General
from gradwire_ops.graph.shaping import REDUCES_LANES, WITHIN_LANES
from gradwire_ops.primitives.arithmetic import equal, where
from gradwire_ops.primitives.reductions import count_over, peak_over
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.primitives.sparse_algebra import on_entries
from gradwire_ops.primitives.views import broadcast, sum_over

family = Family("Activations")


class _Lanes:
    """`x` split, along `axes`, into its largest elements and the rest."""

    def __init__(self, x: Node, axes: tuple[int, ...]) -> None:
        self.x, self.axes = x, axes
        self.peak = peak_over(x, axes)
        self.is_top = equal(x, self.peak)
        self.tops = count_over(self.is_top, axes, like=x)
        self.rest = self.sum_of_rest(exp(x - self.peak))
        # A lone +inf takes the whole share. Between equal infinities there is no limit: NaN.
        alone = equal(self.peak, math.inf) & equal(self.tops, 1)
        top = where(alone, 0, self.peak - self.peak)
        self.gaps = where(self.is_top, top, x - self.peak)
        self.weights = where(self.is_top, top + 1, exp(x - self.peak))

    def sum(self, values: Node) -> Node:
        return sum_over(values, self.axes)

    def sum_of_rest(self, values: Node) -> Node:
        return self.sum(where(self.is_top, 0, values))

    def sum_of_tops(self, values: Node) -> Node:
        return self.sum(where(self.is_top, values, 0))

    def log_total(self) -> Node:
        return log1p(self.rest + (self.tops - 1))

    def centred(self, values: Node) -> Node:
        """`values` less their mean under softmax, measured from the top element's."""
        shifted = values - self.sum_of_tops(values) / self.tops
        return shifted - self.sum(_SOFTMAX(self.x, axes=self.axes) * shifted)

    def log_softmax_transposed(self, g: Node) -> Node:
        total = self.rest + self.sum_of_tops(self.weights)
        g_rest = self.sum_of_rest(g)
        at_top = g * (self.rest / total) - self.weights * (g_rest / total)
        elsewhere = g - self.weights * ((g_rest + self.sum_of_tops(g)) / total)
        return where(self.is_top & equal(self.tops, 1), at_top, elsewhere)


def _across(flow: Flow, out: Node, function: Callable[[_Lanes, Node], Node]) -> Flow:
    """Through a linear function that mixes each lane: a lane is taken if any of it is."""
    mask = None if flow.mask is None else broadcast(sum_over(flow.mask, out.attrs.axes), out.shape)
    return Flow(function(_Lanes(out.inputs[0], out.attrs.axes), flow.settled()), mask)


def _through_softmax(flow: Flow, out: Node, x: Node) -> Flow:
    return _across(flow, out, _Lanes.centred) * out


def _pulled(lanes: _Lanes, g: Node) -> Node:
    """g - softmax(x) * sum(g): a gradient taken back through log_softmax."""
    return _PULLED(lanes.x, g, axes=lanes.axes)


def _pulled_value(node: Node) -> Node:
    x, g = node.inputs
    return _Lanes(x, node.attrs.axes).log_softmax_transposed(g)


def _pulled_along_x(flow: Flow, out: Node, x: Node, g: Node) -> Flow:
    return _through_softmax(flow, _SOFTMAX(x, axes=out.attrs.axes), x) * -sum_over(
        g, out.attrs.axes
    )


def _weighted(flow: Flow, out: Node, x: Node) -> Flow:
    nothing = equal(peak_over(x, out.attrs.axes), -math.inf)
    return flow.only(~nothing) * _SOFTMAX(x, axes=out.attrs.axes)


def softmax(x: Node, axes: tuple[int, ...]) -> Node:
    return _SOFTMAX(x, axes=axes)


def cross_entropy(x: Node, hits: Node) -> Node:
    """Along the last axis, which it keeps as 1. `hits` marks one element of each lane."""
    return _CROSS_ENTROPY(x, hits, axes=(x.ndim - 1,))


def _apart_from_hit(node: Node) -> tuple[Node, Node, Node]:
    """Each element's weight, the sum of those not hit, and how far the hit lies below the top."""
    (x, hits), axes = node.inputs, node.attrs.axes
    peak = peak_over(x, axes)
    weights = exp(x - peak)
    return weights, sum_over(where(hits, 0, weights), axes), peak - pick(x, hits, axes)


def _cross_entropy_value(node: Node) -> Node:
    _, others, gap = _apart_from_hit(node)
    return gap + log1p(others + expm1(-gap))


def _excess_value(node: Node) -> Node:
    weights, others, gap = _apart_from_hit(node)
    return where(node.inputs[1], -others, weights) * (1 / (others + exp(-gap)))


def _excess(out: Node) -> Node:
    return _EXCESS(*out.inputs, axes=out.attrs.axes)


def _along_excess(flow: Flow, out: Node, x: Node, hits: Node) -> Flow:
    return _through_softmax(flow, softmax(x, out.attrs.axes), x)


def _from_lanes(value: Callable[[_Lanes], Node]) -> Callable[[Node], Node]:
    return lambda node: value(_Lanes(node.inputs[0], node.attrs.axes))


_SOFTMAX = General(
    "softmax",
    WITHIN_LANES,
    attributes=("axes",),
    expand=_from_lanes(lambda lanes: lanes.weights / (lanes.rest + lanes.tops)),
    jvp=(_through_softmax,),
    vjp=(_through_softmax,),
)
_LOG_SOFTMAX = General(
    "log_softmax",
    WITHIN_LANES,
    attributes=("axes",),
    expand=_from_lanes(lambda lanes: lanes.gaps - lanes.log_total()),
    jvp=(lambda t, out, x: _across(t, out, _Lanes.centred),),
    vjp=(lambda g, out, x: _across(g, out, _pulled),),
)
_PULLED = General(
    "log_softmax_pulled",
    WITHIN_LANES,
    attributes=("axes",),
    expand=_pulled_value,
    jvp=(_pulled_along_x, lambda t, out, x, g: _across(t, out, _pulled)),
    vjp=(_pulled_along_x, lambda t, out, x, g: _across(t, out, _Lanes.centred)),
)
_LOGSUMEXP = General(
    "logsumexp",
    REDUCES_LANES,
    attributes=("axes",),
    expand=_from_lanes(lambda lanes: lanes.peak + lanes.log_total()),
    jvp=(lambda t, out, x: _weighted(t, out, x).moved(lambda v: sum_over(v, out.attrs.axes)),),
    vjp=(lambda g, out, x: _weighted(g.moved(lambda v: broadcast(v, x.shape)), out, x),),
)
_CROSS_ENTROPY = General(
    "cross_entropy",
    REDUCES_LANES,
    attributes=("axes",),
    expand=_cross_entropy_value,
    jvp=(lambda t, out, *_: (t * _excess(out)).moved(lambda v: sum_over(v, out.attrs.axes)), None),
    vjp=(lambda g, out, x, _: g.moved(lambda v: broadcast(v, x.shape)) * _excess(out), None),
)
# softmax less the hits: the gradient of a cross-entropy.
_EXCESS = General(
    "softmax_excess",
    WITHIN_LANES,
    attributes=("axes",),
    expand=_excess_value,
    jvp=(_along_excess, None),
    vjp=(_along_excess, None),
)


def _normalising(name: str, summary: str, op: General) -> None:
    def build(x: Value, axis: int) -> Value:
        axes = reduction_axes([axis], len(x.shape))
        if not isinstance(x, SparseNode):
            return op(as_node(x, floating=True), axes=axes)
        stored = on_entries(x, partial(as_node, floating=True))
        among_values = axes[0] - x.pattern.sparse_dim + 1
        if among_values > 0:
            return stored.with_values(op(stored.values, axes=(among_values,)))
        return stored.with_values(sparse_softmax(stored, axes[0], op is _LOG_SOFTMAX))

    family.add(
        name,
        f"{summary} Of a sparse x, only the stored entries count.",
        build,
        samples=(
            Sample({"x": (2, 3)}),
            Sample({"x": (3, 2)}, {"axis": 0}),
            Sample({"x": ()}),
            Sample({"x": (2, 0)}),
        ),
        attrs=(Attr("axis", attrs.INTEGER, "the axis along which the shares add up to 1", -1),),
        layouts=EVERY_LAYOUT,
    )


_normalising("softmax", "exp(x) / sum(exp(x)) along an axis.", _SOFTMAX)
_normalising("log_softmax", "x - logsumexp(x) along an axis.", _LOG_SOFTMAX)
family.reduction(
    "logsumexp",
    "log(sum(exp(x))), without overflow. Of only -inf it is -inf, with gradient 0.",
    lambda x, axes: _LOGSUMEXP(x, axes=axes),
    samples=(Sample({"x": (2, 0)}, {"axis": 1}),),
)
