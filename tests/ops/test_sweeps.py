"""Kernels that the CPU runs together, on one block of rows at a time."""

import tracemalloc

import numpy as np
import pytest

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.cpu.runtime import blocking
from gradwire_ops.run.runtime import Runtime
from tests.ops.running import assert_equal, forward, prepare, run
from tests.ops.sparse_tensors import whole_numbers
from tests.ops.test_engines_agree import assert_agree
from tests.ops.test_fusion import random_program

TOP = "max(x, axis=1, keepdims=True)"


@pytest.fixture
def sweeps(monkeypatch):
    """The sweeps that have been planned."""
    planned, joined = [], blocking._joined

    def record(launches):
        steps = joined(launches)
        planned.extend(step for step in steps if isinstance(step, blocking.Blocked))
        return steps

    monkeypatch.setattr(blocking, "_joined", record)
    return planned


@pytest.mark.parametrize("shape", [(1031, 1031), (2**11, 2**10), (200_003, 3)])
@pytest.mark.parametrize(
    ("formula", "is_swept"),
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
def test_blocks_give_what_numpy_does(sweeps, shape, formula, is_swept):
    x = whole_numbers(shape, 0) + np.arange(shape[0])[:, None] % 7
    got = forward(formula, {"x": x}, engine="fused", runtime=Runtime(threads=3))
    assert_equal(got, eval(formula, vars(np) | {"x": x}))
    assert is_swept in (None, bool(sweeps))


def test_a_column_read_as_a_row_waits_for_all_of_it(sweeps):
    x = whole_numbers((1024, 1024), 0) + np.arange(1024)[:, None]
    got = forward("x - max(x, axis=1)", {"x": x}, engine="fused", runtime=Runtime())
    assert_equal(got, x - x.max(axis=1))
    assert not sweeps


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 80))]
)
def test_random_programs_in_tiny_blocks_agree_with_the_reference(monkeypatch, seed):
    monkeypatch.setattr(blocking, "_WORTH_BLOCKING", 0)
    monkeypatch.setattr(blocking, "_BLOCK_BYTES", 2**16)
    rng = np.random.default_rng(seed)
    x, y, g = rng.uniform(-1, 1, (3, *[(67, 5, 19), (150, 6, 4)][seed % 2]))
    inputs = {"x": x, "y": y, "i": rng.integers(-4, 4, 21), "grad_out": g}
    program = random_program(seed).replace("t2 = ", "t2 = layer_norm(t1) + ")
    assert_agree(program, "grad", inputs, Runtime(threads=3))


@pytest.mark.parametrize("program", ["layer_norm(x)", "softmax(x) * y", "var(x, axis=1)"])
def test_a_sweep_is_repeatable_and_within_its_estimate(sweeps, program):
    x, y = np.random.default_rng(0).standard_normal((2, 2100, 1024), np.float32)
    inputs = {"x": x, "y": y[0]} if "* y" in program else {"x": x}
    inputs["grad_out"] = y[:, 0].copy() if "var" in program else y
    want = run(program, "grad", inputs, engine="fused", runtime=Runtime(threads=1))
    job = prepare(program, "grad", inputs, engine="fused", runtime=Runtime(threads=5))
    got = job.run(RunContext())
    assert sweeps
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


def test_a_few_costly_rows_are_left_for_all_threads_to_share(sweeps):
    program = "sum(sin((x - mean(x, axis=1, keepdims=True))[:, :, None] * y))"
    inputs = {"x": np.ones((5, 55_000), np.float32), "y": np.ones(2048, np.float32)}
    prepare(program, "forward", inputs, runtime=Runtime())
    assert not sweeps
