"""Sparse ops against the same computation on dense arrays."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from gradwire_ops.backends.context import RunContext
from gradwire_ops.errors import InvalidTensorError, ShapeMismatchError
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.tensor import sparse
from gradwire_ops.tensor.dense import ShapeOnly
from gradwire_ops.tensor.dtypes import ALL, BOOL, FLOAT32
from gradwire_ops.tensor.sparse import Sparse
from tests.ops.running import assert_equal, forward, on_both_engines, prepare, run
from tests.ops.sparse_tensors import coo, csr, densified, entries_of, sparse_tensors, whole_numbers

ENGINES = ["reference", pytest.param("fused", marks=pytest.mark.slow)]


def picked(dense, tensor):
    """The elements of `dense` at each stored entry of `tensor`."""
    dense = np.broadcast_to(dense, tensor.shape)
    return np.array([dense[entry] for entry in entries_of(tensor)]).reshape(tensor.values.shape)


def assert_same_pattern(got, want):
    assert (got.layout, got.shape) == (want.layout, want.shape)
    for name, indices in want.pattern.fields.items():
        assert_equal(got.pattern.fields[name], indices)


@st.composite
def sums(draw):
    x = draw(sparse_tensors())
    axes = draw(st.lists(st.integers(0, len(x.shape) - 1), min_size=1, unique=True))
    return x, {"axis": axes, "keepdims": draw(st.booleans())}


@pytest.mark.parametrize("engine", ENGINES)
@settings(max_examples=300)
@given(sums())
def test_sum_has_numpys_values_and_the_stated_layout(engine, case):
    x, attrs = case
    axes, keepdims = attrs["axis"], attrs["keepdims"]
    out = forward("sum", {"x": x}, attrs=attrs, engine=engine)
    assert_equal(densified(out), densified(x).sum(tuple(axes), keepdims=keepdims))
    kept = [axis for axis in range(x.pattern.sparse_dim) if axis not in axes]
    if not kept:
        assert isinstance(out, np.ndarray)
        return
    assert out.layout == ("csr" if x.layout == "csr" and keepdims else "coo")
    assert {array.dtype for array in out.pattern.fields.values()} == {x.pattern.index_dtype}
    projected = [
        tuple(
            at if axis in kept else 0 for axis, at in enumerate(entry) if keepdims or axis in kept
        )
        for entry in entries_of(x)
    ]
    only_dense_axes = len(kept) == x.pattern.sparse_dim
    assert entries_of(out) == (projected if only_dense_axes else sorted(set(projected)))


@pytest.mark.parametrize("engine", ENGINES)
@settings(max_examples=400)
@given(sums(), st.data())
@pytest.mark.slow
def test_sum_grad_matches_grad_out_by_coordinate(engine, case, data):
    x, attrs = case
    kept_shape, bare_shape = (
        densified(x).sum(tuple(attrs["axis"]), keepdims=k).shape for k in (True, False)
    )
    shape = data.draw(st.sampled_from([kept_shape, bare_shape]))
    grad_out = data.draw(sparse_tensors(shape) | st.just(whole_numbers(shape, 0)))
    got = run("sum", "grad", {"x": x, "grad_out": grad_out}, attrs=attrs, engine=engine)["grad_x"]
    assert_same_pattern(got, x)

    def long_entries(tensor):
        long = [axis for axis in range(tensor.pattern.sparse_dim) if tensor.shape[axis] != 1]
        return [[entry[axis] for axis in long] for entry in entries_of(tensor)], len(long)

    out = forward("sum", {"x": x}, attrs=attrs)
    if Sparse is type(out) is type(grad_out) and long_entries(out) == long_entries(grad_out):
        dense_axes = kept_shape[x.pattern.sparse_dim :]
        if min(attrs["axis"]) >= x.pattern.sparse_dim:
            by_entry = grad_out.values.reshape(len(x.values), *dense_axes)
            assert_equal(got.values, np.broadcast_to(by_entry, x.values.shape))
            return
    assert_equal(got.values, picked(densified(grad_out).reshape(kept_shape), x))


@pytest.mark.parametrize("engine", ENGINES)
@given(sums())
def test_sum_tangent_and_double_grad_are_the_sum_of_the_direction(engine, case):
    x, attrs = case
    v = Sparse(x.pattern.copy(), whole_numbers(x.values.shape, 5))
    want = densified(v).sum(tuple(attrs["axis"]), keepdims=attrs["keepdims"])
    pushed = run("sum", "jvp", {"x": x, "tangent_x": v}, attrs=attrs, engine=engine)
    second = run("sum", "double-grad", {"x": x, "grad_x_grad": v}, attrs=attrs, engine=engine)
    for got in (pushed["tangent_out"], second["grad_out_grad"]):
        assert_equal(densified(got), want)
        if isinstance(got, Sparse):
            assert_same_pattern(got, pushed["out"])
    assert_equal(second["grad_x"].values, np.zeros(x.values.shape))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "program",
    [
        "to_dense(a) * w",
        "to_dense(a * w) ** 2",
        "to_dense(w[..., :1] * a) + mean(a)",
        "(a @ w.T) ** 2",
        "sum(a, axis=0) * w[0]",
        "sum(sum(a * w, axis=1) * w[:, 0]) ** 2",
        "to_dense(mean(a, axis=1, keepdims=True)) * w",
    ],
)
@settings(max_examples=25)
@given(a=sparse_tensors((4, 8)).filter(lambda a: a.pattern.sparse_dim))
@pytest.mark.slow
def test_programs_match_their_dense_form(engine, program, a):
    w, u = whole_numbers((4, 8), 1), whole_numbers((4, 8), 2)
    v = Sparse(a.pattern, whole_numbers(a.values.shape, 3))
    text, outputs = f"sum({program})", ["out", "grad_a", "grad_w"]
    for mode, more in [("grad", {}), ("double-grad", {"grad_a_grad": v, "grad_w_grad": u})]:
        inputs = {"a": a, "w": w} | more
        got = run(text, mode, inputs, engine=engine, outputs=outputs)
        want = run(text, mode, {k: densified(x) for k, x in inputs.items()}, outputs=outputs)
        assert_equal(got["out"], want["out"])
        assert_equal(got["grad_w"], want["grad_w"])
        assert_equal(got["grad_a"].values, picked(want["grad_a"], a))


@on_both_engines
def test_room_left_over_in_a_sum_takes_no_part(engine):
    """The sum has one entry, but room for two. Nothing may be read for the other."""
    a = coo((3, 2), [(0, 1), (2, 1)], [1.0, 2.0])
    got = run("sum(sum(a, axis=0) * w)", "grad", {"a": a, "w": [np.inf, 5.0]}, engine=engine)
    assert_equal(got["grad_w"], [0.0, 3.0])
    assert_equal(got["grad_a"].values, [5.0, 5.0])


@on_both_engines
@pytest.mark.parametrize("layout", ["csr", "coo"])
def test_large_sums_and_products_match_scipy(engine, layout):
    rng = np.random.default_rng(0)
    matrix = scipy.sparse.random_array((3000, 5000), density=0.03, rng=rng, format=layout)
    if layout == "csr":
        x = sparse.csr(matrix.shape, matrix.indptr, matrix.indices, matrix.data)
    else:
        x = sparse.coo(matrix.shape, np.array(matrix.coords), matrix.data)
    for axis in (0, 1):
        g = rng.random(matrix.shape[1 - axis])
        fields = {"attrs": {"axis": axis}, "outputs": ["out", "grad_x"], "engine": engine}
        got = run("sum", "grad", {"x": x, "grad_out": g}, **fields)
        np.testing.assert_allclose(densified(got["out"]), matrix.sum(axis), rtol=1e-12)
        assert_equal(got["grad_x"].values, g[matrix.tocoo().coords[1 - axis]])
    for w in (rng.random(3000), rng.random((3000, 19))):
        got = forward("a @ (a.T @ w)", {"a": x, "w": w}, engine=engine)
        np.testing.assert_allclose(got, matrix @ (matrix.T @ w), rtol=1e-12)


@on_both_engines
@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_sum_and_its_grad_take_every_dtype(engine, dtype):
    x = csr((3, 2), [(0, 1), (0, 1), (2, 0)], np.ones(3, dtype), "int32")
    fields = {"attrs": {"axis": 1}, "outputs": ["out", "grad_x"], "engine": engine}
    got = run("sum", "grad", {"x": x, "grad_out": np.int64([3, 9, 0])}, **fields)
    assert got["out"].values.tolist() == [2, 1]
    assert_equal(got["grad_x"].values, np.array([dtype == BOOL or 3] * 2 + [0], dtype))


def test_the_grad_of_a_sum_needs_no_values():
    x = sparse.coo((2, 2), np.int32([[1, 0], [0, 0]]), ShapeOnly(FLOAT32, (2,)))
    got = run("sum", "grad", {"x": x, "grad_out": [4.0, 6.0]}, attrs={"axis": 1})["grad_x"]
    assert_equal(got.values, np.float32([6, 4]))


def test_a_pattern_is_analysed_once_and_keeps_a_bounded_amount():
    pattern = coo((9, 9), [(1, 2)] * 10, np.ones(10)).pattern
    kept = [pattern.analysis(key, lambda: np.zeros(pattern.nbytes, bool)) for key in range(9)]
    assert pattern.analysis(8, lambda: np.zeros(1)) is kept[8]
    assert pattern.analysis(5, lambda: np.zeros(1)) is not kept[5]


def test_axis_cannot_broadcast_the_sparse_operand():
    with pytest.raises(ShapeMismatchError, match="sparse operand"):
        forward("multiply", {"x": coo((2,), [], []), "y": np.ones((2, 2))}, attrs={"axis": 0})


def test_a_tangent_must_have_the_indices_of_x():
    x, other = (coo((2, 2), [entry], [1.0]) for entry in [(0, 1), (1, 0)])
    for tangent in (other, densified(x)):
        with pytest.raises(ShapeMismatchError, match="indices of x"):
            run("sum", "jvp", {"x": x, "tangent_x": tangent})


@pytest.mark.parametrize(
    ("crow", "columns", "complaint"),
    [
        ([1, 1, 2], [0, 1], "must start at 0"),
        ([0, 2, 1], [0, 1], "must not go down"),
        ([0, 1, 1], [0, 1], "counts 1 entries"),
        ([0, 1, 2], [0, -1], r"col_indices\[1\] is -1"),
        ([0, 1, 2], [2**40, 0], "outside axis 1"),
    ],
)
def test_indices_are_checked_on_every_call(crow, columns, complaint):
    forward("sum", {"x": sparse.csr((2, 2**40), np.array([0, 1, 2]), np.array([0, 1]), np.ones(2))})
    with pytest.raises(InvalidTensorError, match=complaint) as refusal:
        forward("sum", {"x": sparse.csr((2, 2**40), np.array(crow), np.array(columns), np.ones(2))})
    assert refusal.value.field == "inputs.x"


def test_a_negative_int32_index_is_refused_on_an_axis_longer_than_int32():
    with pytest.raises(InvalidTensorError, match="is -1"):
        forward("sum", {"x": coo((2**40,), [(-1,)], [1.0], "int32")})


@pytest.mark.parametrize("shape", [(2**19, 3), (2**9, 2**10 - 1, 3), (2**18, 1, 3)])
def test_empty_rows_take_no_memory_beyond_the_estimate(shape):
    rows = [0, 2**14 - 1, 2**14, 2**14, np.prod(shape[:-1]) - 1]
    entries = [(*np.unravel_index(row, shape[:-1]), 2) for row in rows]
    job = prepare("sum", "forward", {"x": csr(shape, entries, np.ones(5))}, attrs={"axis": -1})
    tracemalloc.start()
    try:
        out = job.run(RunContext())["out"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= job.peak_bytes + 2**19
    assert entries_of(out) == sorted({entry[:-1] for entry in entries})
    assert_equal(out.values, [1.0, 1.0, 2.0, 1.0])


@on_both_engines
@pytest.mark.parametrize(
    ("x", "y_shape"),
    [
        (coo((3,), [(2,), (0,), (2,)], [1.0, 2.0, 3.0]), (3,)),
        (coo((3,), [(2,), (0,)], [1.0, 2.0]), (2, 3, 4)),
        (coo((2,), [(), ()], [[1.0, 2.0], [3.0, 4.0]], sparse_dim=0), (2, 3)),
        (csr((2, 3), [(0, 2), (1, 0), (1, 1)], [1.0, 2.0, 3.0]), (4, 2, 3, 5)),
        (csr((2, 2, 3), [(0, 0, 2), (1, 1, 0)], [1.0, 2.0]), (1, 3, 2)),
    ],
)
def test_sparse_products_take_vectors_and_dense_batches(engine, x, y_shape):
    """The product is linear in each side, so each gradient is that of a basis element."""
    y = whole_numbers(y_shape, 0)
    want = np.asarray(densified(x) @ y)
    inputs = {"x": x, "y": y, "grad_out": whole_numbers(want.shape, 1)}
    got = run("matmul", "grad", inputs, outputs=["out", "grad_x", "grad_y"], engine=engine)

    def slopes(shape, product):
        basis = np.eye(np.prod(shape)).reshape(-1, *shape)
        return np.reshape([np.sum(product(one) * inputs["grad_out"]) for one in basis], shape)

    assert_equal(got["out"], want)
    assert_equal(got["grad_x"].values, picked(slopes(x.shape, lambda one: one @ y), x))
    assert_equal(got["grad_y"], slopes(y_shape, lambda one: densified(x) @ one))


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
def test_a_large_sum_stores_just_the_columns_that_have_entries(index_dtype):
    rng = np.random.default_rng(0)
    indices = rng.integers(60_000, size=(2, 70_001)).astype(index_dtype)
    x = sparse.coo([60_000, 60_000], indices, np.ones(70_001))
    got = forward("sum", {"x": x}, attrs={"axis": 0}, engine="fused")
    columns, counts = np.unique(indices[1], return_counts=True)
    assert_equal(got.pattern.indices, columns[None])
    assert_equal(got.values, counts.astype(float))


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_a_column_that_only_one_thread_meets_is_stored(threads):
    columns = np.zeros(500_003, np.int32)
    rare = [0, 166_667, 166_668, 250_001, 250_002, 333_335, 333_336, 500_002]
    columns[rare] = 7 * np.arange(1, 9)
    x = sparse.coo([1, 100], np.stack([0 * columns, columns]), np.ones(len(columns)))
    got = forward("sum", {"x": x}, attrs={"axis": 0}, engine="fused", runtime=Runtime(threads))
    assert_equal(got.pattern.indices, 7 * np.arange(9, dtype=np.int32)[None])
    assert_equal(got.values, [499_995.0] + [1.0] * 8)
