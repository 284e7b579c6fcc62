"""The choice of device, the pool, the pattern cache and failures, on emulated GPUs."""

import weakref
from dataclasses import replace

import numpy as np
import pytest

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.cuda import steps
from gradwire_ops.backends.cuda.codegen import passes
from gradwire_ops.errors import (
    DeviceUnavailableError,
    OverBudgetError,
    OverloadedError,
    StoppedError,
)
from gradwire_ops.run.selftest import failures_on
from gradwire_ops.tensor.dense import ShapeOnly
from gradwire_ops.tensor.dtypes import FLOAT32
from gradwire_ops.tensor.values import device_of
from tests.cuda.calls import answer, call_of, forward
from tests.cuda.emulator.driver import EmulatedGpu
from tests.cuda.suites.kernels import whole_numbers
from tests.cuda.suites.library import random_sparse
from tests.cuda.suites.residence import MIB, mebibytes
from tests.ops.running import assert_equal

pytestmark = pytest.mark.cuda

SQUARE = np.ones((1024, 1024), "float32")


def place(runtime, program, inputs, **fields):
    call = call_of(program, "forward", inputs, **{"device": "auto", **fields})
    return runtime.prepare(call).device


def test_gpus_are_listed_and_named_by_number(start_runtime):
    first, second = EmulatedGpu(MIB), EmulatedGpu(2 * MIB)
    runtime = start_runtime(first, second)
    assert [(d.name, d.memory) for d in runtime.devices[1:]] == [("gpu:0", MIB), ("gpu:1", 2 * MIB)]
    assert runtime.gpu_absence is None
    assert_equal(forward(runtime, "x + 1", {"x": np.ones(2)}, device="gpu:1"), [2.0, 2.0])
    assert second.sources
    assert not first.sources
    with pytest.raises(DeviceUnavailableError, match="no gpu:2; this server has gpu:0, gpu:1"):
        place(runtime, "x", {"x": 1.0}, device="gpu:2")


def test_auto_takes_a_gpu_when_the_work_outweighs_the_copies(runtime):
    assert place(runtime, "x @ x", {"x": SQUARE}) == "gpu:0"
    assert place(runtime, "sum(exp(x[:, None] * x))", {"x": np.ones(4000)}) == "gpu:0"
    assert place(runtime, "x @ x", {"x": SQUARE[:9, :9]}) == "cpu"
    assert place(runtime, "x + 1", {"x": SQUARE}) == "cpu"
    assert place(runtime, "solve(x, x)", {"x": SQUARE}) == "gpu:0"
    assert place(runtime, "x @ x", {"x": ShapeOnly(FLOAT32, SQUARE.shape)}, dry_run=True) == "gpu:0"


def test_auto_stays_on_the_cpu_when_the_gpu_is_too_small(start_runtime):
    assert place(start_runtime(max_gpu_memory=MIB), "x @ x", {"x": SQUARE}) == "cpu"


def test_auto_runs_where_most_stored_bytes_are(start_runtime):
    runtime = start_runtime(EmulatedGpu(), EmulatedGpu())
    x, y = whole_numbers(3), whole_numbers((2, 3))
    inputs = {"x": runtime.keep(x, "gpu:0"), "y": runtime.keep(y, "gpu:1")}
    assert place(runtime, "x + y", inputs) == "gpu:1"
    assert place(runtime, "x + y", inputs, device="gpu") == "gpu:1"
    assert place(runtime, "x + y", inputs | {"y": y}) == "gpu:0"
    assert place(runtime, "x + y", inputs | {"y": y}, stored=frozenset("xy")) == "cpu"
    assert place(runtime, "x @ x", {"x": SQUARE}, stored=frozenset("x")) == "cpu"
    for device in ("auto", "cpu", "gpu:0"):
        assert_equal(forward(runtime, "x + y", inputs, device=device), x + y)
    assert device_of(runtime.keep(inputs["x"], "gpu:1")) == "gpu:1"
    assert_equal(runtime.keep(inputs["x"], "cpu"), x)


def test_a_call_on_stored_tensors_never_takes_the_quick_path(runtime):
    call = call_of("x + 1", "forward", {"x": np.ones(2)}, device="cpu")
    answer(runtime, call)
    assert runtime.prepare_quick(call) is not None
    assert (
        runtime.prepare_quick(replace(call, inputs={"x": runtime.keep(np.ones(2), "gpu")})) is None
    )


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_stored_indices_are_uploaded_once_and_freed_with_their_tensor(start_runtime, layout):
    gpu = EmulatedGpu()
    runtime = start_runtime(gpu)
    inputs = {"x": runtime.keep(random_sparse(layout), "gpu"), "w": np.ones((30, 2))}
    call = call_of("sum(tanh(x @ w))", "grad", inputs, outputs=["grad_w"])
    first = answer(runtime, call)["grad_w"]
    gpu.uploads.clear()
    assert_equal(answer(runtime, call)["grad_w"], first)
    assert gpu.uploads == [inputs["w"].nbytes]
    del inputs["x"]
    assert runtime._devices.gpus["gpu:0"].pool.used_bytes == 0


def test_cached_indices_give_way_to_a_request(start_runtime):
    runtime = start_runtime(max_gpu_memory=5 * MIB)
    stored = runtime.keep(random_sparse("coo", nnz=MIB // 16), "gpu")
    forward(runtime, "x @ w", {"x": stored, "w": np.ones(30)})
    assert runtime._devices.gpus["gpu:0"].pool.used_bytes > MIB
    assert_equal(forward(runtime, "-x", {"x": mebibytes(2)}), -mebibytes(2))


def test_a_requests_own_stored_inputs_count_against_it(start_runtime):
    runtime = start_runtime(max_gpu_memory=3 * MIB)
    stored = runtime.keep(random_sparse("coo", nnz=MIB // 16), "gpu")
    with pytest.raises(OverBudgetError):
        forward(runtime, "x @ w", {"x": stored, "w": np.ones(30)})


def test_the_pool_reuses_blocks_stays_within_its_limit_and_is_freed(start_runtime):
    gpu = EmulatedGpu()
    runtime = start_runtime(gpu, max_gpu_memory=3 * MIB)
    for size in (0.5, 0.7, 1.0, 1.4, 0.3):
        forward(runtime, "-x", {"x": mebibytes(size)})
        held = gpu.allocated
        forward(runtime, "-x", {"x": mebibytes(size)})
        assert gpu.allocated == held <= 3 * MIB
    stored = runtime.keep(np.ones(3), "gpu")
    runtime.close()
    del stored
    assert gpu.allocated == 0


def test_a_gpu_that_another_process_has_filled_is_overloaded(start_runtime):
    gpu = EmulatedGpu()
    runtime = start_runtime(gpu)
    gpu.memory = 3 * MIB
    with pytest.raises(OverloadedError, match="gpu:0 is full"):
        forward(runtime, "-x", {"x": mebibytes(2)})
    assert_equal(forward(runtime, "-x", {"x": mebibytes(1.5)}), -mebibytes(1.5))
    assert runtime.fault is None


def test_a_fatal_error_is_reported_and_spares_the_other_devices(start_runtime):
    gpu = EmulatedGpu()
    runtime = start_runtime(gpu, EmulatedGpu())
    gpu.fault = "an illegal memory access was encountered"
    for _ in range(2):
        with pytest.raises(OverloadedError, match="needs a restart"):
            forward(runtime, "-x", {"x": np.ones(1)})
        gpu.fault = None
    assert runtime.fault == "gpu:0: an illegal memory access was encountered"
    for device in ("cpu", "gpu:1"):
        assert_equal(forward(runtime, "-x", {"x": np.ones(1)}, device=device), [-1.0])


def test_the_emulator_faults_on_a_misaligned_pack(start_runtime, monkeypatch):
    monkeypatch.setattr("gradwire_ops.backends.cuda.codegen.launch.lanes_of", lambda launch: 2)
    with pytest.raises(OverloadedError, match="misaligned"):
        forward(start_runtime(), "-x[1:]", {"x": np.ones(9)})


def test_little_is_queued_ahead_of_the_stop_flag(start_runtime, monkeypatch):
    context, launched = RunContext(), []

    class StoppingGpu(EmulatedGpu):
        def launch(self, kernel, blocks, words):
            launched.append(kernel)
            self._queue(context.stop.stop)

    monkeypatch.setattr(steps, "_MOST_QUEUED", 1)
    job = start_runtime(StoppingGpu()).prepare(call_of("softmax", "forward", {"x": np.ones(9)}))
    with pytest.raises(StoppedError):
        job.run(context)
    assert len(launched) == 1


def test_no_kernel_is_compiled_after_the_stop_flag(start_runtime):
    context = RunContext()

    class StoppingGpu(EmulatedGpu):
        def compile(self, source):
            context.stop.stop()
            return super().compile(source)

    gpu = StoppingGpu()
    # One step, whose reduction takes two kernels.
    job = start_runtime(gpu).prepare(call_of("sum", "forward", {"x": np.ones(2**18)}))
    with pytest.raises(StoppedError):
        job.run(context)
    assert len(gpu.sources) == 1


def test_a_small_copy_keeps_its_source_and_is_waited_for(start_runtime):
    with start_runtime()._devices.gpus["gpu:0"].session() as session:
        sent = np.arange(5.0)
        memory, source = session.upload(sent), weakref.ref(sent)
        del sent
        assert source() is not None
        assert_equal(session.download(np.zeros(5), memory.address), np.arange(5.0))
    assert source() is None


def test_teams_of_every_size_reduce_alike(start_runtime, monkeypatch):
    """A GPU is filled by tensors too large to emulate, so here it is made to seem small."""
    x = whole_numbers((70, 520), "float32")
    for threads in (16, 128, 1024, 8192):
        monkeypatch.setattr(passes, "FULL_GPU", threads)
        runtime = start_runtime()
        for axis in (0, 1):
            assert_equal(forward(runtime, "sum", {"x": x}, attrs={"axis": axis}), x.sum(axis))


def test_a_new_size_or_number_compiles_nothing(start_runtime):
    gpu = EmulatedGpu()
    runtime = start_runtime(gpu)
    for length, rate in [(5, 0.5), (1000, 0.25), (1001, 2.0)]:
        forward(runtime, "x - rate * x", {"x": np.ones(length), "rate": rate})
    assert len(gpu.sources) == 1


def test_the_self_test_passes_a_sound_gpu_and_names_what_a_faulty_one_gets_wrong(start_runtime):
    class Forgetful(EmulatedGpu):
        def multiply(self, product):
            super().multiply(product._replace(inner=product.inner - 1))

    runtime = start_runtime(EmulatedGpu(), Forgetful())
    assert failures_on(runtime, "gpu:0") == []
    assert failures_on(runtime, "gpu:1") == [
        f"matrix products, {name} engine: wrong grad_x, grad_y" for name in ("fused", "reference")
    ]
