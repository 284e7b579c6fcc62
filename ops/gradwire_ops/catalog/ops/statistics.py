"""Spreads, and tensors in units of their own spread."""

import math

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Sample
from gradwire_ops.catalog.declaring.families import Family
from gradwire_ops.catalog.numerics.floats import bounded, by_precision, largest, smallest_normal
from gradwire_ops.catalog.numerics.means import plain_mean
from gradwire_ops.catalog.ops.norms import vector_norm
from gradwire_ops.catalog.ops.powers import power, rsqrt
from gradwire_ops.catalog.ops.reductions import Axes
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import General
from gradwire_ops.graph.shaping import REDUCES_LANES, WITHIN_LANES
from gradwire_ops.primitives.arithmetic import stop_gradient, where
from gradwire_ops.primitives.leaves import full_like, quantity
from gradwire_ops.primitives.reductions import min_over, peak_over
from gradwire_ops.primitives.views import broadcast, sum_over

family = Family("Reductions and scans")


def _rough_mean(x: Node, axes: Axes) -> Node:
    """Within rounding of the mean, and with no derivative. Its sum cannot overflow."""
    count = math.prod(x.shape[axis] for axis in axes)
    return stop_gradient(bounded(sum_over(x * quantity(x, 0.5 / max(count, 1)), axes) * 2))


def _centred(x: Node, axes: Axes) -> Node:
    return x - plain_mean(x, axes)


def _deviations(x: Node, axes: Axes) -> Node:
    # Centring twice removes the first mean's rounding, so that equal elements give exactly 0.
    return _centred(x - stop_gradient(plain_mean(x, axes)), axes)


def _away_from_the_ends(size: Node) -> Node:
    """A power of two that leaves numbers of this size room to be summed, and all their digits."""
    room = by_precision(size, 2.0**40, 2.0**64)
    scale = where(size < smallest_normal(size) * room, room, full_like(size, 1))
    return where(size > largest(size) / room, 1 / room, scale)


def _freedom(x: Node, axes: Axes, correction: float) -> float:
    return max(math.prod(x.shape[axis] for axis in axes) - correction, 0)


def _var(x: Node, axes: Axes, correction: float) -> Node:
    return _VAR(x, axes=axes, freedom=_freedom(x, axes, correction))


def _squarable_deviations(x: Node, axes: Axes) -> tuple[Node, Node]:
    """The deviations times a power of two that keeps their squares in range, and its inverse."""
    size = peak_over(abs(x), axes)
    edge, step = by_precision(x, 2.0**40, 2.0**400), by_precision(x, 2.0**70, 2.0**600)
    unit = where(size > edge, step, where(size < 1 / edge, 1 / step, full_like(size, 1)))
    return _deviations(x * (1 / unit), axes), unit


def _var_value(node: Node) -> Node:
    axes, freedom = node.attrs.axes, node.attrs.freedom
    deviations, unit = _squarable_deviations(node.inputs[0], axes)
    squares = sum_over(power(deviations, 2), axes)
    return squares / quantity(squares, freedom) * unit * unit


def _slopes(x: Node, like: Node) -> Node:
    """The variance's gradient. It is linear in x and symmetric, and so its own derivative."""
    return _SLOPES(x, axes=like.attrs.axes, freedom=like.attrs.freedom)


def _slopes_value(node: Node) -> Node:
    axes, freedom = node.attrs.axes, node.attrs.freedom
    deviations, unit = _squarable_deviations(node.inputs[0], axes)
    return deviations / quantity(deviations, freedom / 2) * unit


def _through_slopes(flow: Flow, out: Node, x: Node) -> Flow:
    mixed = flow.mixed(lambda value: _slopes(value, out))
    return mixed if flow.mask is None else mixed.only(sum_over(flow.mask, out.attrs.axes))


def _push_var(t: Flow, out: Node, x: Node) -> Flow:
    return (t * _slopes(x, out)).moved(lambda value: sum_over(value, out.attrs.axes))


def _pull_var(g: Flow, out: Node, x: Node) -> Flow:
    return g.moved(lambda value: broadcast(value, x.shape)) * _slopes(x, out)


def _std(x: Node, axes: Axes, correction: float) -> Node:
    scale = _away_from_the_ends(peak_over(abs(x), axes))
    length = vector_norm(_deviations(x * scale, axes), axes, 2)
    freedom = _freedom(x, axes, correction)
    value = length / quantity(length, math.sqrt(freedom)) / scale
    return _STD(value, x, axes=axes, freedom=freedom)


def standardised(x: Node, axes: Axes, eps: float) -> Node:
    """In units of each lane's own spread, so that no square leaves the float range."""
    high, low = peak_over(x, axes), min_over(stop_gradient(x), axes)
    spread = high * 0.5 - low * 0.5
    least = min(max(math.sqrt(abs(eps)), smallest_normal(x)), largest(x))
    per_unit = 1 / where(spread < least, least, spread)
    shrink = where(spread > largest(x) / 4, 0.25, full_like(spread, 1))
    rough = x * shrink - _rough_mean(x, axes) * shrink
    deviations = _centred(rough * (per_unit / shrink), axes)
    scaled_var = plain_mean(power(deviations, 2), axes) + eps * per_unit * per_unit
    value = deviations * rsqrt(scaled_var)
    return _STANDARDISED(value, x, axes=axes, eps=eps)


def _label(name: str, setting: str) -> General:
    """Its first input, with what that was made from, so that the checker can restate it."""
    rules = (lambda t, *_: t, None)
    return General(
        name,
        WITHIN_LANES,
        attributes=("axes", setting),
        expand=lambda node: node.inputs[0],
        jvp=rules,
        vjp=rules,
    )


_STD, _STANDARDISED = _label("std", "freedom"), _label("standardised", "eps")
_VAR = General(
    "var",
    REDUCES_LANES,
    attributes=("axes", "freedom"),
    expand=_var_value,
    jvp=(_push_var,),
    vjp=(_pull_var,),
)
_SLOPES = General(
    "var_slopes",
    WITHIN_LANES,
    attributes=("axes", "freedom"),
    expand=_slopes_value,
    jvp=(_through_slopes,),
    vjp=(_through_slopes,),
)
_CORRECTION = Attr("correction", attrs.NUMBER, "taken from the count; 1 is Bessel's", 0.0)
_CORRECTED = (Sample({"x": (2, 4)}, {"axis": 1, "correction": 1}),)

family.reduction("var", "The variance.", _var, attrs=(_CORRECTION,), samples=_CORRECTED)
family.reduction(
    "std",
    "The standard deviation. Where it is 0, so is its derivative.",
    _std,
    attrs=(_CORRECTION,),
    samples=_CORRECTED,
)
