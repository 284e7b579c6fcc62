"""The polar coordinates of a point: hypot and atan2.

Every derivative of either is a sum of terms x**a * y**b / r**c, and so is such a term's. With
the term as a private op, each order is right from denormal to infinite coordinates.
"""

from functools import partial

from gradwire_ops.catalog.declaring.families import Family, promoting
from gradwire_ops.catalog.numerics.floats import by_precision, is_infinite, libm, over_power
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Elementwise
from gradwire_ops.primitives.arithmetic import apply, copysign, euclidean, not_equal, where
from gradwire_ops.primitives.leaves import full_like

family = Family("Arithmetic")


def hypot(x: Node, y: Node) -> Node:
    return apply(HYPOT, x, y)


def _term(x: Node, y: Node, a: int, b: int, c: int) -> Node:
    """x**a * y**b / hypot(x, y)**c, where 0 < a + b <= c."""
    # In one order, so that all terms of a point share its radius.
    if y.index < x.index:
        x, y, a, b = y, x, b, a
    return apply(_TERM, x, y, a=a, b=b, c=c)


def _rescaled(x: Node, y: Node) -> tuple[Node, Node, Node]:
    """The point moved to where its radius is a normal number, and the factor that moved it."""
    size, edge = abs(x) + abs(y), by_precision(x, 2.0**100, 2.0**1000)
    scale = where(size > edge, 0.25, where(size < 1 / edge, 2.0**60, full_like(x, 1)))
    scale = where(is_infinite(x) | is_infinite(y), 0, scale)
    x, y = (where(is_infinite(side), copysign(1, side), side * scale) for side in (x, y))
    return x, y, scale


def _term_value(node: Node) -> Node:
    a, b, c = node.attrs
    x, y, scale = _rescaled(*node.inputs)
    radius, falloff = hypot(x, y), c - a - b
    sides = [x] * a + [y] * b
    if a and b:
        # The smaller side must take the spare divisions, or its share underflows before them.
        upright = abs(x) < abs(y)
        sides = [where(upright, x, y), *sides[1:-1], where(upright, y, x)]
    value = over_power(sides[0], radius, falloff + 1)
    for side in sides[1:]:
        value = value * (side / radius)
    for _ in range(falloff):
        value = value * scale
    return value


def _along_first(t: Flow, x: Node, y: Node, a: int, b: int, c: int) -> Flow:
    if (a, b, c) == (1, 0, 2):
        # The two terms below could each overflow where their difference does not.
        own, other = _term(x, y, 1, 0, 2), _term(x, y, 0, 1, 2)
        return t * ((other - own) * (other + own))
    parts = [
        weight * _term(x, y, *powers, c + 2)
        for weight, powers in [(a, (a - 1, b + 2)), (a - c, (a + 1, b))]
        if weight
    ]
    return t * sum(parts[1:], parts[0])


def _along_second(t: Flow, out: Node, x: Node, y: Node) -> Flow:
    a, b, c = out.attrs
    return _along_first(t, y, x, b, a, c)


def _off_origin(t: Flow, x: Node, y: Node) -> Flow:
    return t.only(not_equal(x, 0) | not_equal(y, 0))


_TERM = Elementwise(
    "polar_term",
    attributes=("a", "b", "c"),
    expand=_term_value,
    rules=(lambda t, out, x, y: _along_first(t, x, y, *out.attrs), _along_second),
)
HYPOT = euclidean(
    libm(
        "hypot",
        lambda t, out, x, y: _off_origin(t, x, y) * _term(x, y, 1, 0, 1),
        lambda t, out, x, y: _off_origin(t, x, y) * _term(x, y, 0, 1, 1),
    )
)
_ATAN2 = libm(
    "atan2",
    lambda t, out, x, y: _off_origin(t, x, y) * _term(x, y, 0, 1, 2),
    lambda t, out, x, y: _off_origin(t, x, y) * -_term(x, y, 1, 0, 2),
)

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
