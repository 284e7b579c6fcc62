"""What the catalogue generates is CUDA that NVRTC compiles, with the instructions we meant."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest

from gradwire_ops.backends.cpu.runtime.workers import usable_cores
from gradwire_ops.backends.cuda.device import nvrtc
from tests.cases.loading import ANSWERED
from tests.cuda.calls import DISTINCT_OPS, call_of, catalogue_calls
from tests.cuda.emulator.compiler import batched
from tests.cuda.emulator.machine import kernels_of
from tests.cuda.suites.conformance import gpu_call
from tests.ops.running import ENGINES

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(find_spec("cupy") is None, reason="needs the cuda-test extra"),
]

FAMILIES = sorted({op.family for op in DISTINCT_OPS})
BATCH = 50
# Many ops generate the same kernel.
compiled = set()


def assert_compile(sources):
    assert sources
    fresh = [source for source in sources if source not in compiled]
    programs = [batched(fresh[start : start + BATCH]) for start in range(0, len(fresh), BATCH)]
    with ThreadPoolExecutor(min(usable_cores(), 8)) as threads:
        builds = [threads.submit(nvrtc.compile_for, p, sm) for p in programs for sm in (80, 90)]
    assert all(build.result().startswith(b"\x7fELF") for build in builds)
    compiled.update(fresh)


def ptx_of(*calls):
    unknown = max(nvrtc.architectures()) + 1
    return nvrtc.compile_for(batched(kernels_of(calls)), unknown).decode()


@pytest.mark.grid
def test_the_conformance_cases_compile(sampled):
    cases = sampled(ANSWERED, "nvrtc")
    assert_compile(kernels_of(gpu_call(case, engine) for case in cases for engine in ENGINES))


@pytest.mark.grid
@pytest.mark.parametrize("family", FAMILIES)
def test_the_catalogue_compiles(family, monkeypatch, sampled):
    # Thousands of kernels: optimising them would double the time.
    monkeypatch.setattr(nvrtc, "_OPTIONS", (*nvrtc._OPTIONS, "--Ofast-compile=max"))
    by_op = {op.name: list(catalogue_calls(op)) for op in DISTINCT_OPS if op.family == family}
    assert_compile(
        kernels_of(call for name in by_op for call in sampled(by_op[name], name, one_in=16))
    )


def test_threads_may_race_to_the_first_compile():
    script = (
        "from concurrent.futures import ThreadPoolExecutor\n"
        "from gradwire_ops.backends.cuda.device.nvrtc import compile_for\n"
        "list(ThreadPoolExecutor(2).map(compile_for, ['#include <loops.cuh>'] * 4, [80] * 4))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_contiguous_tensors_move_sixteen_bytes_at_a_time():
    x = np.ones(99, "float32")
    ptx = ptx_of(call_of("maximum", "grad", {"x": x, "y": x, "grad_out": x}))
    assert len(re.findall(r"ld\.global\S*\.(?:v4\.[bfu]32|v2\.[bu]64)", ptx)) == 3
    assert len(re.findall(r"st\.global\S*\.(?:v4\.[bfu]32|v2\.[bu]64)", ptx)) == 2


def test_nothing_is_contracted_flushed_or_atomic():
    x, i = np.ones((5000, 3), "float32"), np.zeros(5000, int)
    ptx = ptx_of(call_of("index_add(x, i, x * x + x / sum(x))", "forward", {"x": x, "i": i}))
    assert "mul.rn.f32" in ptx
    assert "div.rn.f32" in ptx
    assert not re.search(r"\bfma\.|\.ftz\b|\.approx\b|\batom\.|\bred\.", ptx)
