"""Generated loops, at the sizes where they change how threads share the work."""

import itertools

import numpy as np
import pytest

from gradwire_ops.tensor.dtypes import BFLOAT16, FLOAT16, FLOAT32, INTEGERS
from tests.cuda.calls import answer, assert_agrees_with_cpu, call_of, forward, on_both_engines
from tests.ops.running import assert_equal

PROGRAMS = [
    "softmax(x * y, axis=1) + logsumexp(y, axis=0) * max(x, axis=2, keepdims=True)",
    "pad(x[1:, ::-1, 2:], [[0, 1], [0, 0], [1, 1]], value=0.5) * roll(y, 2, 1) - mean(x)",
    "reshape(transpose(tanh(x), [2, 0, 1]), x.shape) * y[0] + x[:, :1, -1:] * flip(y, 2)",
    "index_add(x, i, take(y * x, flip(i), axis=2), axis=2) * cumsum(y, axis=1)",
    "(x @ transpose(y, [0, 2, 1])) @ sin(x) * take_along_axis(y, argmax(x, 1, True), 1)",
    "concat([x[..., :1], y[..., 1:2], x[..., 2:3], x[..., 3:4] * y[..., :1], y[..., 4:]], 2) * x",
    "layer_norm(x, y[0, 0]) * solve(x[0] @ x[0].T + eye(x.shape[1]) * 9, y[0])",
]


def whole_numbers(shape, dtype=float, seed=0):
    """Their sums are exact in any order."""
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype)


def corner_values(dtype):
    if dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([low, low + 1, max(low, -1), 0, 1, 2, 7, high // 3, high - 1, high], dtype)
    return np.array([0, -0.0, 1, -1, 0.5, -2.5, 3, np.inf, -np.inf, np.nan], dtype)


class Kernels:
    @pytest.mark.parametrize("length", [1, 3, 4, 5, 1023, 1024, 1027])
    @pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
    def test_tails_and_unaligned_rows(self, runtime, dtype, length):
        x, y = whole_numbers((3, length), dtype), whole_numbers(length, dtype, 1)
        assert_equal(forward(runtime, "x * x - x", {"x": y}), y * y - y)
        assert_equal(forward(runtime, "x * y + x[:, :1]", {"x": x, "y": y}), x * y + x[:, :1])
        assert_equal(forward(runtime, "x[1:] + 1", {"x": y}), y[1:] + 1)

    @pytest.mark.parametrize(
        "shape", [(2, 3, 5), (3, 70, 36), (9000, 2, 4), (2, 2, 20001)], ids=str
    )
    def test_reductions_over_any_axes_in_one_kernel(self, runtime, shape):
        x = whole_numbers(shape, "float32")
        subsets = [axes for n in (1, 2, 3) for axes in itertools.combinations(range(3), n)]
        lines = {
            f"{how}{n}": (how, axes) for how in ("sum", "max") for n, axes in enumerate(subsets)
        }
        program = "".join(
            f"{name} = {how}(y, {list(axes)})\n" for name, (how, axes) in lines.items()
        )
        call = call_of(f"y = x - 20\n{program}return y, {', '.join(lines)}", "forward", {"x": x})
        got = answer(runtime, call)
        assert_equal(got["y"], x - 20)
        for name, (how, axes) in lines.items():
            assert_equal(got[name], getattr(x - 20, how)(axes))

    @on_both_engines
    @pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "complex64"])
    def test_split_reductions_of_other_dtypes(self, runtime, dtype, engine):
        x = (whole_numbers((9000, 3), int) // 4).astype(dtype)
        x[:, 1] = 0
        for name in ("sum", "any", "all") + ("min",) * (dtype != "complex64"):
            for axis in (0, None):
                call = call_of(name, "forward", {"x": x}, attrs={"axis": axis}, engine=engine)
                assert_agrees_with_cpu(runtime, call)

    @on_both_engines
    def test_nan_wins_an_extremum_from_anywhere(self, runtime, engine):
        for place in (0, 4097, 39999):
            x = np.ones(40000, "float32")
            x[place] = np.nan
            assert np.isnan(forward(runtime, "max", {"x": x}, engine=engine))
            assert np.isnan(forward(runtime, "min", {"x": x}, engine=engine))

    @on_both_engines
    @pytest.mark.parametrize("shape", [(2, 5, 19), (3, 8, 260)], ids=str)
    @pytest.mark.parametrize("program", PROGRAMS)
    def test_programs_agree_with_the_cpu(self, runtime, program, shape, engine):
        rng = np.random.default_rng(0)
        x, y, g, v = rng.uniform(-1, 1, (4, *shape))
        inputs = {"x": x, "y": y, "grad_out": g, "grad_x_grad": v}
        inputs |= {"i": rng.integers(-4, 4, 21)} if "index_add" in program else {}
        assert_agrees_with_cpu(runtime, call_of(program, "double-grad", inputs, engine=engine))

    def test_more_arguments_than_a_launch_can_take(self, runtime):
        inputs = {f"x{n}": whole_numbers((2, 3, 2)[n % 3 :], seed=n) for n in range(120)}
        assert_equal(forward(runtime, " + ".join(inputs), inputs), sum(inputs.values()))

    @on_both_engines
    def test_denormals_are_kept(self, runtime, engine):
        x = np.float32([1, 2, 3, 1000]) * np.finfo("float32").smallest_subnormal
        for program, want in {
            "x * 3": x * 3,
            "abs(-x) + x": 2 * x,
            "x > 0": x > 0,
            "sqrt(x)": np.sqrt(x),
            "tanh(x)": x,
            "sum(x)": x.sum(),
            "max(x)": x.max(),
            "cumsum(x, axis=0)": x.cumsum(),
            "x @ ones_like(x)": x.sum(),
            "take(pad(x, [[0, 1]]), arange(4, dtype='int64'))": x,
            "astype(x, 'float64')": x.astype(float),
            "real(sin(astype(x, 'complex64')))": x,
        }.items():
            assert_equal(forward(runtime, program, {"x": x}, engine=engine), want)

    @on_both_engines
    def test_a_product_is_rounded_before_it_is_added(self, runtime, engine):
        x = np.random.default_rng(0).normal(size=64).astype("float32")
        got = forward(runtime, "x * x - y", {"x": x, "y": x * x}, engine=engine)
        assert_equal(got, np.zeros_like(x))

    @on_both_engines
    @pytest.mark.parametrize("dtype", INTEGERS, ids=str)
    def test_integers_wrap_and_never_trap(self, runtime, dtype, engine):
        x, y = (grid.ravel() for grid in np.meshgrid(*[corner_values(dtype)] * 2))
        program = (
            "a = x + y; b = x - y; c = x * y; d = x % y; e = abs(x); f = -x; g = x ** y\n"
            "h = x < y; k = astype(x, 'float32')\nreturn a, b, c, d, e, f, g, h, k"
        )
        call = call_of(program, "forward", {"x": x, "y": y}, engine=engine)
        assert_agrees_with_cpu(runtime, call)

    @pytest.mark.parametrize("half", [FLOAT16, BFLOAT16], ids=str)
    def test_every_half_value_and_midpoint_converts_as_in_numpy(self, runtime, half):
        with np.errstate(all="ignore"):
            halves = np.arange(2**16, dtype=np.uint16).view(half)
            singles = halves.astype(FLOAT32)
            wide = np.concatenate([singles, singles[:-1] / 2 + singles[1:] / 2])
            rounded = wide.astype(half).astype(FLOAT32)
            assert_equal(forward(runtime, "astype(x, 'float32')", {"x": halves}), singles)
            narrowed = forward(runtime, f"astype(x, '{half}')", {"x": wide})
            assert_equal(narrowed.astype(FLOAT32), rounded)
