"""Kernels that the CPU runs together, on one block of rows at a time."""

import tracemalloc

import numpy as np
import pytest

from gradwire_ops.backends.context import RunContext
from gradwire_ops.run.runtime import Runtime
from tests.ops.running import assert_equal, explain, forward, prepare, run
from tests.ops.sparse_tensors import whole_numbers
from tests.ops.test_engines_agree import assert_agree

TOP = "max(x, axis=1, keepdims=True)"


def is_swept(program, mode, inputs):
    return bool(explain(program, mode, inputs).each("rows"))


@pytest.mark.parametrize("shape", [(1031, 1031), (2**11, 2**10), (40_003, 17), (200_003, 3)])
@pytest.mark.parametrize(
    ("formula", "swept"),
    [
        (f"x - sum(x - {TOP}, axis=1, keepdims=True)", True),
        (f"sum(x * {TOP}, axis=0)", None),
        (f"sum(max(x - {TOP} * x, axis=1))", True),
        (f"flip(x, 1) * {TOP}", True),
        (f"max(x * {TOP}, axis=1) * sum(x, axis=1)", True),
        (f"sum(x * 1j * {TOP}, axis=1, keepdims=True) * x", True),
        # Each of these needs rows that a block would not have finished.
        (f"x - flip({TOP}, 0)", False),
        (f"x - roll({TOP}, -1, 0)", False),
        (f"x - {TOP}[-1]", False),
        (f"x - take({TOP}, flip(arange(x.shape[0])), axis=0)", False),
        ("x - max(x, axis=0)", False),
        ("x - max(x)", False),
    ],
)
@pytest.mark.grid(fast_one_in=3)
def test_blocks_give_what_numpy_does(shape, formula, swept):
    x = whole_numbers(shape, 0) + np.arange(shape[0])[:, None] % 7
    got = forward(formula, {"x": x}, engine="fused", runtime=Runtime(threads=3))
    assert_equal(got, eval(formula, vars(np) | {"x": x}))
    # Rows of 3 may be looped over as columns instead.
    if shape[1] > 3 or not swept:
        assert swept in (None, is_swept(formula, "forward", {"x": x}))


def test_a_column_read_as_a_row_waits_for_all_of_it():
    x = whole_numbers((1024, 1024), 0) + np.arange(1024)[:, None]
    got = forward("x - max(x, axis=1)", {"x": x}, engine="fused", runtime=Runtime())
    assert_equal(got, x - x.max(axis=1))
    assert not is_swept("x - max(x, axis=1)", "forward", {"x": x})


@pytest.mark.parametrize("program", ["layer_norm(x)", "softmax(x) * y", "var(x, axis=1)"])
def test_a_sweep_is_repeatable_and_within_its_estimate(program):
    x, y = np.random.default_rng(0).standard_normal((2, 2100, 1024), np.float32)
    inputs = {"x": x, "y": y[0]} if "* y" in program else {"x": x}
    inputs["grad_out"] = y[:, 0].copy() if "var" in program else y
    want = run(program, "grad", inputs, engine="fused", runtime=Runtime(threads=1))
    job = prepare(program, "grad", inputs, engine="fused", runtime=Runtime(threads=5))
    got = job.run(RunContext())
    assert is_swept(program, "grad", inputs)
    assert all(got[name].tobytes() == want[name].tobytes() for name in want)
    assert_agree(program, "grad", inputs)
    tracemalloc.start()
    try:
        job.run(RunContext())
        assert tracemalloc.get_traced_memory()[1] <= job.peak_bytes + 2**18
    finally:
        tracemalloc.stop()


def test_what_only_a_sweep_reads_is_never_whole_in_memory():
    x = np.ones((4096, 1024), np.float32)
    inputs = {"x": x, "grad_out": x}
    job = prepare("layer_norm(x)", "grad", inputs, engine="fused", runtime=Runtime(threads=2))
    assert job.peak_bytes < 1.1 * x.nbytes


def test_a_reductions_tables_do_not_grow_with_the_rows():
    program = "c = x - mean(x, axis=1, keepdims=True); sum(square(c[:, None] - y), axis=(0, 2))"
    y = np.ones((1024, 16), np.float32)
    few, many = (
        prepare(program, "forward", {"x": np.ones((rows, 16), np.float32), "y": y}).peak_bytes
        for rows in (2**16, 2**20)
    )
    assert many < 1.25 * few


def test_a_few_costly_rows_are_left_for_all_threads_to_share():
    program = "sum(sin((x - mean(x, axis=1, keepdims=True))[:, :, None] * y))"
    inputs = {"x": np.ones((5, 55_000), np.float32), "y": np.ones(2048, np.float32)}
    assert not is_swept(program, "forward", inputs)


SERVING = Runtime(threads=3, own_blas=True)


@pytest.mark.parametrize(
    ("formula", "joined"),
    [
        ("x.T @ (x @ v * y)", 2),
        ("(y - v @ x.T) @ x", 2),
        ("x[:, 1:21].T @ maximum(x[:, 3:] @ w[3:], 0)", 2),
        ("max(x @ w.T.T, axis=1) * sum(v) + x @ (v * 2)", 2),
        ("sum((b - 1) @ w * b[:, :, :20], axis=2)", 1),
        ("b.mT @ (b * 2)", 1),
        # Each of these needs rows that a block would not have finished.
        ("x.T @ flip(x @ v, 0)", None),
        ("x @ (x.T @ y)", None),
        ("x.T @ (x @ v - max(x @ v))", None),
        ("flip(b - 1, 0) @ (b.mT @ b)", None),
    ],
)
def test_products_in_blocks_give_what_numpy_does(formula, joined):
    names = compile(formula, "", "eval").co_names
    shapes = {"x": (9001, 37), "y": (9001,), "v": (37,), "w": (37, 20), "b": (19, 301, 37)}
    inputs = {k: whole_numbers(shape, 0) for k, shape in shapes.items() if k in names}
    got = forward(formula, inputs, engine="fused", runtime=SERVING)
    assert_equal(got, eval(formula, vars(np) | inputs))
    blocks = explain(formula, "forward", inputs, runtime=SERVING).each("rows")
    products = [step for block in blocks for step in block.steps if step.kind == "library"]
    assert joined in (None, len(products))


def test_a_regression_reads_its_data_once_and_repeats_its_bits():
    rng, program = np.random.default_rng(0), "sum(softplus(x @ w)) + sum(w * w)"
    inputs = {"x": rng.normal(size=(20_003, 30)), "w": rng.normal(size=30)}
    (block,) = explain(program, "grad", inputs, SERVING, outputs=["grad_w"]).each("rows")
    assert [step.kind for step in block.steps] == ["library", "kernel", "library"]
    one, three = (
        run(program, "grad", inputs, outputs=["grad_w"], engine="fused", runtime=runtime)["grad_w"]
        for runtime in (Runtime(threads=1, own_blas=True), SERVING)
    )
    x, w = inputs.values()
    np.testing.assert_allclose(one, x.T @ (1 / (1 + np.exp(-x @ w))) + 2 * w, 1e-11)
    assert one.tobytes() == three.tobytes()


def test_a_product_in_blocks_is_given_an_aligned_copy():
    """Some of OpenBLAS's kernels crash on anything else."""
    aligned = np.ones((9001, 24))
    shifted = np.frombuffer(bytes(aligned.nbytes + 1), offset=1).reshape(aligned.shape)
    peaks = [
        prepare("x.T @ (x @ w * 2)", "forward", {"x": x, "w": aligned[0]}, SERVING).peak_bytes
        for x in (aligned, shifted)
    ]
    assert peaks[1] - peaks[0] == aligned.nbytes
