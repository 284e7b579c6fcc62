"""Steps that are not generated loops: segment sums, running sums, products, checks."""

import numpy as np
import pytest

from gradwire_ops.errors import InvalidRequestError, ShapeMismatchError
from gradwire_ops.tensor import sparse
from tests.cuda.calls import assert_agrees_with_cpu, call_of, forward, on_both_engines
from tests.cuda.suites.kernels import whole_numbers
from tests.ops.running import assert_equal

RUN_LENGTHS = {
    "short": [3, 0, 1, 7] * 100,
    "tile edges": [255, 1, 256, 257, 0, 767, 512, 5],
    "one huge": [2, 0, 5, 140_000, 1, 0, 300, 2],
    "single": [66_000],
}


def random_sparse(layout, shape=(40, 30), nnz=500):
    rng = np.random.default_rng(0)
    rows, columns = np.sort(rng.integers(shape[0], size=nnz)), rng.integers(shape[1], size=nnz)
    if layout == "coo":
        return sparse.coo(shape, np.array([rng.permutation(rows), columns]), whole_numbers(nnz))
    crow = np.searchsorted(rows, np.arange(shape[0] + 1)).astype("int32")
    return sparse.csr(shape, crow, columns.astype("int32"), whole_numbers(nnz))


class Library:
    @pytest.mark.parametrize("lengths", RUN_LENGTHS.values(), ids=RUN_LENGTHS)
    def test_rows_of_any_length_are_summed_and_spread(self, runtime, lengths):
        rows = np.repeat(np.arange(len(lengths)), lengths)
        values = whole_numbers(len(rows), "float32")
        x = sparse.csr((len(lengths), 1), np.cumsum([0, *lengths]), 0 * rows, values)
        want = np.bincount(rows, values, len(lengths)).astype("float32")
        assert_equal(forward(runtime, "to_dense(sum(x, axis=1))", {"x": x}), want)
        scaled = forward(runtime, "x * y", {"x": x, "y": want[:, None]})
        assert_equal(scaled.values, values * want[rows])

    @pytest.mark.parametrize("width", [1, 3])
    @pytest.mark.parametrize("lengths", RUN_LENGTHS.values(), ids=RUN_LENGTHS)
    def test_ids_in_any_order_are_summed(self, runtime, lengths, width):
        ids = np.random.default_rng(0).permutation(np.repeat(np.arange(len(lengths)), lengths))
        values, want = whole_numbers((len(ids), width)), np.zeros((len(lengths), width))
        got = forward(runtime, "index_add", {"x": want, "indices": ids, "values": values})
        np.add.at(want, ids, values)
        assert_equal(got, want)

    @on_both_engines
    @pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "complex64"])
    def test_sums_into_rows_and_running_sums_of_other_dtypes(self, runtime, dtype, engine):
        values = whole_numbers((700, 40), int).astype(dtype)
        inputs = {"x": values[:3], "indices": np.arange(700) // 600, "values": values}
        assert_agrees_with_cpu(runtime, call_of("index_add", "forward", inputs, engine=engine))
        call = call_of("cumsum", "forward", {"x": values}, attrs={"axis": 0}, engine=engine)
        assert_agrees_with_cpu(runtime, call)

    @on_both_engines
    @pytest.mark.parametrize("layout", ["coo", "csr"])
    @pytest.mark.parametrize(
        "program", ["sum(tanh(x @ w))", "sum(to_dense(sum(x * w[:, 0], axis=0)) ** 2)"]
    )
    def test_sparse_programs_agree_with_the_cpu(self, runtime, program, layout, engine):
        w = whole_numbers((30, 5)) / 99
        inputs = {"x": random_sparse(layout), "w": w, "grad_w_grad": w[::-1]}
        assert_agrees_with_cpu(runtime, call_of(program, "double-grad", inputs, engine=engine))

    @pytest.mark.parametrize("shape", [(16,), (17,), (5000,), (3, 300, 5)], ids=str)
    def test_running_sums_along_each_axis(self, runtime, shape):
        x = whole_numbers(shape, "float32")
        for axis in range(len(shape)):
            assert_equal(forward(runtime, "cumsum", {"x": x}, attrs={"axis": axis}), x.cumsum(axis))

    @on_both_engines
    @pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "int64", "int8", "bool"])
    @pytest.mark.parametrize(
        "program",
        [
            "x[0, 0] @ y[0, 0].T",
            "x[1, 1].T @ y[0, 1, :, 1:4]",
            "x[0, 0, 0] @ y[0, 0, 1]",
            "x[0, 0] @ y[0, 0, 1]",
            "x[0, 0, :, 2] @ y[0, 0]",
            "x @ transpose(y, [0, 1, 3, 2])",
            "x[:, :1] @ transpose(y[:1], [0, 1, 3, 2])",
            "x[::-1, 0, ::2, ::-1] @ transpose(y[:, 1], [0, 2, 1])",
        ],
    )
    def test_products_of_strided_operands(self, runtime, program, dtype, engine):
        x, y = (whole_numbers((2, 3, 4, 5), int, seed) for seed in (0, 1))
        if dtype == "int64":
            x = x * (2**55 + 1)  # Beyond what floating point holds exactly.
        if dtype == "complex64":
            x, y = x + 1j * y, y - 2j * x
        inputs = {"x": x.astype(dtype), "y": y.astype(dtype)}
        assert_agrees_with_cpu(runtime, call_of(program, "forward", inputs, engine=engine))

    @on_both_engines
    def test_complex_roots_of_denormals_keep_their_digits_and_sides(self, runtime, engine):
        tiny = 2.0**-1060
        z = np.array([complex(3 * tiny, 4 * tiny), complex(-4 * tiny, -0.0), 3 + 4j, 0])
        want = np.array([(2 + 1j) * 2.0**-530, -2j * 2.0**-530, 2 + 1j, 0])
        np.testing.assert_allclose(forward(runtime, "sqrt", {"x": z}, engine=engine), want, 1e-15)

    @on_both_engines
    def test_refusals_in_mid_run_name_their_place(self, runtime, engine):
        inputs = {"x": np.ones((2, 2)), "i": np.array([0, 1])}
        with pytest.raises(ShapeMismatchError, match=r"line 1.*index 2 is out of range"):
            forward(runtime, "take(x, i + 1, axis=0)", inputs, engine=engine)
        with pytest.raises(InvalidRequestError, match="singular"):
            forward(runtime, "solve(x * 2, x[i])", inputs, engine=engine)

    @on_both_engines
    def test_the_same_request_gives_the_same_bits(self, runtime, engine):
        rng = np.random.default_rng(0)
        inputs = {"x": rng.normal(size=(20000, 4)), "i": rng.integers(9, size=20000)}
        program = "index_add(x[:9], i, cumsum(x, axis=0)) @ (x.T @ x) * sum(x)"
        first, *rest = (forward(runtime, program, inputs, engine=engine) for _ in range(4))
        assert all(again.tobytes() == first.tobytes() for again in rest)
