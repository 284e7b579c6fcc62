"""Generated kernels against the reference engine, over the whole catalogue."""

from dataclasses import replace

import numpy as np
import pytest

from gradwire_ops.backends.cpu.codegen.jit import host_target
from gradwire_ops.backends.cpu.runtime import linker
from gradwire_ops.catalog.declaring.sampling import draw_inputs
from gradwire_ops.catalog.registry import OPS
from gradwire_ops.errors import UnsupportedDtypeError
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.tensor import dtypes
from gradwire_ops.tensor.dtypes import BFLOAT16, BOOL, COMPLEXES, FLOAT16, FLOAT32, FLOAT64, INEXACT
from tests.ops.running import (
    DENSE_OPS,
    ENGINES,
    RUNTIME,
    assert_equal,
    forward,
    op_name,
    run,
    run_sample,
    with_one_result,
)

# Half types are computed in float32, so the engines differ by a rounding at most.
RTOL = {FLOAT16: 2**-10, BFLOAT16: 2**-7, FLOAT32: 2e-5, FLOAT64: 1e-13}
DISTINCT = [op for op in DENSE_OPS if not op.in_place]


def assert_agree(target, mode, inputs, runtime=RUNTIME, **fields):
    want, got = (run(target, mode, inputs, engine=e, runtime=runtime, **fields) for e in ENGINES)
    for name in want:
        if want[name].dtype not in INEXACT:
            assert_equal(got[name], want[name])
            continue
        wide = complex if want[name].dtype in COMPLEXES else float
        expected, rtol = want[name].astype(wide), RTOL[dtypes.component(want[name].dtype)]
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(
            got[name].astype(wide), expected, rtol, rtol * scale, err_msg=name
        )


def compare(op, sample, dtype, modes, runtime=RUNTIME):
    rng = np.random.default_rng(3)
    inputs = draw_inputs(op, sample, dtype, rng)
    out = run_sample(op, sample, "forward", inputs)["out"]
    varied = {k: rng.uniform(-1, 1, x.shape) for k, x in inputs.items() if x.dtype in INEXACT}
    seed = {"grad_out": rng.uniform(-1, 1, out.shape)}
    extras = {
        "forward": {},
        "grad": seed,
        "double-grad": seed | {f"grad_{k}_grad": v for k, v in varied.items()},
        "jvp": {f"tangent_{k}": v for k, v in varied.items()},
    }
    for mode in modes if op.differentiable and dtype in INEXACT else ["forward"]:
        real = dtypes.component(dtype)
        sent = inputs | {k: np.asarray(v).astype(real) for k, v in extras[mode].items()}
        target, attrs = with_one_result(op, sample)
        assert_agree(target, mode, sent, runtime, attrs=attrs)


@pytest.mark.parametrize("op", DISTINCT, ids=op_name)
@pytest.mark.grid(fast_one_in=4)
def test_float32(op):
    compare(
        op, op.samples[min(1, len(op.samples) - 1) * (len(op.inputs) > 1)], FLOAT32, op.modes[::2]
    )


@pytest.mark.slow
@pytest.mark.grid(one_in=6)
@pytest.mark.parametrize("op", DISTINCT, ids=op_name)
def test_every_sample_mode_and_dtype(op):
    for sample in op.samples:
        compare(op, sample, FLOAT64, op.modes)
    for sample in op.samples[1:]:
        compare(op, sample, FLOAT16, ["grad"])
    for dtype in op.dtypes:
        if (op.name, dtype) == ("subtract", BOOL):
            with pytest.raises(UnsupportedDtypeError, match="logical_xor"):
                compare(op, op.samples[0], dtype, op.modes)
        else:
            compare(op, op.samples[0], dtype, op.modes[::2])


@pytest.fixture
def plain_runtime(monkeypatch):
    """As on a processor with narrow vectors, no libmvec and no float16 instructions."""
    plain = replace(
        host_target(), lanes=8, vector_isa=None, converts_float16=False, converts_bfloat16=False
    )
    monkeypatch.setattr(linker, "host_target", lambda: plain)
    return Runtime()


@pytest.mark.parametrize("name", ["sin", "pow", "gelu", "sum", "take", "pad", "cumsum"])
def test_without_vector_extensions(plain_runtime, name):
    compare(OPS[name], OPS[name].samples[0], FLOAT32, ["grad"], plain_runtime)


@pytest.mark.parametrize("half", [FLOAT16, BFLOAT16], ids=str)
def test_every_half_value_and_midpoint_converts_as_numpy_does(plain_runtime, half):
    with np.errstate(all="ignore"):
        halves = np.arange(2**16, dtype=np.uint16).view(half)
        singles = halves.astype(FLOAT32)
        midpoints = singles[:-1] / 2 + singles[1:] / 2
        near = [midpoints, np.nextafter(midpoints, 0), np.nextafter(midpoints, np.inf)]
        wide = np.concatenate([singles, *near, np.float32([65519.9, 65520, 3.4e38])])
        rounded = wide.astype(half).astype(FLOAT32)
    for runtime in (RUNTIME, plain_runtime):
        fields = {"engine": "fused", "runtime": runtime}
        assert_equal(forward("astype(x, 'float32')", {"x": halves}, **fields), singles)
        there_and_back = f"astype(astype(x, '{half}'), 'float32')"
        assert_equal(forward(there_and_back, {"x": wide}, **fields), rounded)
