"""Calls over the whole catalogue, and comparisons of a GPU's answers with the CPU's."""

from dataclasses import replace

import numpy as np
import pytest

from gradwire_ops.backends.context import RunContext
from gradwire_ops.catalog.declaring.sampling import draw_inputs
from gradwire_ops.catalog.registry import OPS_AND_ALIASES
from gradwire_ops.program.parse import parse_program
from gradwire_ops.run.call import Call
from gradwire_ops.tensor.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INEXACT,
    component,
)
from gradwire_ops.tensor.sparse import Sparse
from tests.cases.loading import assert_same_tensor
from tests.ops.running import DENSE_OPS, ENGINES, RUNTIME, with_one_result

DISTINCT_OPS = [op for op in DENSE_OPS if not op.in_place]
# Half types are computed in float32, so two devices differ by one rounding at most.
RTOL = {FLOAT16: 2**-10, BFLOAT16: 2**-7, FLOAT32: 2e-5, FLOAT64: 1e-13}

on_both_engines = pytest.mark.parametrize("engine", ENGINES)


def call_of(target, mode, inputs, **fields):
    found = OPS_AND_ALIASES.get(target) or parse_program(target)
    return Call(found, mode, inputs, **{"device": "gpu", **fields})


def answer(runtime, call):
    job = runtime.prepare(call)
    assert call.device == "auto" or job.device.startswith(call.device)
    assert call.engine in ("auto", job.engine)
    return job.run(RunContext())


def forward(runtime, target, inputs, **fields):
    return answer(runtime, call_of(target, "forward", inputs, **fields))["out"]


def assert_agrees_with_cpu(runtime, call):
    wanted = answer(RUNTIME, replace(call, device="cpu", engine="reference"))
    for name, got in answer(runtime, call).items():
        want = wanted[name]
        rtol = RTOL.get(component(want.dtype), 0)
        sizes = np.abs((want.values if isinstance(want, Sparse) else want).astype(complex))
        assert_same_tensor(got, want, rtol, rtol * sizes[np.isfinite(sizes)].max(initial=1))


def sample_calls(op, sample, dtype, **fields):
    """One for each mode that the op has at this dtype."""
    rng = np.random.default_rng(3)
    inputs = draw_inputs(op, sample, dtype, rng)
    target, attrs = with_one_result(op, sample)
    call = call_of(target, "forward", inputs, attrs=attrs, **fields)
    yield call
    if not op.differentiable or dtype not in INEXACT:
        return
    out = RUNTIME.prepare(replace(call, device="cpu", dry_run=True)).outputs["out"]
    if out.dtype not in INEXACT:
        return

    def like(tensor):
        return np.asarray(rng.uniform(-1, 1, tensor.shape)).astype(tensor.dtype)

    varied = {name: like(x) for name, x in inputs.items() if x.dtype in INEXACT}
    seed = {"grad_out": like(out)}
    for mode, extra in {
        "grad": seed,
        "double-grad": seed | {f"grad_{name}_grad": x for name, x in varied.items()},
        "jvp": {f"tangent_{name}": x for name, x in varied.items()},
    }.items():
        yield replace(call, mode=mode, inputs=inputs | extra)


def catalogue_calls(op, **fields):
    """Every mode: of each sample in float32, and of the first sample in each other dtype."""
    for sample in op.samples:
        yield from sample_calls(op, sample, FLOAT32, **fields)
    for dtype in op.dtypes:
        if dtype != FLOAT32 and (op.name, dtype) != ("subtract", BOOL):
            yield from sample_calls(op, op.samples[0], dtype, **fields)
