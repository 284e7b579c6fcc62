"""High derivatives where a function is smooth, though a step on the way to it has a kink."""

import math

import mpmath as mp
import numpy as np
import pytest

from tests.accuracy.engines import ENGINES, run

V = np.array([1.0, 2.0, -0.5])
ORIGIN, ONE_ZERO = [0, 0, 0], [0, 2, -1]


def squares(z):
    return mp.fsum(item**2 for item in z)


def var(z):
    return squares([item - mp.fsum(z) / 3 for item in z]) / 3


def norm(order):
    return lambda z: mp.fsum(item**order for item in z) ** (mp.mpf(1) / order)


def softmax(z):
    return mp.exp(z[0]) / mp.fsum(map(mp.exp, z))


SMOOTH = [
    ("vector_norm(z) ** 2", ORIGIN, squares),
    ("square(vector_norm(z))", ORIGIN, squares),
    ("r = vector_norm(z); r * r", ORIGIN, squares),
    ("r = vector_norm(z); r * r", ONE_ZERO, squares),
    ("r = vector_norm(z); 0.5 * r * r", ORIGIN, lambda z: squares(z) / 2),
    ("r = vector_norm(z); exp(-r * r)", ORIGIN, lambda z: mp.exp(-squares(z))),
    ("r = vector_norm(z); r * r * r * r", ORIGIN, lambda z: squares(z) ** 2),
    ("r = vector_norm(z); grad(r ** 4 / 4, r) * 0 + r ** 2", ORIGIN, squares),
    ("vector_norm(z) ** 4.0", ORIGIN, lambda z: squares(z) ** 2),
    ("vector_norm(z) ** two", ORIGIN, squares),
    ("sum(abs(z) ** (2 * two))", ONE_ZERO, lambda z: mp.fsum(item**4 for item in z)),
    (
        "exp(-(vector_norm(z) / (3 + z[0])) ** 2)",
        ORIGIN,
        lambda z: mp.exp(-squares(z) / (3 + z[0]) ** 2),
    ),
    ("vector_norm(z, ord=4) ** 4", ORIGIN, lambda z: norm(4)(z) ** 4),
    ("vector_norm(z[:1], ord=3) ** 2", ORIGIN, lambda z: z[0] ** 2),
    ("vector_norm(stack([z + 1, z]), 1)[[1, 0]].T[0] ** 2", ORIGIN, squares),
    ("sum(roll(abs(z), 1) ** 2)", ONE_ZERO, squares),
    ("r = stack([vector_norm(z[:2]), abs(z[2])]); sum(r * r)", ORIGIN, squares),
    ("sum(abs(z) ** 2)", ONE_ZERO, squares),
    ("sum(abs(z) * abs(z))", ONE_ZERO, squares),
    ("abs(z[0] + 1j * z[1]) ** 2", ORIGIN, lambda z: squares(z[:2])),
    ("vector_norm(abs(z * 1j)) ** 2", ORIGIN, squares),
    ("hypot(z[0], z[1]) ** 2", ORIGIN, lambda z: squares(z[:2])),
    ("hypot(hypot(z[0], z[1]), z[2]) ** 2", ORIGIN, squares),
    ("std(z) ** 2", ORIGIN, var),
    ("square(std(z, correction=1))", [5, 5, 5], lambda z: var(z) * 1.5),
    ('astype(abs(z[0]), "float32") ** 2', ORIGIN, lambda z: z[0] ** 2),
    ("vector_norm(z)", ONE_ZERO, norm(2)),
    ("vector_norm(z, ord=4)", ONE_ZERO, norm(4)),
    ("vector_norm(z, ord=6)", [0, 2, 2], norm(6)),
    ("hypot(z[0], z[1])", ONE_ZERO, lambda z: norm(2)(z[:2])),
    ("atan2(z[0], z[1])", ONE_ZERO, lambda z: mp.atan2(z[0], z[1])),
    ("z[0] ** two", ORIGIN, lambda z: z[0] ** 2),
    ("std(z)", [1, 2, 3], lambda z: mp.sqrt(var(z))),
    ("var(z)", ORIGIN, var),
    ("layer_norm(z, eps=1)[0]", ORIGIN, lambda z: (z[0] - mp.fsum(z) / 3) / mp.sqrt(var(z) + 1)),
    ("softmax(z)[0]", ORIGIN, softmax),
    ("log_softmax(z)[0]", [2, 2, 0], lambda z: mp.log(softmax(z))),
    ("logaddexp(z[0], z[1])", ORIGIN, lambda z: mp.log(mp.exp(z[0]) + mp.exp(z[1]))),
    (
        "softplus(z[0]) + silu(z[1])",
        ORIGIN,
        lambda z: mp.log1p(mp.exp(z[0])) + z[1] * mp.sigmoid(z[1]),
    ),
    ("tanh(z[0]) + gelu(z[1])", ORIGIN, lambda z: mp.tanh(z[0]) + z[1] * mp.ncdf(z[1])),
    ("asinh(z[0]) + erf(z[1])", ORIGIN, lambda z: mp.asinh(z[0]) + mp.erf(z[1])),
]


@pytest.mark.parametrize("engine", ["reference", pytest.param("fused", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("source", "point", "formula"), SMOOTH, ids=[row[0] for row in SMOOTH])
@pytest.mark.grid(fast_one_in=3)
def test_four_derivatives_along_a_line(source, point, formula, engine):
    *statements, value = source.split("; ")
    nested = [f"d{order + 1} = grad(d{order}, t)" for order in range(3)]
    program = "\n".join(["z = a + t * v", *statements, f"d0 = {value}", *nested])
    inputs = {"a": np.array(point, float), "v": V, "t": np.zeros(()), "tangent_t": np.ones(())}
    inputs |= {"two": 2.0} if "two" in source else {}
    got = run(engine, program, "jvp", inputs, ["d0", "d1", "d2", "d3", "tangent_d3"])
    with mp.workdps(60):
        want = mp.diffs(lambda t: formula([a + t * v for a, v in zip(point, V, strict=True)]), 0, 4)
        want = [float(value) for value in want]
    np.testing.assert_allclose(list(got.values()), want, 1e-12, 1e-12)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_least_squares_has_its_hessian_at_an_exact_fit(dtype, engine):
    a, x = np.array([[1, 2], [3, 4], [0, 1]], dtype), np.array([1, -1], dtype)
    inputs = {"a": a, "x": x, "b": a @ x, "grad_x_grad": np.array([1, 2], dtype)}
    got = run(engine, "vector_norm(a @ x - b) ** 2", "double-grad", inputs)["grad_x"]
    np.testing.assert_array_equal(got, 2 * a.T @ a @ inputs["grad_x_grad"])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("square", ["(r / w) ** 2", "(r / w) * (r / w)", "(r / w) ** p"])
def test_a_curvature_that_overflows_leaves_the_slope_alone(square, engine):
    inputs = {"x": np.float32([0, 1e-20]), "w": np.array(1e-20, "float32")}
    inputs |= {"p": 2.0} if "p" in square else {}
    got = run(engine, f"r = abs(x); sum(exp(-({square})))", "grad", inputs)
    np.testing.assert_allclose(got["grad_x"], [0, -2e20 / math.e], 1e-6)
    np.testing.assert_allclose(got["grad_w"], 2e20 / math.e, 1e-6)


@pytest.mark.parametrize(
    ("source", "x", "second"),
    [
        ("r = abs(x); grad(grad(r * r, r), r)", 0, 2),
        ("grad(grad(abs(x) ** 2, x), x)", 1e-200, 2),  # Its square is 0, but it is not at the kink.
        ("grad(grad(abs(x) ** 3, x), x)", 0, 0),
        ("grad(grad(abs(x) * abs(x + 0), x), x)", 0, 0),  # Two roots, as far as anyone can see.
        ("grad(grad(cos(abs(x)), x), x)", 0, 0),
        ("(abs(x) * inf) ** 2", 2, math.inf),
    ],
)
def test_where_the_rule_ends(source, x, second):
    assert run("reference", source, "forward", {"x": np.array(x, float)})["out"] == second
