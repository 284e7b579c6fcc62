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
