"""Tensors that stay on a GPU, and the limit on its memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gradwire_ops.backends.context import RunContext, allocate_fresh
from gradwire_ops.backends.cuda.device import staging
from gradwire_ops.errors import OverBudgetError, OverloadedError, StoppedError
from gradwire_ops.tensor.dtypes import ALL
from gradwire_ops.tensor.values import device_of, to_host
from tests.cases.loading import assert_same_tensor
from tests.cuda.calls import answer, call_of, forward, on_both_engines
from tests.cuda.suites.kernels import whole_numbers
from tests.cuda.suites.library import random_sparse
from tests.ops.running import RUNTIME, assert_equal

MIB = 2**20


def mebibytes(count):
    return np.ones(int(count * MIB) // 8)


class Residence:
    @pytest.mark.parametrize("dtype", ALL, ids=str)
    def test_a_stored_tensor_comes_back_as_it_went(self, runtime, dtype):
        grid = whole_numbers((3, 5), int).astype(dtype)
        for x in (grid, grid.T, grid[:0], grid[0, 0, ...]):
            kept = runtime.keep(x, "gpu")
            assert device_of(kept) == "gpu:0"
            assert_same_tensor(to_host(kept), x, 0, 0)

    @pytest.mark.parametrize("nbytes", [staging.DIRECT + 1, staging.PIECE, 3 * staging.PIECE + 5])
    def test_large_copies_go_through_staging_intact(self, runtime, nbytes):
        x = np.frombuffer(np.random.default_rng(0).bytes(nbytes), np.uint8)
        assert to_host(runtime.keep(x, "gpu")).tobytes() == x.tobytes()

    @on_both_engines
    def test_kept_outputs_stay_and_serve_as_inputs(self, runtime, engine):
        x = whole_numbers(9, "float32")
        program, keep = "a = x * 2; b = a[1:]; c = a + 1; return a, b, c, x", frozenset("bx")
        got = answer(runtime, call_of(program, "forward", {"x": x}, keep=keep, engine=engine))
        assert [device_of(got[name]) for name in "abcx"] == ["cpu", "gpu:0", "cpu", "gpu:0"]
        assert_equal(forward(runtime, "x + 1", {"x": got["b"]}), 2 * x[1:] + 1)
        assert_equal(forward(runtime, "x + 1", {"x": got["x"]}, device="cpu"), x + 1)

    @pytest.mark.parametrize("layout", ["coo", "csr"])
    def test_a_stored_sparse_tensor_gives_a_stored_sum(self, runtime, layout):
        x = random_sparse(layout, (40, 3000))
        kept = {"x": runtime.keep(x, "gpu")}
        want = forward(RUNTIME, "sum", {"x": x}, attrs={"axis": 0}, device="cpu")
        for _ in range(2):
            got = forward(runtime, "sum", kept, attrs={"axis": 0}, keep=frozenset(["out"]))
            assert device_of(got) == "gpu:0"
            assert_same_tensor(to_host(runtime.keep(got, "auto")), want, 0, 0)

    def test_outputs_land_in_the_callers_memory(self, runtime):
        lent = []

        def allocate(nbytes):
            lent.append(allocate_fresh(nbytes))
            return lent[-1]

        job = runtime.prepare(call_of("exp(x) + 1", "forward", {"x": mebibytes(1)}))
        out = job.run(RunContext(allocate))["out"]
        assert [np.shares_memory(out, block) for block in lent] == [True]
        assert job.peak_bytes == MIB

    def test_a_raised_stop_flag_ends_the_run(self, runtime):
        context = RunContext()
        context.stop.stop()
        with pytest.raises(StoppedError):
            runtime.prepare(call_of("x + 1", "forward", {"x": np.ones(3)})).run(context)

    def test_workers_do_not_disturb_one_another(self, runtime):
        w = whole_numbers((64, 64))
        stored = runtime.keep(w, "gpu")

        def check(seed):
            x = whole_numbers((600, 64), seed=seed)
            got = forward(runtime, "cumsum(x @ w + 1, axis=1)", {"x": x, "w": stored})
            return np.array_equal(got, (x @ w + 1).cumsum(1))

        with ThreadPoolExecutor(6) as workers:
            assert all(workers.map(check, range(24)))

    @on_both_engines
    def test_what_can_never_fit_is_over_budget(self, start_runtime, engine):
        runtime = start_runtime(max_gpu_memory=3 * MIB)
        with pytest.raises(OverBudgetError, match="max-gpu-memory"):
            runtime.prepare(call_of("x + x", "forward", {"x": mebibytes(2)}, engine=engine))
        with pytest.raises(OverBudgetError, match="max-gpu-memory"):
            runtime.keep(mebibytes(4), "gpu")
        assert_equal(forward(runtime, "-x", {"x": mebibytes(1.5)}, engine=engine), -mebibytes(1.5))

    def test_a_sort_that_cannot_fit_is_over_budget_too(self, start_runtime):
        runtime = start_runtime(max_gpu_memory=3 * MIB)
        ids = np.zeros(MIB // 4, "int8")
        job = runtime.prepare(call_of("index_add(x, i, i)", "forward", {"x": ids[:2], "i": ids}))
        with pytest.raises(OverBudgetError) as held:
            job.run(RunContext())
        assert_equal(forward(runtime, "-x", {"x": mebibytes(1.5)}), -mebibytes(1.5))
        assert "gpu:0" in held.value.detail

    def test_memory_held_by_others_is_overloaded_until_they_let_go(self, start_runtime):
        runtime = start_runtime(max_gpu_memory=3 * MIB)
        stored = runtime.keep(mebibytes(1.5), "gpu")
        with pytest.raises(OverloadedError, match="delete tensors"):
            forward(runtime, "-x", {"x": mebibytes(1)})
        del stored
        small = runtime.keep(np.ones(1), "gpu")
        assert_equal(forward(runtime, "x * y", {"x": mebibytes(1.4), "y": small}), mebibytes(1.4))
