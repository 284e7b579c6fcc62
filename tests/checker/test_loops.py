"""`expect` on a loop allows the rounding of all its steps, and little more."""

import numpy as np
import pytest

STEPS, DT = 2000, 0.01
PENDULUMS = """
for _ in range(steps):
    v = v - dt * sin(x)
    x = x + dt * v
+x
"""


def by_hand(x, v, steps=STEPS):
    """The last `x`, and its slope in the first."""
    dt, slope, rate = x.dtype.type(DT), np.ones_like(x), np.zeros_like(x)
    for _ in range(steps):
        v, rate = v - dt * np.sin(x), rate - dt * np.cos(x) * slope
        x, slope = x + dt * v, slope + dt * rate
    return {"out": x, "grad_x": slope}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("steps", "is_right"), [(STEPS, True), (STEPS - 1, False)])
def test_one_step_too_few_is_wrong(local, dtype, steps, is_right):
    x, v = np.random.default_rng(0).uniform(-1, 1, (2, 50)).astype(dtype)
    function = local.program(PENDULUMS, steps=STEPS, dt=DT)
    report = function.grad(x=x, v=v, expect=by_hand(x, v, steps)).report
    assert [output["ok"] for output in report["outputs"].values()] == [is_right] * 2
