"""The ops on stored entries, against the same formulas on dense tensors."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradwire_ops.catalog.registry import OPS
from gradwire_ops.errors import RefusalError
from tests.ops.running import assert_equal, forward, on_both_engines, op_name, prepare, run
from tests.ops.sparse_tensors import coo, csr, densified, entries_of, sparse_tensors, whole_numbers

UNARY = [op for op in OPS.values() if op.elementwise and len(op.inputs) == 1 and op.differentiable]
ENTRIES = [(0, 2), (0, 1), (0, 2), (2, 0), (2, 3)]


def assert_as_dense(program, dense_program, inputs, engine="reference"):
    """The value, and the gradients at the stored entries, of a sum that weighs each place."""
    dense = {name: densified(x) for name, x in inputs.items()}
    want = forward(dense_program, dense)
    np.testing.assert_allclose(
        densified(forward(program, inputs, engine=engine)), want, 1e-13, 1e-13
    )
    seed = {"grad_out": whole_numbers(want.shape, 7)}
    got, want = (
        run(program, "grad", inputs | seed, engine=engine),
        run(dense_program, "grad", dense | seed),
    )
    for name, x in inputs.items():
        found, expected = got[f"grad_{name}"], want[f"grad_{name}"]
        if not isinstance(x, np.ndarray):
            found, expected = (
                found.values,
                np.reshape([expected[at] for at in entries_of(x)], x.values.shape),
            )
        np.testing.assert_allclose(found, expected, 1e-12, 1e-12)


@pytest.mark.parametrize("op", UNARY, ids=op_name)
def test_just_the_functions_that_keep_0_take_sparse_tensors(op):
    attrs = {"dtype": "float64"} if op.name == "astype" else op.samples[0].attrs
    assert ("coo" in op.layouts) == (forward(op.name, {"x": np.zeros(())}, attrs=attrs) == 0)
    if "coo" in op.layouts and not attrs:
        x = csr((3, 4), ENTRIES, [0.25, 0.625, 0.5, 0.125, 0.375])
        assert_as_dense(f"{op.name}(x)", f"{op.name}(x)", {"x": x})


@settings(max_examples=60)
@given(st.data())
def test_sums_and_products_of_any_two_patterns(data):
    a = data.draw(sparse_tensors())
    b = data.draw(sparse_tensors(a.shape).filter(lambda b: b.values.ndim == a.values.ndim))
    program = data.draw(
        st.sampled_from(["a + b", "sin(a - b) * a", "a * b / 3", "(a + b) ** 2 - -a"])
    )
    assert_as_dense(program, program, {"a": a, "b": b})
    entries = entries_of(forward("a * b", {"a": a, "b": b}))
    assert entries == sorted({*entries_of(a)} & {*entries_of(b)})


@settings(max_examples=40)
@given(sparse_tensors())
def test_layouts_and_shapes_keep_the_tensor(a):
    inputs, dense_shape = {"a": a}, a.values.shape[1:]
    assert entries_of(forward("coalesce(a)", inputs)) == sorted({*entries_of(a)})
    assert entries_of(forward("to_coo(a)", inputs)) == entries_of(a)
    assert len(forward("values(coalesce(a))", inputs)) == len({*entries_of(a)})
    assert_as_dense("c = coalesce(a)\nwith_values(c, values(c) ** 2)", "a * a", inputs)
    if len(dense_shape) < len(a.shape):
        flat = f"reshape(a, {(int(np.prod(a.shape[: a.pattern.sparse_dim])), 1, *dense_shape)})"
        assert_as_dense(flat, flat, inputs)
    if not dense_shape and len(a.shape) in (2, 3):
        assert forward("to_csr(a)", inputs).layout == "csr"
        assert_as_dense("to_csr(a)", "a * 1", inputs)


@on_both_engines
@pytest.mark.parametrize("layout", [coo, csr])
@pytest.mark.parametrize(
    ("program", "dense_program"),
    [
        ("softmax(a) + a", "where(a != 0, softmax(where(a != 0, a, -1e4)), 0) + a"),
        ("log_softmax(a, 0)", "where(a != 0, log_softmax(where(a != 0, a, -1e4), 0), 0)"),
        ("masked_matmul(x, y, a)", "where(a != 0, x @ y, 0)"),
        ("a * tanh(x @ y / 9 + y[0])", None),
        ("y @ a.T + x[:, 0] @ a @ y.T @ x.T", None),
        ("for _ in range(3):\n    a = sin(a + 2 * a)\na / 2", None),
        (
            "vmap(lambda r: sum(softmax(a * r) * a))(y / 9)",
            "vmap(lambda r: sum(softmax(where(a != 0, a * r, -1e4)) * a))(y / 9)",
        ),
    ],
)
@pytest.mark.grid(fast_one_in=3)
def test_programs(program, dense_program, layout, engine):
    offered = {"x": whole_numbers((5, 2), 1), "y": whole_numbers((2, 9), 2)}
    inputs = {
        name: x
        for name, x in offered.items()
        if name in program.replace("softmax", "").replace("max", "")
    }
    inputs["a"] = layout((5, 9), ENTRIES, [1.0, 2, -3, 0.5, 4])
    assert_as_dense(program, dense_program or program, inputs, engine)


@on_both_engines
def test_duplicates_are_added_first_and_the_order_stays(engine):
    a = coo((3, 4), ENTRIES[::-1], [1.0, 2, 3, 4, 6])
    got = forward("square(a)", {"a": a}, engine=engine)
    assert entries_of(got) == [(2, 3), (2, 0), (0, 2), (0, 1)]
    assert_equal(got.values, [1.0, 4, 81, 16])
    assert_equal(forward("values(a / 2)", {"a": a}, engine=engine), a.values / 2)
    assert_equal(forward("mean(values(square(a)))", {"a": a}, engine=engine), 102 / 4)


@on_both_engines
def test_softmax_keeps_its_tail_and_its_limits(engine):
    entries = [(row, column) for row in range(4) for column in (1, 5)]
    a = coo((4, 10**12), entries, [0, -50, np.inf, 1, -np.inf, 2, np.nan, 1])
    seed = coo(a.shape, entries[:1], [1.0])
    got = run(
        "softmax", "grad", {"x": a, "grad_out": seed}, outputs=["out", "grad_x"], engine=engine
    )
    np.testing.assert_allclose(
        got["out"].values, [1, np.exp(-50), 1, 0, 0, 1, np.nan, np.nan], 1e-14
    )
    np.testing.assert_allclose(got["grad_x"].values[:2], [np.exp(-50), -np.exp(-50)], 1e-14)


@on_both_engines
@pytest.mark.parametrize(
    "program",
    [
        "sum(a * (x @ x.T))",
        "sum(exp(x @ x.T / 2) * a)",
        "sum(softmax(masked_matmul(x, x.T, a + a.T)) @ x)",
    ],
)
def test_memory_follows_the_entries(program, engine):
    n = 10**6
    inputs = {"a": coo((n, n), [(5, 7), (n - 1, 0)], [2.0, 3]), "x": np.ones((n, 1))}
    assert prepare(program, "grad", inputs, engine=engine).peak_bytes < 40 * inputs["x"].nbytes


def test_a_product_that_is_differentiated_by_name_is_whole():
    a, x = coo((9, 9), [(1, 2)], [3.0]), np.ones((9, 1))
    assert_equal(forward("s = x @ x.T\ngrad(sum(a * s), s)", {"a": a, "x": x}), densified(a))


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("exp(a)", "to_dense"),
        ("a + 1", "two sparse tensors or two dense"),
        ("1 / a", "divisor"),
        ("a ** -1", "positive power"),
        ("a + a.T", "one shape"),
        ("values(to_dense(a))", "sparse tensor"),
        ("with_values(coalesce(a), values(a))", r"have \[4\]"),
        ("masked_matmul(a, a.T, a)", "dense"),
        ("to_csr(reshape(a, -1))", "2 or 3 axes"),
    ],
)
def test_refusals(program, words):
    with pytest.raises(RefusalError, match=words):
        forward(program, {"a": coo((3, 4), ENTRIES, np.ones(5))})
