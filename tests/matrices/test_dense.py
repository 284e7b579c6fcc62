"""Dense matrices: their columns, their exact zeros, and each way that their passes are run."""

import numpy as np
import pytest

from gradwire_ops.run.runtime import Runtime
from tests.matrices.comparing import MATRIX, assert_close, assert_layouts_agree, sparse_matrix
from tests.ops.running import assert_equal, explain, on_both_engines, prepare, run, traced_peak

X = np.array([1.0, 2.0])


def test_columns_follow_the_text_unless_wrt_orders_them():
    inputs = {"a": X, "b": np.array(3.0), "n": np.array(2)}
    job = prepare("b * a ** n", "jacobian", inputs)
    assert job.wrt == ("b", "a")
    assert_equal(run("b * a ** n", "jacobian", inputs)["jacobian_out"], [[1.0, 6, 0], [4, 0, 12]])
    found = run("b * a ** n", "jacobian", inputs, wrt=["a", "b"])["jacobian_out"]
    assert_equal(found, [[6.0, 0, 1], [0, 12, 4]])


def test_each_floating_result_has_its_jacobian_and_the_hessian_weights_them():
    program = "f = sum(x ** 3); c = x * x[0]; n = x > 1; return f, c, n"
    found = run(program, "jacobian", {"x": X})
    assert list(found) == ["f", "c", "n", "jacobian_f", "jacobian_c"]
    assert_equal(found["jacobian_f"], [[3.0, 12]])
    assert_equal(found["jacobian_c"], [[2.0, 0], [2, 1]])
    seeded = {"x": X, "grad_f": 1, "grad_c": np.array([10.0, 100])}
    found = run(program, "hessian", seeded, outputs=["grad_x", "hessian", "f"])
    assert_equal(found["hessian"], [[26.0, 100], [100, 12]])
    assert_equal(found["grad_x"], [223.0, 112])


def test_wrt_narrows_a_gradient():
    inputs = {"x": X, "y": X, "grad_x_grad": X}
    assert list(run("x * y", "double-grad", inputs, wrt=["y"])) == ["grad_y", "grad_out_grad"]
    assert list(run("x * y", "grad", {"x": X, "y": X}, wrt=["y"], outputs=["grad_x"])) == ["grad_x"]


@pytest.mark.parametrize(
    ("y", "dtype"), [(2.0, np.float32), (np.float16(2), np.float32), (np.array(2.0), np.float64)]
)
def test_a_matrix_has_the_promoted_dtype_of_its_columns(y, dtype):
    inputs = {"x": np.float32([1, 2]), "y": y}
    assert_equal(run("x * y", "jacobian", inputs)["jacobian_out"], dtype([[2, 0, 1], [0, 2, 2]]))
    assert sparse_matrix("x * y", "hessian", inputs).dtype == dtype


@pytest.mark.parametrize("mode", MATRIX)
@pytest.mark.parametrize("program", ["x[:0] * y", "sum(x[:0]) * y", "x * 0 + floor(y)"])
@pytest.mark.parametrize("y", [np.ones(1), np.ones((0, 1))])
def test_empty_and_constant_matrices(program, mode, y):
    dense = run(program, mode, {"x": X, "y": y}, wrt=["y"])[MATRIX[mode]]
    assert (dense.shape[1], dense.any()) == (y.size, False)
    assert_equal(sparse_matrix(program, mode, {"x": X, "y": y}, wrt=["y"]).toarray(), dense)


@on_both_engines
@pytest.mark.parametrize("first", [0.0, 1.0])
def test_a_large_matrix_is_masked_once_a_nan_shows_the_need(first, engine):
    x = np.concatenate([[first], np.full(599, 4.0)])
    program = "-sqrt(x) - roll(sqrt(x), 1) - roll(sqrt(x), 2)"
    assert explain(program, "jacobian", {"x": x}).each("loop")
    with np.errstate(divide="ignore"):
        slopes = np.diag(0.5 / np.sqrt(x))
    found = run(program, "jacobian", {"x": x}, engine=engine)["jacobian_out"]
    assert_equal(found, -(slopes + np.roll(slopes, 1, 0) + np.roll(slopes, 2, 0)))
    assert first == 0 or not np.signbit(found[found == 0]).any()


NETWORK = "softmax(tanh(x @ w + exp(b)) @ v)[:, 1:] * concat([t[i], x[:, :1]], 1)"


def network_inputs(points):
    rng = np.random.default_rng(0)
    shapes = {"x": (points, 4), "w": (4, 8), "b": 8, "v": (8, 3), "t": (5, 1)}
    drawn = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    return drawn | {"i": rng.integers(0, 5, points)}


@pytest.mark.parametrize(("engine", "max_memory"), [("fused", 2**32), ("reference", 2**15)])
def test_data_points_are_taken_apart(engine, max_memory):
    inputs, wrt = network_inputs(40), ["w", "b", "v", "t"]
    fields = {"engine": engine, "runtime": Runtime(max_memory=max_memory)}
    found = run(NETWORK, "jacobian", inputs, wrt=wrt, **fields)["jacobian_out"]
    whole = run(NETWORK, "jacobian", inputs, wrt=[*wrt, "x"], engine="reference")["jacobian_out"]
    assert_close(found, whole[:, : found.shape[1]])
    # A pass over all the points for each column would take ten times as much.
    job = prepare(NETWORK, "jacobian", network_inputs(4000), wrt=wrt, dry_run=True)
    assert job.work < 20 * job.outputs["jacobian_out"].items


@on_both_engines
@pytest.mark.parametrize(
    ("program", "mode"),
    [
        ("sin(sum(x[:, None] * x[:37], 1)) * cumsum(x)", "jacobian"),
        ("sin(sum(x[:, None] * x[:37], 0))", "jacobian"),
        ("sum(sin(x[:, None] * x[:37]))", "hessian"),
    ],
)
def test_chunks_keep_to_the_budget(program, mode, engine):
    inputs, runtime = {"x": np.linspace(0, 1, 101)}, Runtime(max_memory=2**20)
    job = prepare(program, mode, inputs, runtime=runtime, engine=engine)
    assert job.peak_bytes < 2**20 < prepare(program, mode, inputs, engine="reference").peak_bytes
    assert traced_peak(job) < 2**20
    assert_layouts_agree(program, inputs, mode, runtime=runtime, engine="reference")
    assert_close(
        *(
            run(program, mode, inputs, runtime=r, engine=e)[MATRIX[mode]]
            for r, e in [(runtime, engine), (Runtime(), "reference")]
        )
    )
