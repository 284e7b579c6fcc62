"""A pattern holds just the entries that are not 0 at general values, and few passes fill it."""

import numpy as np
import pytest
from scipy import sparse

from gradwire_ops.catalog.declaring.sampling import draw_inputs
from gradwire_ops.errors import UnsupportedDtypeError
from gradwire_ops.program.parse import parse_program
from gradwire_ops.run.call import Call
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.sparsity import loops
from gradwire_ops.tensor.dtypes import FLOAT64
from gradwire_ops.tensor.sparse import csr
from tests.matrices.comparing import MATRIX, assert_close, sparse_matrix, stored
from tests.ops.running import (
    DIFFERENTIABLE,
    RUNTIME,
    op_name,
    run,
    run_sample,
    with_one_result,
)

on_both_modes = pytest.mark.parametrize("mode", MATRIX)


def inputs_of(program, n=12, seed=0):
    rng, matrix = np.random.default_rng(seed), sparse.random_array((n, n), density=2 / n, rng=0)
    matrix = matrix.tocsr()
    offered = {
        **dict(zip("xy", rng.uniform(0.5, 1.5, (2, n)), strict=True)),
        **dict(zip("ij", np.random.default_rng(0).integers(0, n, (2, n)), strict=True)),
        "m": rng.uniform(0.5, 1.5, (n, 3)),
        "p": np.array(0.7),
        "a": csr([n, n], matrix.indptr, matrix.indices, rng.uniform(1, 2, matrix.nnz)),
    }
    return {name: offered[name] for name in parse_program(program).inputs if name in offered}


def assert_tight(program, mode):
    inputs = inputs_of(program)
    dense = run(program, mode, inputs)[MATRIX[mode]]
    found = sparse_matrix(program, mode, inputs, runtime=Runtime())
    np.testing.assert_array_equal(stored(found), dense != 0)
    assert_close(found.toarray(), dense)


@on_both_modes
@pytest.mark.parametrize(
    "program",
    [
        "x * y + p + 3 * x",
        "sin(x[1:]) * x[:-1]",
        "(sin(x) * y)[2:5]",
        "concat([exp(x[::3]), flip(y) * p, pad(x, [[1, 0]]) ** 3])",
        "sin(sum(m, axis=0))",
        "sin(cumsum(x))[:7]",
        "sin(m @ x[:3])",
        "x[i] * sin(y[j])",
        "sin(x[i] + 2 * x[j]) * sum(m[i], axis=1)",
        "sin(index_add(y, i, x))",
        "sin(take_along_axis(m, (i % 3)[:, None], 1))",
        "x[i[:8]] = sin(y[:8])\nx * 2",
        "where(arange(12) < 5, x * y, sin(y))",
        "where(i > j, x * y, sin(y))",
        "sin(a @ x)",
        "sin(to_dense(sum(a * x, axis=0)))",
        "vmap(lambda row, v: softmax(row * v)[0])(m, x)",
        "x * stop_gradient(sum(y))",
        "sin(conv(x[None, None], y[None, None, :3], stride=2, dilation=2))",
        "sin(conv(reshape(m, (1, 2, 6, 3)), ones((2, 1, 2, 2)), padding='same', groups=2))",
        "sin(conv_transpose(x[None, None], y[None, None, :3], stride=2))",
        "sin(avg_pool(m[None], 2, 1)) + sin(diff(m))",
        "sin(put_along_axis(y, i, x)) * pad(x[2:], 1, mode='reflect')",
        "sin(values(tanh(a * x)) * values(a))",
        "for _ in range(3):\n    x = sin(x + roll(x, 1))\nx * 1",
        "for k in range(1, 12):\n    x[k] = sin(x[k - 1]) + y[k] ** 2\nx * 1",
    ],
)
@pytest.mark.grid(fast_one_in=12)
def test_it_is_tight(program, mode):
    assert_tight(program, mode)


@on_both_modes
@pytest.mark.parametrize(
    "loop",
    [
        "for k in range(1, 11):\n    out[k] = sin(sum(x[k - 1:k + 2])) * p",
        "for k in range(12):\n    out[i[k]] += sin(x[k] * y[j[k]])",
        "for k in range(12):\n    out[k] = x[k + 1] ** 3 if k < 11 else sin(y[0])",
        "for k in range(11):\n    out[0] += (x[k + 1] - x[k] ** 2) ** 2",
        "for k in range(12):\n    s = 0\n    for c in range(3):\n        s += m[k, c]\n"
        "    out[k] = sin(s)",
        "a1, a2 = x[1], x[0]\nfor k in range(2, 12):\n    out[k] = sin(x[k] - a1 * a2)\n"
        "    a1, a2 = x[k], a1",
        "c = 0\nfor k in range(5):\n    for h in range(k):\n        out[c] = x[k] * y[h]\n"
        "        c += 1",
        "def one(r):\n    for _ in range(40):\n        r = sin(roll(r, 1)) + r / 9\n"
        "        if r[0] > 9:\n            break\n    return r[0]\nout = vmap(one)(m)",
    ],
)
@pytest.mark.grid(fast_one_in=3)
def test_a_long_loop_is_tight_where_its_steps_keep_apart(loop, mode, monkeypatch):
    monkeypatch.setattr(loops, "MOST_SINGLE_STEPS", 0)
    assert_tight(f"out = zeros(12)\n{loop}\nreturn out", mode)


def test_a_long_recurrence_keeps_the_rows_of_a_batch_apart():
    program = """
def one(r):
    for k in range(1, 200):
        r[k] = sin(r[k - 1])
    return r[-1]
vmap(one)(x)
"""
    found = sparse_matrix(program, "jacobian", {"x": np.ones((3, 200))})
    assert not stored(found)[np.kron(np.eye(3), np.ones(200)) == 0].any()


@pytest.mark.parametrize(
    "program",
    [
        "where(x > 1, x * y, 0)",
        "maximum(x, y) ** 2",
        "vmap(lambda r: r[argmax(r)] ** 2)(m)",
        "take_along_axis(m, stack([argmax(m, 1), argmin(m, 1)], 1), 1) ** 2",
    ],
)
@on_both_modes
@pytest.mark.grid(fast_one_in=3)
def test_it_is_the_same_for_all_values_and_stays_within_rows(program, mode):
    first, second = (
        stored(sparse_matrix(program, mode, inputs_of(program, seed=seed), runtime=Runtime()))
        for seed in (0, 1)
    )
    np.testing.assert_array_equal(first, second)
    assert 0 < first.sum(axis=1).max() <= 3


@on_both_modes
@pytest.mark.grid
@pytest.mark.slow
@pytest.mark.parametrize("op", DIFFERENTIABLE, ids=op_name)
def test_every_op_has_the_same_matrix_in_both_layouts(op, mode, sampled):
    for sample in sampled(op.samples, op.name + mode):
        inputs = draw_inputs(op, sample, FLOAT64, np.random.default_rng(0))
        if run_sample(op, sample, "forward", inputs)["out"].dtype.kind == "c":
            with pytest.raises(UnsupportedDtypeError, match="real tensors only"):
                run_sample(op, sample, mode, inputs)
            continue
        dense = run_sample(op, sample, mode, inputs)[MATRIX[mode]]
        target, attrs = with_one_result(op, sample)
        assert_close(sparse_matrix(target, mode, inputs, attrs=attrs).toarray(), dense)


@pytest.mark.parametrize(
    ("program", "mode", "most"),
    [
        ("sum((x[1:] - x[:-1] ** 2) ** 2)", "hessian", 3),
        ("sum(sin(exp(p) * x))", "hessian", 2),
        ("sum(sin(x * repeat(y[:20]) * exp(p)))", "hessian", 3),
        ("sum(sin(m[i] * m[j]))", "hessian", 2),
        ("sum(sin(sum(m[i] * m[j], 1)))", "hessian", 6),
        (
            "u = concat([ones(9), x[9:] - 1]) + arange(600)\nu[:5] = 0\nsum(u[i] * u[j])",
            "hessian",
            2,
        ),
        ("concat([sin(x) * p, sum(x * x, keepdims=True)])", "jacobian", 3),
        ("concat([sin(x) * p, sum(sin(m), 0), sum(m, 1) * x])", "jacobian", 6),
        ("sum(m[i], 1) * x[j]", "jacobian", 1),
        ("x[2:] * exp(x[1:-1]) + x[:-2]", "jacobian", 1),
    ],
)
@pytest.mark.grid(fast_one_in=3)
def test_shared_parameters_and_random_indices_cost_few_passes(program, mode, most):
    program = f"repeat = lambda v: reshape(v[:, None] * ones(30), [600])\n{program}"
    inputs = inputs_of(program, 600)
    call = Call(parse_program(program), mode, inputs, layout="csr")
    scheme = RUNTIME._structure(call).scheme
    assert scheme.forward + scheme.reverse <= most
    dense = run(program, mode, inputs, engine="reference")[MATRIX[mode]]
    assert_close(sparse_matrix(program, mode, inputs, engine="reference").toarray(), dense)


def test_a_pattern_is_kept_under_the_indices_that_it_rests_on():
    runtime, x, i = Runtime(), np.arange(5000.0), np.arange(5000)

    def columns(i, counts):
        inputs = {"x": x, "i": i, "counts": counts}
        found = sparse_matrix("x[i] * counts", "jacobian", inputs, runtime=runtime)
        np.testing.assert_array_equal(found.data, counts)
        np.testing.assert_array_equal(found.indices, i)
        return runtime.cache_stats()["structures"].misses

    assert columns(i, i) == columns(i.copy(), i + 1) == 1
    i[1] = 7  # In place, and between the samples that are hashed.
    assert columns(i, i) == 2
    assert columns(np.arange(5000), i) == 2
