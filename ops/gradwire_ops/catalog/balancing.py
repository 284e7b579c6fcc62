"""Products whose partial results stay in range.

Each factor is moved by a power of two, chosen so that every run of neighbouring factors has a
product near 1. The powers add no rounding, and are put back at the end.
"""

import math
from collections.abc import Callable

from gradwire_ops.catalog.exponentials import log
from gradwire_ops.catalog.numerics import floor, is_finite
from gradwire_ops.graph.arithmetic import apply, formula, stop_gradient, where
from gradwire_ops.graph.casts import BITCAST, raw_cast
from gradwire_ops.graph.joining import concat
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.reductions import cumsum
from gradwire_ops.graph.views import slice_axis
from gradwire_ops.tensor.dtypes import FLOAT64, INT64

_BIAS = 1023
_WIDEST_STEP = 1000

# The value of its second input, with the derivative of its first.
_REVALUED = formula("revalued", lambda traced, exact: exact, lambda t, *_: t, None)


def balanced_product(x: Node, axis: int, multiply_out: Callable[[Node, int], Node]) -> Node:
    """`multiply_out(x, axis)` for float64. It must multiply neighbours only, and keep the axis."""
    logs = log(abs(stop_gradient(x))) * (1 / math.log(2))
    running = floor(cumsum(where(is_finite(logs), logs, 0), axis) + 0.5)
    later = slice_axis(running, axis, 1, None) - slice_axis(running, axis, 0, -1)
    moves = concat([slice_axis(running, axis, 0, 1), later], axis)
    total = slice_axis(running, axis, -1, None)

    def product(moves: Node, total: Node) -> Node:
        return _times_two_to(multiply_out(_times_two_to(x, -moves), axis), total)

    # Derivatives pass through 2**total. If that is out of range, they may yet be in it without.
    usable = abs(total) < _BIAS - 2
    traced = product(where(usable, moves, 0), where(usable, total, 0))
    return apply(_REVALUED, traced, product(moves, total))


def _times_two_to(x: Node, exponent: Node) -> Node:
    """In two steps, which reach from the least denormal to beyond the largest float."""
    half = floor(exponent * 0.5)
    for step in (half, exponent - half):
        held = where(
            step > _WIDEST_STEP, _WIDEST_STEP, where(step < -_WIDEST_STEP, -_WIDEST_STEP, step)
        )
        x = x * apply(BITCAST, raw_cast((held + _BIAS) * 2.0**52, INT64), dtype=FLOAT64)
    return x
