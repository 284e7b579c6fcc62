"""What a selecting op does not select contributes exactly 0, in every mode, to third order."""

import numpy as np
import pytest

from tests.ops.running import assert_equal, forward, on_both_engines, run
from tests.program.guarded import POINT, GuardedProgram

X = np.array(POINT)
V, W = np.array([0.5, -1.0, 2.0, 1.5]), np.array([1.0, 0.25, -0.75, 2.0])
GRADIENT = "grad(y, x)"
CURVATURE = f"grad({GRADIENT} * {V.tolist()}, x)"

# (the directions beside each unit vector, the last line, the mode, what is sent, what is read)
ROUTES = [
    ((), "y", "grad", {}, "grad_x"),
    ((V,), "y", "double-grad", {"grad_x_grad": V}, "grad_x"),
    ((V,), GRADIENT, "jvp", {"tangent_x": V}, "tangent_out"),
    ((V,), GRADIENT, "grad", {"grad_out": V}, "grad_x"),
    ((V, W), GRADIENT, "double-grad", {"grad_out": V, "grad_x_grad": W}, "grad_x"),
    ((V, W), CURVATURE, "jvp", {"tangent_x": W}, "tangent_out"),
    ((V, W), f"grad({CURVATURE} * {W.tolist()}, x)", "forward", {}, "out"),
]
_CONTROL = {"statements": 3, "control": True}


def check(seed, engine, **options):
    program = GuardedProgram(seed, **options)

    def assert_close(got, want, route):
        tolerance = 1e-9 * (1 + np.abs(want).max())
        label = f"{route} of\n{program.source}"
        np.testing.assert_allclose(got, want, 0, tolerance, equal_nan=False, err_msg=label)

    pushed = run(program.source + "sum(y)", "jvp", {"x": X, "tangent_x": V}, engine=engine)
    assert_close(pushed["out"], program.derivative(), "value")
    assert_close(pushed["tangent_out"], program.derivative(V), "jvp")
    for directions, last, mode, sent, output in ROUTES:
        got = run(program.source + last, mode, {"x": X, **sent}, outputs=[output], engine=engine)
        want = [program.derivative(unit, *directions) for unit in np.eye(len(X))]
        assert_close(got[output], want, f"{mode} of {last}")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_random_programs(seed):
    check(seed, "reference")


def test_a_random_program_with_control_flow():
    check(0, "reference", **_CONTROL)


@pytest.mark.slow
@pytest.mark.grid
@pytest.mark.parametrize("options", [{}, _CONTROL], ids=["selecting ops", "control flow"])
@pytest.mark.parametrize(("engine", "count"), [("reference", 240), ("fused", 8)])
def test_many_random_programs(engine, count, options, sampled):
    for seed in sampled(range(3, 3 + count), engine, one_in=16):
        check(seed, engine, **options)


@on_both_engines
@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("where(x > 0, sqrt(x), 0)", [0, 0, 0.25]),
        ("where(x != 0, 1 / x, 0)", [-1, 0, -1 / 16]),
        ("fmax(sqrt(x), 1)", [0, 0, 0.25]),
        ("maximum(log(abs(x)), -1)", [-1, 0, 0.25]),
        ("clip(1 / x, -2, 2)", [-1, 0, -1 / 16]),
        ("sqrt(x)[2]", [0, 0, 0.25]),
        ("max(log(abs(x)))", [0, 0, 0.25]),
        ("where(x > 0, vector_norm(sqrt(x)[:, None], axis=1), 0)", [0, 0, 0.25]),
        ("where(x > 0, var(stack([sqrt(x), -sqrt(x)]), axis=0), 0)", [0, 0, 1]),
        ("vmap(lambda a: sqrt(a) if a > 0 else 0)(x)", [0, 0, 0.25]),
        ("stack([sqrt(a) for a in x])[2]", [0, 0, 0.25]),
        ("sqrt(x) @ sqrt(x) if x[0] > 0 else x[2]", [0, 0, 1]),
        ("vmap(lambda a: (sqrt(a) * eye(2) @ ones(2))[0] if a > 0 else 0)(x)", [0, 0, 0.25]),
        ("vmap(lambda a: cholesky(a * eye(1))[0, 0] if a > 0 else 0)(x)", [0, 0, 0.25]),
        ("vmap(lambda a: solve(a * eye(1), ones(1))[0] if a != 0 else 0)(x)", [-1, 0, -1 / 16]),
        ("vmap(lambda i: x[i] if i < 3 else 0)(arange(1, 9))", [0, 1, 1]),
        ("sqrt(x) ** 2", [np.nan, np.nan, 1]),
    ],
)
def test_first_derivative_in_both_directions(source, want, engine):
    x, want = np.array([-1.0, 0.0, 4.0]), np.array(want, float)
    np.testing.assert_allclose(run(source, "grad", {"x": x}, engine=engine)["grad_x"], want, 1e-15)
    pushed = run(f"sum({source})", "jvp", {"x": x, "tangent_x": np.ones(3)}, engine=engine)
    np.testing.assert_allclose(pushed["tangent_out"], want.sum(), 1e-15)


def test_gradient_that_merely_equals_zero_still_has_a_derivative():
    assert_equal(forward("grad(grad(sin(x) ** 2, x), x)", {"x": [0.0]}), [2.0])
