"""`prod` and `cumprod` in native code, against exact fractions."""

from fractions import Fraction
from itertools import combinations
from math import prod

import numpy as np
import pytest

from tests.ops.running import assert_equal, explain, run

LANES = [
    [1.5, -2, 0.25, 3, 7],
    [2, 0, 3, 5, 0.5],
    [0, 3, 0, 5, 2],
    [1e200, 1e200, 1e-250, 1e-140, 3],
    [1e-200, 1e-200, 1e150, 1e260, 3],
    [5e-324, 1e300, 1e-310, 1e300, 1e20],
    [1e300, 1e300, 0, 1e300, 2],
]
SEED, DIRECTION = [1, 0, 2, 0.5, 3], [2, 1, 0, 4, 0.5]


def exactly(lane, stop, *left_out):
    """The product of the first `stop` factors, differentiated by some of them."""
    if any(at >= stop for at in left_out):
        return 0
    return prod(Fraction(x) for at, x in enumerate(lane[:stop]) if at not in left_out)


def rounded(value):
    try:
        return float(value)
    except OverflowError:
        return np.inf if value > 0 else -np.inf


def derivatives(lane, seeds):
    """The values at the places of `seeds`, the gradient, and its product with the direction."""
    places, curvature = range(len(lane)), [0] * len(lane)

    def seeded(*left_out):
        return sum(Fraction(seed) * exactly(lane, stop, *left_out) for stop, seed in seeds.items())

    for i, j in combinations(places, 2):
        curvature[i] += seeded(i, j) * Fraction(DIRECTION[j])
        curvature[j] += seeded(i, j) * Fraction(DIRECTION[i])
    found = [exactly(lane, stop) for stop in seeds], list(map(seeded, places)), curvature
    return [list(map(rounded, values)) for values in found]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("op", ["prod", "cumprod"])
def test_partial_products_may_leave_the_range(op, axis):
    def lying(rows):
        return np.ascontiguousarray(np.moveaxis(np.array(rows, float), 1, axis))

    seeds = {5: 3} if op == "prod" else dict(enumerate(SEED, 1))
    program = f"{op}(x, axis={axis}{', keepdims=True' * (op == 'prod')})"
    inputs = {"x": lying(LANES), "grad_out": lying([list(seeds.values())] * len(LANES))}
    along = {"grad_x_grad": lying([DIRECTION] * len(LANES))}
    first = run(program, "grad", inputs, outputs=["out", "grad_x"], engine="fused")
    second = run(program, "double-grad", inputs | along, outputs=["grad_x"], engine="fused")
    wanted = zip(*(derivatives(lane, seeds) for lane in LANES), strict=True)
    for got, want in zip([*first.values(), second["grad_x"]], wanted, strict=True):
        np.testing.assert_allclose(got, lying(want), 1e-14, 5e-324)
    assert not any(step.in_python for step in explain(program, "double-grad", inputs | along).steps)


def test_a_seed_of_zero_keeps_an_infinite_factor_out():
    inputs = {"x": np.array([2, 3, np.inf, np.nan]), "grad_out": np.array([1.0, 1, 0, 0])}
    assert_equal(run("cumprod(x)", "grad", inputs, engine="fused")["grad_x"], [4.0, 2, 0, 0])
