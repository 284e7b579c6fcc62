"""Vector norms.

Where one element dominates, the textbook second derivative cancels, as hypot's would. So the
gradient is a private op, whose rule keeps that element apart from the sum of the rest.
"""

import math

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Sample
from gradwire_ops.catalog.declaring.families import Family
from gradwire_ops.catalog.numerics.floats import bounded, is_finite, is_infinite, smallest_normal
from gradwire_ops.catalog.ops.powers import power
from gradwire_ops.catalog.ops.reductions import Axes
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import General, Root
from gradwire_ops.graph.shaping import REDUCES_LANES, WITHIN_LANES
from gradwire_ops.primitives.arithmetic import (
    copysign,
    equal,
    not_equal,
    sign,
    sqrt,
    stop_gradient,
    where,
)
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.leaves import full_like
from gradwire_ops.primitives.reductions import count_over, max_over, min_over
from gradwire_ops.primitives.views import broadcast, sum_over
from gradwire_ops.tensor.dtypes import FLOAT64

family = Family("Reductions and scans")


def vector_norm(x: Node, axes: Axes, ord: float) -> Node:
    if ord == 0:
        return count_over(not_equal(x, 0), axes, like=x)
    if ord == 1 or (ord == math.inf and not x.size) or all(x.shape[axis] == 1 for axis in axes):
        return sum_over(abs(x), axes)
    if math.isinf(ord):
        return _leading(x, axes, ord)
    return _NORM(x, axes=axes, order=ord)


def _is_even(order: float) -> bool:
    """Only then is abs(x) ** order smooth at 0, and so the norm where one entry is 0."""
    return order > 0 and order % 2 == 0


def _as_root(norm: Node) -> Root | None:
    axes, order = norm.attrs.axes, norm.attrs.order
    return Root(int(order), norm.inputs, axes) if _is_even(order) else None


def _leading(x: Node, axes: Axes, order: float) -> Node:
    return (max_over if order > 0 else min_over)(abs(x), axes)


def _scaled(x: Node, axes: Axes, order: float) -> tuple[Node, Node, Node]:
    """x in a unit in which its powers stay in range, the norm of that, and the unit."""
    if order == 2 and x.dtype != FLOAT64:
        wide = cast(x, FLOAT64)
        norm = sqrt(sum_over(power(wide, 2), axes))
        return wide, norm, full_like(norm, 1)
    x = cast(x, FLOAT64)
    leading = _leading(x, axes, order)
    if order == 2:
        # A power of two, which adds no rounding.
        middling = where(leading < 2.0**-400, 2.0**-600, full_like(leading, 1))
        unit = where(leading > 2.0**400, 2.0**600, middling)
        scaled = x * (1 / unit)
        return scaled, sqrt(sum_over(power(scaled, 2), axes)), unit
    unit = where((leading > 0) & is_finite(leading), leading, 1)
    return x / unit, power(sum_over(power(abs(x / unit), order), axes), 1 / order), unit


def _norm_value(node: Node) -> Node:
    _, norm, unit = _scaled(node.inputs[0], node.attrs.axes, node.attrs.order)
    return cast(norm * unit, node.dtype)


def _slopes_value(node: Node) -> Node:
    """From the scaled norm, since the norm itself may be denormal or overflow."""
    (x,), axes, order = node.inputs, node.attrs.axes, node.attrs.order
    scaled, norm, _ = _scaled(x, axes, order)
    # A lone infinity makes up the whole norm. Between several there is no limit: NaN.
    alone = equal(count_over(is_infinite(x), axes, like=x), 1) & equal(norm, math.inf)
    shares = where(is_infinite(x) & alone, copysign(1, scaled), scaled / norm)
    if order == 2:
        return cast(shares, node.dtype)
    slopes = sign(scaled) * power(abs(shares), order - 1)
    return cast(where(equal(scaled, 0), 0, slopes), node.dtype)


def _along_elements(flow: Flow, norm: Node, x: Node) -> Flow:
    flow = flow.only(not_equal(norm, 0))
    if not _is_even(norm.attrs.order):
        flow = flow.only(not_equal(x, 0))
    return flow * _SLOPES(x, axes=norm.attrs.axes, order=norm.attrs.order)


def _push_norm(t: Flow, norm: Node, x: Node) -> Flow:
    return _along_elements(t, norm, x).moved(lambda v: sum_over(v, norm.attrs.axes))


def _through_slopes(flow: Flow, slopes: Node, x: Node) -> Flow:
    """Times the norm's Hessian, which is symmetric. A lane is taken if any of it is."""
    axes, order = slopes.attrs.axes, slopes.attrs.order
    t, norm = flow.settled(), vector_norm(x, axes, order)
    leads = equal(abs(x), _leading(stop_gradient(x), axes, order))
    is_top = leads & equal(count_over(leads, axes, like=x), 1)

    def sum_of_rest(values: Node) -> Node:
        return sum_over(where(is_top, 0, values), axes)

    shares = slopes if order == 2 else bounded(x / norm)
    if _is_even(order):
        stiffness = power(shares, order - 2)
    else:
        stiffness = where(equal(x, 0), 0, power(abs(shares), order - 2))
    # Dividing first saves a product of small slopes from underflow; by a denormal it may overflow.
    early = where(norm < smallest_normal(x), 1, norm)
    rates = slopes / early
    at_top = t * stiffness * sum_of_rest(rates * shares) - slopes * sum_of_rest(rates * t)
    elsewhere = t * stiffness / early - rates * sum_over(slopes * t, axes)
    value = where(is_top, at_top, elsewhere) / where(norm < smallest_normal(x), norm, 1)
    taken = Flow(value * (order - 1)).only(not_equal(norm, 0))
    if order > 1:  # The curvature falls to 0 as the norm grows.
        taken = taken.only(~is_infinite(norm))
    return taken if flow.mask is None else taken.only(sum_over(flow.mask, axes))


_NORM = General(
    "norm",
    REDUCES_LANES,
    attributes=("axes", "order"),
    expand=_norm_value,
    root=_as_root,
    jvp=(_push_norm,),
    vjp=(lambda g, out, x: _along_elements(g.moved(lambda v: broadcast(v, x.shape)), out, x),),
)
_SLOPES = General(
    "norm_slopes",
    WITHIN_LANES,
    attributes=("axes", "order"),
    expand=_slopes_value,
    jvp=(_through_slopes,),
    vjp=(_through_slopes,),
)

family.reduction(
    "vector_norm",
    "sum(abs(x) ** ord) ** (1 / ord), without overflow. Where it is 0, so is its derivative.",
    vector_norm,
    attrs=(Attr("ord", attrs.NUMBER, "the order; 0 counts nonzeros, and it may be infinite", 2.0),),
    samples=[Sample({"x": (2, 3)}, {"axis": 1, "ord": p}) for p in (1, 3, 1.5, -2, "Infinity")],
)
