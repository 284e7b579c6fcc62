"""What an emulator cannot show: 64-bit indices, a full GPU, and the driver's own errors."""

import numpy as np
import pytest

from gradwire_ops.errors import OverloadedError
from tests.cuda.calls import forward, on_both_engines
from tests.cuda.suites.kernels import whole_numbers
from tests.ops.running import assert_equal

pytestmark = pytest.mark.gpu

KEEP = frozenset(["out"])


def test_positions_beyond_32_bits(runtime):
    if runtime.devices[1].memory < 12 * 2**30:
        pytest.skip("needs 12 GiB on the GPU")
    rows, columns = whole_numbers((2**16 + 3, 1), "int8"), whole_numbers(2**16, "int8", 1)
    table = {"x": forward(runtime, "x + y", {"x": rows, "y": columns}, keep=KEEP)}
    table["x"] = forward(runtime, "-x", table, keep=KEEP)
    assert_equal(forward(runtime, "x[-1]", table), -(rows[-1] + columns))
    assert_equal(forward(runtime, "x[i]", table | {"i": np.array([-2])})[0], -(rows[-2] + columns))
    want = -(rows.sum() * len(columns) + columns.sum() * len(rows))
    assert forward(runtime, "sum(x)", table) == want


@on_both_engines
@pytest.mark.parametrize("shape", [(2**24,), (2**22, 4), (4, 2**22), (4095, 4097), (256, 256, 256)])
def test_large_float32_sums_are_accurate_and_repeatable(runtime, shape, engine):
    x = np.random.default_rng(0).random(shape, np.float32)
    stored = {"x": runtime.keep(x, "gpu")}
    for axis in range(len(shape)):
        fields = {"attrs": {"axis": axis}, "engine": engine}
        got = forward(runtime, "sum", stored, **fields)
        np.testing.assert_allclose(got, x.sum(axis, float), rtol=1e-7)
        assert_equal(forward(runtime, "sum", {"x": x}, **fields), got)


def test_millions_of_skewed_ids(runtime):
    ids = np.random.default_rng(0).zipf(1.3, 2**23) % 2**20
    values = whole_numbers(len(ids))
    got = forward(runtime, "index_add", {"x": np.zeros(2**20), "indices": ids, "values": values})
    assert_equal(got, np.bincount(ids, values, 2**20))
    assert_equal(forward(runtime, "cumsum(x, axis=0)", {"x": values}), values.cumsum())


def test_a_refusal_by_the_driver_is_overloaded_and_passes(start_runtime):
    runtime = start_runtime()
    # Within the limit, which is all the memory there is, but CUDA itself holds some of that.
    pool = runtime._devices.gpus["gpu:0"].pool
    pool.limit *= 2
    with pytest.raises(OverloadedError, match="gpu:0 is full"):
        forward(runtime, f"zeros([{runtime.devices[1].memory // 8}])", {}, keep=KEEP)
    assert_equal(forward(runtime, "cumsum(x @ x, axis=0)", {"x": np.eye(2)}), np.tri(2))
