"""The largest element of each lane, with all its derivative going to the first that has it."""

from itertools import product
from math import prod

from gradwire_ops.catalog.numerics.kinks import with_derivatives_of
from gradwire_ops.catalog.ops.indexing import pick
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import equal, isnan, stop_gradient, where
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.leaves import iota
from gradwire_ops.primitives.reductions import max_over, min_over
from gradwire_ops.primitives.views import reshape, select_ranges
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import INT32

# Lanes up to this long are compared element by element, in one pass and not two.
_SHORT = 9


def first_largest(x: Node, counts: Node, axes: tuple[int, ...]) -> Node:
    """It keeps the axes. NaN is the largest. What does not count must hold the lowest value."""
    extents = tuple(n if axis in axes else 1 for axis, n in enumerate(x.shape))
    places, fixed = reshape(cast(iota(x.graph, prod(extents)), INT32), extents), stop_gradient(x)
    if prod(extents) <= _SHORT:
        peak, first = _in_turn(fixed, counts, extents)
    else:
        peak = max_over(fixed, axes)
        first = min_over(where((equal(x, peak) | isnan(x)) & counts, places, prod(extents)), axes)
    return with_derivatives_of(peak, pick(x, equal(places, first), axes))


def _in_turn(x: Node, counts: Node, extents: Shape) -> tuple[Node, Node]:
    """From the last, so that an earlier element need only be as large."""
    elements = [
        [
            range(n) if taps == 1 else range(k, k + 1)
            for k, taps, n in zip(at, extents, x.shape, strict=True)
        ]
        for at in product(*map(range, extents))
    ]
    peak = select_ranges(x, elements[-1])
    first = peak.filled(len(elements) - 1, INT32)
    for place in reversed(range(len(elements) - 1)):
        value, is_real = (select_ranges(one, elements[place]) for one in (x, counts))
        wins = ((value >= peak) | isnan(value)) & is_real
        peak, first = where(wins, value, peak), where(wins, place, first)
    return peak, first
