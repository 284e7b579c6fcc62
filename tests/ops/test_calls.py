"""What a call may name and send, and what it is told when it may not."""

import numpy as np
import pytest

from gradwire_ops import errors
from gradwire_ops.caching import BoundedCache
from gradwire_ops.tensor.dense import BareList, ShapeOnly
from gradwire_ops.tensor.dtypes import FLOAT32, FLOAT64
from gradwire_ops.tensor.values import TensorSpec
from tests.ops.running import assert_equal, forward, on_both_engines, prepare, run
from tests.ops.sparse_tensors import coo

XY = {"x": [1.0, 2.0], "y": [3.0, 4.0]}


@pytest.mark.parametrize(
    ("target", "mode", "inputs", "fields", "refusal", "words"),
    [
        ("add", "grads", XY, {}, "UnknownMode", "did you mean 'grad'"),
        ("add", "grad", XY | {"grad_ou": [1.0]}, {}, "InvalidRequest", "did you mean 'grad_out'"),
        ("add", "forward", XY | {"grad_out": [1.0]}, {}, "InvalidRequest", "in forward mode"),
        ("add", "grad", XY, {"outputs": ["grad_z"]}, "InvalidRequest", "unknown output 'grad_z'"),
        ("add", "grad", XY, {"outputs": []}, "InvalidRequest", "at least one"),
        ("add", "forward", XY, {"engine": "fast"}, "InvalidRequest", "unknown engine"),
        ("add", "forward", XY, {"device": "tpu"}, "InvalidRequest", "gpu:N"),
        ("add", "forward", XY, {"device": "gpu:99"}, "DeviceUnavailable", "GPU"),
        ("add", "forward", XY, {"cast": "int8"}, "InvalidRequest", "float dtype"),
        ("add", "forward", XY, {"attrs": {"axis": True}}, "InvalidRequest", "an integer"),
        ("maximum", "forward", XY, {"attrs": {"tie": "x"}}, "InvalidRequest", "mean 'ties'"),
        ("maximum", "forward", XY, {"attrs": {"ties": "z"}}, "InvalidRequest", "one of 'split'"),
        ("reshape", "forward", {"x": [1.0]}, {}, "InvalidRequest", "needs the attribute 'shape'"),
        ("sum", "forward", {"x": [1.0]}, {"attrs": {"axis": [0, -1]}}, "InvalidRequest", "twice"),
        ("concat", "forward", {"x0": [1.0], "x2": [1.0]}, {}, "InvalidRequest", "'x2'"),
        ("add", "grad", {"x": [1], "y": [2]}, {}, "NotDifferentiable", "cast"),
        ("less", "grad", XY | {"grad_out": [1.0, 1.0]}, {}, "NotDifferentiable", "bool"),
        ("add", "jvp", {"x": [1.0], "y": [2], "tangent_y": [1]}, {}, "InvalidRequest", "no deriv"),
        ("add", "grad", XY | {"grad_out": [1j, 1]}, {}, "UnsupportedDtype", "imaginary"),
        ("add", "grad", XY | {"grad_out": 1.0}, {}, "ShapeMismatch", r"shape \[\]"),
        ("sum", "grad", {"x": [1], "grad_out": 0.5}, {}, "UnsupportedDtype", "holds 0.5"),
        ("exp", "forward", {"x": coo((2,), [(0,)], [1.0])}, {}, "UnsupportedDtype", "to_dense"),
        ("max", "forward", {"x": np.zeros(0)}, {}, "ShapeMismatch", "no elements"),
        ("take", "forward", {"x": [1.0], "indices": [0, 7]}, {}, "ShapeMismatch", "index 7"),
        ("solve", "forward", {"x": [[0.0]], "y": [1.0]}, {}, "InvalidRequest", "singular"),
        ("cholesky", "forward", {"x": [[-1.0]]}, {}, "InvalidRequest", "positive definite"),
        ("negative", "forward", {"x": 10**400}, {}, "InvalidTensor", "too large"),
        ("tile", "forward", {"x": [1.0]}, {"attrs": {"reps": 2**50}}, "OverBudget", "elements"),
    ],
)
def test_refusals_name_their_cause(target, mode, inputs, fields, refusal, words):
    with pytest.raises(getattr(errors, f"{refusal}Error"), match=words):
        run(target, mode, inputs, **fields)


@pytest.mark.parametrize(
    ("target", "inputs", "attrs", "field"),
    [
        ("add", {"x": 300, "y": np.int8([1])}, {}, "inputs.x"),
        ("clip", {"x": np.uint8([1]), "min": 0, "max": 256}, {}, "inputs.max"),
        ("pow", {"x": [2], "y": -1}, {}, "inputs.y"),
        ("pad", {"x": np.int8([1])}, {"pad_width": 1, "value": 300}, "attrs.value"),
        ("pad", {"x": [1]}, {"pad_width": [[1, 1], [1, 1]]}, "attrs.pad_width"),
        ("take", {"x": [1.0], "indices": [1]}, {}, "inputs.indices"),
        ("take", {"x": [], "indices": [0]}, {}, "inputs.indices"),
        ("x[indices]", {"x": [1.0], "indices": [1]}, {}, "program"),
        ("reshape", {"x": [1.0]}, {"shape": 2}, "attrs.shape"),
        ("broadcast_to", {"x": [1, 2]}, {"shape": 3}, "attrs.shape"),
        ("broadcast_to", {"x": [[1]]}, {"shape": 3}, "attrs.shape"),
        ("transpose", {"x": [[1]]}, {"axes": 0}, "attrs.axes"),
        ("squeeze", {"x": [1, 2]}, {"axis": 0}, "attrs.axis"),
        ("roll", {"x": [[1]]}, {"shift": [1, 2, 3], "axis": [0, 1]}, "attrs.shift"),
        ("roll", {"x": [1]}, {"shift": [], "axis": 9}, "attrs.axis"),
        ("astype", {"x": [1j]}, {"dtype": "float32"}, "attrs.dtype"),
        ("einsum", {"x0": [1], "x1": [1]}, {"equation": "i,ij"}, "inputs.x1"),
        ("einsum", {"x0": [1, 2], "x1": [1, 2, 3]}, {"equation": "i,i"}, "inputs.x1"),
        (
            "matmul",
            {"x": coo((1, 1), [(0, 0)], [1.0]), "y": coo((1, 1), [(0, 0)], [1.0])},
            {},
            "inputs.y",
        ),
        ("solve", {"x": [[0.0]], "y": [1.0]}, {}, "inputs.x"),
        ("max", {"x": []}, {}, "inputs.x"),
    ],
)
def test_refusals_name_the_field_at_fault(target, inputs, attrs, field):
    with pytest.raises(errors.RefusalError) as caught:
        forward(target, inputs, attrs=attrs)
    assert caught.value.field == field


@pytest.mark.parametrize("x", [np.zeros((2, 0)), coo((2, 0), [], np.zeros(0))])
def test_the_mean_of_nothing_has_no_derivative(x):
    """The first-order gradient has no elements, so its inner product with anything is 0."""
    assert_equal(forward("mean", {"x": x}), np.nan)
    assert_equal(run("mean", "double-grad", {"x": x, "grad_x_grad": x})["grad_out_grad"], 0.0)


def test_outputs_come_in_the_order_asked_for():
    got = run("multiply", "grad", XY, outputs=["grad_y", "out"])
    assert [(name, value.tolist()) for name, value in got.items()] == [
        ("grad_y", [1, 2]),
        ("out", [3, 8]),
    ]


@on_both_engines
def test_a_shape_is_enough_where_values_are_not_needed(engine):
    inputs = {"x": ShapeOnly(FLOAT32, (2, 3)), "y": np.float32([1, 2, 3])}
    got = run("multiply", "grad", inputs, outputs=["grad_x"], engine=engine)
    assert_equal(got["grad_x"], np.float32([[1, 2, 3]] * 2))
    with pytest.raises(errors.InvalidRequestError, match="x was sent as a shape only"):
        run("multiply", "grad", inputs, engine=engine)


def test_a_dry_run_needs_neither_values_nor_memory():
    inputs = {"x": ShapeOnly(FLOAT32, (2**25, 1)), "y": ShapeOnly(FLOAT64, (2**25,))}
    job = prepare("add", "forward", inputs, dry_run=True)
    assert job.outputs == {"out": TensorSpec(FLOAT64, (2**25, 2**25))}


def test_a_bare_list_is_float64_unless_it_indexes():
    whole = BareList(np.int64([1, 0]))
    assert_equal(forward("negative", {"x": whole}), [-1.0, -0.0])
    assert_equal(forward("take", {"x": whole, "indices": whole}), [0.0, 1.0])
    assert_equal(forward("take", {"x": [5, 6], "indices": [1]}, cast="float32"), np.float32([6]))


def test_a_number_has_a_float64_gradient_beside_float32():
    got = run("multiply", "grad", {"x": np.float32([1, 2]), "y": 3}, outputs=["out", "grad_y"])
    assert_equal(got["out"], np.float32([3, 6]))
    assert_equal(got["grad_y"], 3.0)


def test_attributes_that_compare_equal_are_not_confused_by_the_cache():
    for value in (0.0, -0.0):
        got = forward("pad", {"x": [1.0]}, attrs={"pad_width": 1, "value": value})
        assert np.signbit(got[0]) == np.signbit(value)


def test_auto_takes_the_fused_engine_for_large_inputs_only():
    engines = [prepare("exp", "grad", {"x": np.ones(size)}).engine for size in (256, 2**20, 256)]
    assert engines == ["reference", "fused", "reference"]


def test_a_cache_drops_what_was_least_recently_used():
    cache = BoundedCache(max_bytes=10)
    for key in "ab":
        cache.put(key, key, 4)
    cache.get("a")
    cache.put("c", "c", 4)
    cache.put("d", "d", 11)
    assert [cache.get(key) for key in "abcd"] == ["a", None, "c", None]
    assert cache.stats().nbytes == 8
