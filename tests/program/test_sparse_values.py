"""Sparse inputs inside programs, against the same mathematics on a dense copy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gradwire_ops.errors import UnsupportedDtypeError
from gradwire_ops.tensor import sparse
from tests.ops.running import forward, on_both_engines, prepare, run

# Unsorted within a row, with a duplicate at (0, 2) and an empty row.
ROWS, COLUMNS = np.array([0, 0, 0, 2, 2]), np.array([2, 0, 2, 3, 1])
VALUES = np.array([1.0, 2.0, 3.0, -4.0, 0.5])
A = np.array([[2, 0, 4, 0], [0, 0, 0, 0], [0, 0.5, 0, -4]])
W, V = np.array([1.0, -2.0, 0.5, 3.0]), np.array([2.0, 1.0, 0.0, -1.0])
LAYOUTS = {
    "coo": sparse.coo((3, 4), np.stack([ROWS, COLUMNS]), VALUES),
    "csr": sparse.csr((3, 4), np.array([0, 3, 3, 5]), COLUMNS, VALUES),
}
in_both_layouts = pytest.mark.parametrize("a", LAYOUTS.values(), ids=LAYOUTS)


@in_both_layouts
@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("a @ w", A @ W),
        ("to_dense(a) + w", A + W),
        ("to_dense(w * a * 2)", 2 * A * W),
        ("to_dense(sum(a * w, axis=1))", A @ W),
        ("mean(a) * w", A.mean() * W),
        ("w / a.shape[0]", W / 3),
        ("grad(sum((a @ w) ** 2), w)", 2 * A.T @ A @ W),
        ("b = a * w; sum(grad(sum(b) ** 2, b))", 2 * (A * W).sum() * len(VALUES)),
    ],
)
def test_values(source, want, a):
    assert_allclose(forward(source, {"a": a, "w": W}), want, 1e-15, strict=True)


@on_both_engines
@in_both_layouts
def test_gradient_lies_on_the_stored_entries(a, engine):
    source, inputs = "sum((a @ w) ** 2)", {"a": a, "w": W}
    want = 2 * np.outer(A @ W, W)[ROWS, COLUMNS]
    by_mode = run(source, "grad", inputs, engine=engine)["grad_a"]
    for got in (by_mode, forward(f"grad({source}, a)", inputs, engine=engine)):
        assert got.layout == a.layout
        assert got.pattern.same_entries(a.pattern)
        assert_allclose(got.values, want, 1e-15)


@on_both_engines
@in_both_layouts
def test_hessian_vector_product(a, engine):
    inputs = {"a": a, "w": W, "grad_w_grad": V}
    got = run("sum((a @ w) ** 2)", "double-grad", inputs, engine=engine)
    assert_allclose(got["grad_w"], 2 * A.T @ A @ V, 1e-15)
    mixed = 2 * (np.outer(A @ V, W) + np.outer(A @ W, V))
    assert_allclose(got["grad_a"].values, mixed[ROWS, COLUMNS], 1e-15)


@pytest.mark.parametrize("source", ["exp(a)", "a + 1", "a[0]", "[a, a]", "a ** a", "stack([a])"])
def test_dense_ops_point_to_to_dense(source):
    with pytest.raises(UnsupportedDtypeError, match=r"^line 1, column 1: .*to_dense"):
        prepare(source, "forward", {"a": LAYOUTS["csr"]})
