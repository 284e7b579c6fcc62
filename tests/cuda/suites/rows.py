"""Row kernels: how many launches a chain takes, and its results at every way of sharing a row."""

import numpy as np
import pytest

from tests.cuda.calls import assert_agrees_with_cpu, call_of, forward
from tests.cuda.suites.kernels import whole_numbers
from tests.ops.running import assert_equal

# It has a total of each kind: of a row, of a column, of all, and of a value for each row.
TOTALS = """
gaps = x * w - max(x, axis=-1, keepdims=True)
spread = sum(abs(gaps), axis=-1, keepdims=True)
y = where(gaps < -3, gaps, spread)
columns, least = sum(reshape(y, (-1, y.shape[-1])), axis=0), min(y)
mean_spread, low = sum(spread), any(y < -30, axis=-1)
return y, columns, least, mean_spread, low
"""


def kinds(runtime, call):
    return [step.kind for step in runtime.explain(call).steps]


def inputs_of(program, shape):
    rng = np.random.default_rng(0)
    every = {name: rng.normal(size=shape[-1:]).astype("float32") for name in "wb"}
    every |= {"x": rng.normal(size=shape).astype("float32"), "i": np.arange(shape[0]) % shape[-1]}
    return {name: x for name, x in every.items() if f"{name}," in program.replace(")", ",")}


class Rows:
    @pytest.mark.parametrize(
        ("program", "mode", "kernels"),
        [
            ("softmax(x)", "forward", 1),
            ("softmax(x)", "grad", 1),
            ("layer_norm(x, w, b)", "forward", 1),
            ("layer_norm(x)", "grad", 1),
            ("layer_norm(x, w, b)", "grad", 2),
            ("cross_entropy(x, i)", "grad", 1),
        ],
    )
    def test_a_chain_along_rows_is_one_kernel(self, runtime, program, mode, kernels):
        inputs = inputs_of(program, (9, 520))
        seed = forward(runtime, program, inputs)
        call = call_of(program, mode, inputs | ({"grad_out": seed} if mode == "grad" else {}))
        assert kinds(runtime, call).count("kernel") == kernels
        assert_agrees_with_cpu(runtime, call)

    @pytest.mark.parametrize(
        "shape",
        [(2, 2), (5, 3), (70, 36), (3, 4, 129), (3, 1028), (2, 4096), (2, 8191), (17000, 12)],
        ids=str,
    )
    def test_totals_of_every_kind(self, runtime, shape):
        inputs = {"x": whole_numbers(shape, "float32"), "w": whole_numbers(shape[-1], "float32", 1)}
        call = call_of(TOTALS, "forward", inputs)
        assert any("total" in step.computes for step in runtime.explain(call).steps)
        assert_agrees_with_cpu(runtime, call)

    @pytest.mark.parametrize("dtype", ["float16", "float64"])
    def test_rows_that_are_masked_padded_and_strided(self, runtime, dtype):
        program = "softmax(where(m, pad(x[..., ::2], [[0, 0], [0, 0], [1, 2]]), -inf))"
        inputs = {"x": whole_numbers((3, 5, 74), dtype) / 4, "m": np.tri(5, 40, 20, bool)}
        call = call_of(program, "forward", inputs)
        assert kinds(runtime, call) == ["kernel"]
        assert_agrees_with_cpu(runtime, call)

    def test_every_thread_sees_the_same_zero(self, runtime):
        x = np.where(np.arange(2 * 4096).reshape(2, -1) % 24 < 12, 0.0, -0.0)
        got = forward(runtime, "1 / max(x, axis=1, keepdims=True) + x", {"x": x})
        assert_equal(got, np.broadcast_to(got[:, :1], x.shape))

    @pytest.mark.parametrize(
        "program",
        [
            "x * flip(sum(x, axis=1, keepdims=True), 0)",
            "x * sum(x, axis=1)",
            "x * sum(x, axis=1, keepdims=True) - sum(x, axis=0)",
            "y = exp(x / 9)\nz = y.T / sum(y, axis=1, keepdims=True)\nreturn y, z",
        ],
    )
    def test_what_needs_other_rows_is_not_joined(self, runtime, program):
        call = call_of(program, "forward", {"x": whole_numbers((40, 40))})
        assert kinds(runtime, call).count("kernel") > 1
        assert_agrees_with_cpu(runtime, call)
