"""How kernels reach memory: strides, tails, slivers of padding, and scatters."""

import numpy as np
import pytest

from gradwire_ops.run.runtime import Runtime
from tests.ops.running import assert_equal, explain, forward
from tests.ops.sparse_tensors import whole_numbers

NUMPY = vars(np) | {"concat": np.concatenate}


@pytest.mark.parametrize("length", [17, 64, 203])
@pytest.mark.parametrize(
    "formula",
    [
        "concat([x[:1, 0] * 3, x[1:, 1]]) + concat([x[1:, 2], x[:1, 3] * 5])",
        "pad(x[:2, 0], (3, len(x))) * 2 + pad(x[:2, 1], (len(x), 3))",
        "pad(pad(x[0, :1], (0, len(x))), (2, 1))[1:]",
        "roll(x[:, 0], 2) - roll(x[:, 0], -1)",
        "x[::-1, 2] * x[:, 3]",
        "sum(x[::2].T * x[::2, 0], axis=0)",
    ],
)
@pytest.mark.grid(fast_one_in=2)
def test_a_kernel_reads_what_numpy_does(formula, length):
    x = whole_numbers((length, 4), 0)
    assert_equal(forward(formula, {"x": x}, engine="fused"), eval(formula, NUMPY | {"x": x}))


@pytest.mark.parametrize(
    ("formula", "kernels"),
    [
        ("reshape(x.T, (4, 6, 2, 10)) * 2", 1),
        ("reshape(x[::-1, 2:22], (4, 5, 2, 10)) * 2", 1),
        ("reshape(x[:, ::2], (-1,)) * 2", 1),
        ("reshape(broadcast_to(x[0], (6, 24)), (2, 3, 4, 6)) * 2", 1),
        ("reshape(x.T, (-1,)) * 2", 2),
        ("reshape(x[:, 1:], (23, 20)) * 2", 2),
        ("reshape(x.T, (4, 6, 20))", 1),
    ],
)
def test_a_reshape_is_copied_only_where_strides_cannot_say_it(formula, kernels):
    x = np.arange(480.0).reshape(20, 24)
    assert_equal(forward(formula, {"x": x}, engine="fused"), eval(formula, NUMPY | {"x": x}))
    assert len(explain(formula, "forward", {"x": x}).steps) == kernels


@pytest.mark.parametrize("width", [33, 100])
def test_threads_share_the_columns_of_a_large_scatter(width):
    x, ids = whole_numbers((5000, width), 0), np.arange(12_000) * 7 % 4999
    inputs, want = {"x": x, "ids": ids}, x.copy()
    np.add.at(want, ids, x[ids[::-1]] * 2)
    program = "index_add(x, ids, x[ids[::-1]] * 2)"
    assert_equal(forward(program, inputs, engine="fused", runtime=Runtime(threads=3)), want)
