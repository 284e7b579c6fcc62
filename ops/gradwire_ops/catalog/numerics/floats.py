"""Small pieces of floating-point care that several families share."""

import math
from collections.abc import Callable

import numpy as np

from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Elementwise, Rounding, Rule
from gradwire_ops.primitives.arithmetic import apply, equal, instruction, multiply, where
from gradwire_ops.tensor.dtypes import FLOAT64, component, working

_LIBM_COST = 16


def libm(name: str, *rules: Rule | None) -> Elementwise:
    """An instruction that the C library, and NumPy, compute under this name."""
    return instruction(name, *rules, cost=_LIBM_COST, from_libm=True)


def by_precision(x: Node, single: float, double: float) -> float:
    return double if component(x.dtype) == FLOAT64 else single


def is_infinite(x: Node) -> Node:
    return equal(abs(x), math.inf)


def is_finite(x: Node) -> Node:
    return abs(x) < math.inf


def largest(x: Node) -> float:
    return float(np.finfo(working(x.dtype)).max)


def smallest_normal(x: Node) -> float:
    return float(np.finfo(working(x.dtype)).smallest_normal)


def over_power(x: Node, y: Node, times: int) -> Node:
    """x / y**times for real operands, accurate wherever that is a normal number."""
    if times == 1:
        return x / y
    # Only from a denormal x can a quotient on the way be denormal while the last is not.
    lift = by_precision(x, 2.0**24, 2.0**53)
    lifted = (abs(x) < smallest_normal(x)) & (abs(y) > 1 / lift)
    result = where(lifted, x * lift, x)
    for _ in range(times):
        result = result / y
    return where(lifted, result * (1 / lift), result)


def by_squaring(base: Node, count: int, times: Callable[[Node, Node], Node] = multiply) -> Node:
    """base ** count, for a count of at least 1."""
    result = base
    for bit in f"{count:b}"[1:]:
        result = times(result, result)
        result = times(result, base) if bit == "1" else result
    return result


def bounded(x: Node) -> Node:
    """`x` with infinities made finite, so that `x` times something that decays has its limit."""
    return apply(_BOUNDED, x)


def floor(x: Node) -> Node:
    return apply(FLOOR, x)


def _bound(node: Node) -> Node:
    (x,) = node.inputs
    edge = largest(x)
    return where(x > edge, edge, where(x < -edge, -edge, x))


FLOOR = instruction("floor", None)
RINT = instruction("rint", None)
_BOUNDED = Elementwise(
    "bounded", expand=_bound, rules=(lambda t, *_: t,), rounding=Rounding.UNCHANGED
)
