"""Circular functions and their inverses, and the polar coordinates of a point."""

from functools import partial

from gradwire_ops.catalog.families import Family, promoting
from gradwire_ops.catalog.numerics import bounded, by_precision, is_infinite, libm
from gradwire_ops.graph.arithmetic import apply, copysign, formula, not_equal, sqrt, where
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Elementwise
from gradwire_ops.tensor.dtypes import ALL

family = Family("Functions")


def hypot(x: Node, y: Node) -> Node:
    # In one order, so that the derivatives for x and for y share the call.
    return apply(HYPOT, *sorted((x, y), key=lambda node: node.index))


def _direction(x: Node, y: Node) -> Node:
    """x / hypot(x, y)."""
    return apply(_DIRECTION, x, y)


def _inverted(x: Node, y: Node) -> Node:
    """x / (x² + y²)."""
    return apply(_INVERTED, x, y)


def _direction_value(x: Node, y: Node) -> Node:
    first, second = sorted((x, y), key=lambda node: node.index)
    size = abs(first) + abs(second)
    edge = by_precision(x, 2.0**100, 2.0**1000)
    endless = is_infinite(first) | is_infinite(second)

    def rescaled(side: Node) -> Node:
        # The radius must neither overflow nor lose digits as a denormal.
        finite = where(size > edge, side * 0.25, where(size < 1 / edge, side * 2.0**60, side))
        return where(endless, where(is_infinite(side), copysign(1, side), side * 0), finite)

    radius = hypot(rescaled(first), rescaled(second))
    return rescaled(x) / radius


def _inverted_value(x: Node, y: Node) -> Node:
    radius, edge = hypot(x, y), by_precision(x, 2.0**60, 2.0**500)
    squarable = (radius < edge) & (radius > 1 / edge)
    return where(squarable, x / (radius * radius), bounded(x) / radius / radius)


def _inverted_along_x(t: Flow, out: Node, x: Node, y: Node) -> Flow:
    other = _inverted(y, x)
    return t * ((other - out) * (other + out))


def _off_origin(t: Flow, x: Node, y: Node) -> Flow:
    return t.only(not_equal(x, 0) | not_equal(y, 0))


_SIN: Elementwise = libm("sin", lambda t, out, x: t * apply(_COS, x))
_COS: Elementwise = libm("cos", lambda t, out, x: t * -apply(_SIN, x))
_TAN = libm("tan", lambda t, out, x: t * (1 + out * out))
_ASIN = libm("asin", lambda t, out, x: t * apply(_ASIN_SLOPE, x))
_ACOS = libm("acos", lambda t, out, x: t * -apply(_ASIN_SLOPE, x))
_ASIN_SLOPE: Elementwise = formula(
    "asin_slope",
    lambda x: 1 / sqrt((1 - x) * (1 + x)),
    lambda t, out, x: t * (x * out * out * out),
)
_ATAN = libm("atan", lambda t, out, x: t * apply(_ATAN_SLOPE, x))
_ATAN_SLOPE: Elementwise = formula(
    "atan_slope",
    lambda x: 1 / (1 + x * x),
    lambda t, out, x: t * (-2 * (bounded(x) * out) * out),
)
_ATAN2 = libm(
    "atan2",
    lambda t, out, x, y: _off_origin(t, x, y) * _inverted(y, x),
    lambda t, out, x, y: _off_origin(t, x, y) * -_inverted(x, y),
)
HYPOT = libm(
    "hypot",
    lambda t, out, x, y: _off_origin(t, x, y) * _direction(x, y),
    lambda t, out, x, y: _off_origin(t, x, y) * _direction(y, x),
)
_DIRECTION = formula(
    "direction",
    _direction_value,
    lambda t, out, x, y: t * (_direction(y, x) * _inverted(y, x)),
    # The small coordinate goes into the factor that is not divided by a small radius afterwards.
    lambda t, out, x, y: (
        t * -where(abs(x) < abs(y), _direction(y, x) * _inverted(x, y), out * _inverted(y, x))
    ),
)
_INVERTED = formula(
    "inverted",
    _inverted_value,
    _inverted_along_x,
    lambda t, out, x, y: t * (-2 * (out * _inverted(y, x))),
)

_UNIT = (-0.8, 0.8)

family.unary("sin", "The sine.", partial(apply, _SIN), dtypes=ALL)
family.unary("cos", "The cosine.", partial(apply, _COS), dtypes=ALL)
family.unary("tan", "The tangent.", partial(apply, _TAN), domain=(-1.2, 1.2))
family.unary("asin", "The inverse of sin.", partial(apply, _ASIN), domain=_UNIT)
family.unary("acos", "The inverse of cos.", partial(apply, _ACOS), domain=_UNIT)
family.unary("atan", "The inverse of tan.", partial(apply, _ATAN))
family.binary(
    "atan2",
    "The angle whose tangent is x / y, in its quadrant. Its derivative at the origin is 0.",
    promoting(partial(apply, _ATAN2), floating=True),
)
family.binary(
    "hypot",
    "sqrt(x * x + y * y), without overflow. Its derivative at the origin is 0.",
    promoting(hypot, floating=True),
)
