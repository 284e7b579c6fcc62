"""Statements, expressions, literals and nested grad."""

import numpy as np
import pytest

import gradwire
from gradwire_ops.catalog.registry import OPS
from gradwire_ops.program.parse import parse_program
from gradwire_ops.tensor.dtypes import BY_NAME
from tests.ops.running import assert_equal, forward, on_both_engines, run

X = np.array([[1.0, -2.0, 3.0], [0.5, 4.0, -6.0]])


@pytest.mark.parametrize(
    ("source", "inputs", "results"),
    [
        ("w * x + b", ("w", "x", "b"), ("out",)),
        ("a = x; b = a + y", ("x", "y"), ("b",)),
        ("a = x  # not y\n\n# nor z\nb = a\nreturn b, a", ("x",), ("b", "a")),
        ("x = x + 1", ("x",), ("x",)),
        ("a = x\nreturn 2 * a", ("x",), ("out",)),
        ("sum(sum) / std", ("sum", "std"), ("out",)),
        ("pi * inf + nan + e", ("e",), ("out",)),
        ("\n    a = x\n    a += y\n", ("x", "y"), ("a",)),
        ("\ufeffa = x\r\nb = (a +\r\n  µ)\r\n", ("x", "µ"), ("b",)),
    ],
)
def test_inputs_and_results(source, inputs, results):
    program = parse_program(source)
    assert (program.inputs, program.results) == (inputs, results)


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("-x ** 2 + 3 * x / 2 - +x", -(X**2) + 3 * X / 2 - X),
        ("2 ** x % 3", 2**X % 3),
        ("x % -4", X % -4),
        ("x @ x.T", X @ X.T),
        ("(x > 0) & ~(x >= 3) | (x == -6)", (X > 0) & ~(X >= 3) | (X == -6)),
        ("(x < 1) ^ (x != 4) ^ (x <= -2) & True", (X < 1) ^ (X != 4) ^ (X <= -2)),
        ("a = x; a = a * a; a -= x; a", X * X - X),
        ("a, b = x, 2 * x; a, b = b, a; a - b", X),
        ("concat([x, 2 * x], axis=1)", np.hstack([X, 2 * X])),
        ("concat((x, x), 0)", np.vstack([X, X])),
        ("stack([x, -x], axis=-1)", np.stack([X, -X], -1)),
        ('einsum("ij,j->i", x, x[0])', X @ X[0]),
        ('astype(x, "float32")', X.astype("float32")),
        ("sum(x, 1, True)", X.sum(1, keepdims=True)),
        ("sum(keepdims=False, x=x, axis=None)", X.sum()),
        ("clip(x, None, 1) + clip(x, min=0)", X.clip(None, 1) + X.clip(0)),
        (
            "pad(x, [(1, 0), (0, 2)], value=-inf)",
            np.pad(X, [(1, 0), (0, 2)], constant_values=-np.inf),
        ),
        ("elementwise_max(x, 0, ties='x')", np.maximum(X, 0)),
        ("where(x > 0, pi, nan)", np.where(X > 0, np.pi, np.nan)),
        ("reshape(x, [x.shape[1] * x.shape[0]])", X.ravel()),
        ("n, m = x.shape; sum(x) / (n * m)", X.mean()),
        ("x + [10, 20, 30]", X + np.array([10, 20, 30])),
        ("x @ eye(3) + ones(3) + zeros(x.shape)", X + 1),
    ],
)
def test_expressions_match_numpy(source, want):
    np.testing.assert_allclose(forward(source, {"x": X}), want, 1e-15, strict=True)


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("eye(2)", np.eye(2)),
        ('eye(2, dtype="bool")', np.eye(2, dtype=bool)),
        ("arange(3)", np.arange(3)),
        ("arange(5, 0, -2)", np.arange(5, 0, -2)),
        ('arange(3, dtype="float32")', np.arange(3, dtype="float32")),
        ("zeros((2, 0))", np.zeros((2, 0))),
        ('ones([], dtype="int8")', np.ones((), "int8")),
        ("7 / 2 + 7 // 2 + 2 ** -1", 7.0),
    ],
)
def test_programs_without_inputs(source, want):
    assert_equal(forward(source, {}), want)


@pytest.mark.parametrize("name", OPS)
def test_every_op_is_a_function(name):
    assert parse_program(f"{name}({name})").inputs == (name,)


@pytest.mark.parametrize(
    ("source", "dtype", "result"),
    [
        ("x * 0.1", "float32", "float32"),
        ("x * pi + 1", "float16", "float16"),
        ("2.5 ** x", "bfloat16", "bfloat16"),
        ("x * sqrt(2) / (1 - 0.9)", "float32", "float32"),
        ("rate = 1e-3; x - rate * x", "float32", "float32"),
        ("where(x > 0, x, -inf)", "float32", "float32"),
        ("x / x.shape[0]", "float32", "float32"),
        ("x * 1j", "float32", "complex64"),
        ("x + 1", "uint8", "uint8"),
        ("x ** 2", "int16", "int16"),
        ("x + 0.5", "int8", "float64"),
        ("x / 2", "int32", "float64"),
        ("x + 1", "bool", "int64"),
        ("x * (x > 0)", "float32", "float32"),
        ("x * arange(2)", "float32", "float32"),
        ("x + ones(2)", "float32", "float64"),
    ],
)
def test_literal_takes_the_dtype_that_it_meets(source, dtype, result):
    assert forward(source, {"x": np.ones(2, BY_NAME[dtype])}).dtype == BY_NAME[result]


def test_integer_literal_that_does_not_fit_is_compared_exactly():
    x = np.array([0, 255], "uint8")
    assert_equal(forward("(x < 256) & (x > -1) & (x != 511)", {"x": x}), [True, True])


@on_both_engines
@pytest.mark.parametrize("order", [1, 3, 6])
def test_grad_nests_to_any_order(order, engine):
    source = "grad(" * order + "sin(2 * x)" + ", x)" * order
    want = 2**order * np.sin(2 * X + order * np.pi / 2)
    np.testing.assert_allclose(forward(source, {"x": X}, engine=engine), want, atol=1e-12)


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("grad(x * x, x)", 2 * X),
        ("grad(sum(x) ** 2, x)", np.full_like(X, 2 * X.sum())),
        ("h = 3 * x; grad(h * h + x, h)", 6 * X),
        ("a = x + 1; b = x + 1; grad(a * b * b, a)", (X + 1) ** 2),
        ("a = x; grad(a * x, a)", X),
        ("a = x; grad(a * x, x)", 2 * X),
        ("y = x * x; x = 2 * x; grad(y + x, x)", np.ones_like(X)),
        ("y = x * x; h = 2 * x; grad(y, h)", np.zeros_like(X)),
        ("c = 3; grad(c * c * x, c)", 6 * X.sum()),
        ("grad(x * stop_gradient(x * x), x)", X * X),
        ("grad(x * grad(x * x, x), x)", 4 * X),
        ("t = x[0]; grad(x * grad(x * t, t), x)", 2 * np.broadcast_to(X.sum(0), X.shape)),
    ],
)
def test_grad_of_inputs_and_variables(source, want):
    np.testing.assert_allclose(forward(source, {"x": X}), want, 1e-15, strict=True)


def test_modes_differentiate_through_grad():
    source, ones = "grad(x ** 4, x)", np.ones_like(X)
    assert_equal(run(source, "grad", {"x": X})["grad_x"], 12 * X**2)
    assert_equal(run(source, "jvp", {"x": X, "tangent_x": ones})["tangent_out"], 12 * X**2)
    assert_equal(run(source, "double-grad", {"x": X, "grad_x_grad": ones})["grad_x"], 24 * X)


def test_lists_that_share_their_items_are_converted_once():
    source = "a = [x, x, x, x]\n" + "a = [a, a, a, a]\n" * 9 + "sum(a)"
    assert_equal(forward(source, {"x": np.array(0.5)}), 0.5 * 4**10)


@pytest.mark.parametrize("engine", ["reference", "fused"])
def test_require_gives_its_tensor_or_names_the_cause(engine):
    source = 'for _ in range(3):\n    x = require(x, x > 0, "x ran out") - 1\nsum(x * x)'
    with gradwire.Local() as gw:
        assert gw.program(source).grad(x=[4, 5], engine=engine)["grad_x"].tolist() == [2, 4]
        with pytest.raises(gradwire.RequestError, match=r"line 2, .*require failed: 'x ran out'"):
            gw.program(source).forward(x=[4, 2], engine=engine)
