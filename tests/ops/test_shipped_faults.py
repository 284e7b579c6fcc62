"""Faults that other libraries have shipped in these very ops. Each expectation is worked out."""

from math import inf, nan

import numpy as np
import pytest

from gradwire_ops.catalog.registry import OPS
from tests.ops.running import assert_equal, forward, on_both_engines, op_name, run
from tests.ops.sparse_tensors import coo, csr

pytestmark = on_both_engines

ENTRIES = [(0, 0), (0, 2), (2, 1), (3, 0)]
both_layouts = pytest.mark.parametrize("layout", [coo, csr])


def sum_grad(x, grad_out, axis, engine):
    inputs = {"x": x, "grad_out": grad_out}
    return run("sum", "grad", inputs, attrs={"axis": axis}, engine=engine)["grad_x"].values


def test_double_grad_of_where_leaks_nothing_from_the_other_side(engine):
    inputs = {"condition": [True, False], "x": [1.0, nan], "y": [inf, 2.0], "grad_out": [inf, nan]}
    inputs |= {"grad_x_grad": [3.0, inf], "grad_y_grad": [nan, 4.0]}
    got = run("where", "double-grad", inputs, engine=engine)
    assert_equal(got["grad_out_grad"], [3.0, 4.0])
    assert_equal(got["grad_x"], [0.0, 0.0])
    assert_equal(got["grad_y"], [0.0, 0.0])


def test_double_grad_of_subtract_keeps_its_sign_for_a_broadcast_y_alone(engine):
    inputs = {"x": np.zeros((2, 3)), "y": np.zeros(3), "grad_y_grad": [1.0, 2.0, 3.0]}
    got = run("subtract", "double-grad", inputs, engine=engine)
    assert_equal(got["grad_out_grad"], [[-1.0, -2.0, -3.0]] * 2)


@pytest.mark.parametrize("op", [op for op in OPS.values() if op.in_place], ids=op_name)
def test_an_in_place_op_gives_bool_whatever_x_was(engine, op):
    operands = [np.float32([0, 2, 3]), np.float32([0, 0, 4])][: len(op.inputs)]
    got = forward(op.name, dict(zip("xy", operands, strict=False)), engine=engine)
    assert_equal(got, getattr(np, op.name.rstrip("_"))(*operands))


@pytest.mark.parametrize("name", ["maximum", "minimum"])
@pytest.mark.parametrize(
    ("ties", "to_x", "to_y"), [("split", 0.5, 0.5), ("x", 1, 0), ("y", 0, 1), ("none", 0, 0)]
)
def test_a_tie_is_shared_alike_at_every_order(engine, name, ties, to_x, to_y):
    def call(mode, **more):
        return run(
            name, mode, {"x": [7.0], "y": [7.0], **more}, attrs={"ties": ties}, engine=engine
        )

    first = call("grad", grad_out=[8.0])
    assert [first["grad_x"][0], first["grad_y"][0]] == [8 * to_x, 8 * to_y]
    second = call("double-grad", grad_x_grad=[10.0], grad_y_grad=[100.0])
    pushed = call("jvp", tangent_x=[10.0], tangent_y=[100.0])
    assert second["grad_out_grad"][0] == pushed["tangent_out"][0] == 10 * to_x + 100 * to_y


def test_each_csr_row_gets_its_own_gradient(engine):
    x = csr((4, 3), ENTRIES, np.ones(4))
    assert_equal(sum_grad(x, [10.0, 20.0, 30.0, 40.0], 1, engine), [10.0, 10.0, 30.0, 40.0])


@both_layouts
def test_a_position_that_grad_out_does_not_store_is_zero(engine, layout):
    x, grad_out = layout((4, 3), ENTRIES, np.ones(4)), coo((4,), [(3,), (1,)], [5.0, 6.0])
    assert_equal(sum_grad(x, grad_out, 1, engine), [0.0, 0.0, 0.0, 5.0])


@both_layouts
def test_int32_indices_are_read_as_int32(engine, layout):
    x = layout((4, 3), ENTRIES, np.ones(4), "int32")
    grad_out = coo((3,), [(2,), (1,), (0,)], [30.0, 20.0, 10.0], "int32")
    assert_equal(sum_grad(x, grad_out, 0, engine), [10.0, 30.0, 20.0, 10.0])


@both_layouts
def test_an_empty_grad_out_gives_zeros(engine, layout):
    x = layout((4, 3), ENTRIES, np.ones(4))
    assert_equal(sum_grad(x, layout((4, 1), [], np.zeros(0)), 1, engine), np.zeros(4))


@both_layouts
def test_all_of_several_axes_are_summed(engine, layout):
    x = layout((2, 2, 2), [(0, 0, 0), (0, 1, 1), (1, 0, 1), (1, 1, 0)], [1.0, 2.0, 4.0, 8.0])
    assert_equal(
        forward("sum", {"x": x}, attrs={"axis": [0, 2]}, engine=engine).values, [5.0, 10.0]
    )
    assert_equal(sum_grad(x, [3.0, 7.0], [0, 2], engine), [3.0, 7.0, 3.0, 7.0])
