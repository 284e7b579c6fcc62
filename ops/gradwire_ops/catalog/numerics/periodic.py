"""Circular functions of π x, with exact reduction of x; and `sinc` with its derivatives."""

import math
from itertools import count

from gradwire_ops.catalog.numerics.fitting import PI, polynomial
from gradwire_ops.catalog.numerics.floats import RINT, is_infinite
from gradwire_ops.catalog.numerics.towers import tower
from gradwire_ops.catalog.ops.trigonometry import TAN
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import apply, copysign, equal, where


def sinc_near_0(x: Node, tolerance: float, order: int = 0, reach: float = 0.5) -> Node:
    """By Taylor's series, for x of a size up to `reach`."""
    terms: list[float] = []
    for k in count(order + order % 2, 2):
        term = float((-1) ** (k // 2) * PI**k / (k + 1) / math.factorial(k - order))
        if terms and abs(term) * reach ** (k - order) < tolerance * abs(terms[0]) / 8:
            break
        terms.append(term)
    even = polynomial(x * x, terms)
    return even * x if order % 2 else even


def cot_pi(x: Node) -> Node:
    """For x of a size up to a half."""
    is_near_pole = abs(x) < 0.25
    tangent = apply(TAN, where(is_near_pole, abs(x), 0.5 - abs(x)) * math.pi)
    return copysign(where(is_near_pole, 1 / tangent, tangent), x)


def _sinc(x: Node, order: int, tolerance: float) -> Node:
    """Far from 0, by differentiating x sinc(x) = sin(πx) / π."""
    whole = apply(RINT, x)
    offset, is_even = x - whole, equal(apply(RINT, whole * 0.5) * 2, whole)
    sine, cosine = (
        where(is_even, 1, x.filled(-1)) * (r * sinc_near_0(r, tolerance))
        for r in (offset, 0.5 - abs(offset))
    )
    value = sine / x
    for n in range(1, order + 1):
        factor = float((-1) ** (n // 2) * PI**n)
        value = (factor * (cosine if n % 2 else sine) - n * value) / x
    reach = 0.3 + 0.22 * order
    near = sinc_near_0(x, tolerance, order, reach)
    return where(abs(x) < reach, near, where(is_infinite(x), 0, value + 0))


SINC = tower("sinc", _sinc)
