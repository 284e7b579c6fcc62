"""Each op under `vmap`, in a loop and in a branch gives what it does row by row."""

import numpy as np
import pytest

from gradwire_ops.catalog.declaring.sampling import draw_inputs
from gradwire_ops.tensor.dtypes import FLOAT64, INEXACT
from tests.ops.running import (
    DENSE_OPS,
    call_text,
    on_both_engines,
    run,
    run_sample,
)
from tests.ops.sparse_tensors import coo, csr, densified, whole_numbers

ROWS = 9
TAKEN = np.arange(ROWS) % 3 != 1
# `f` is the op. Rows that are left out hold NaN or an index that is out of range.
FORMS = {
    "vmap": "vmap(f)({names})",
    "loop": "stack([f({rows}) for row in range(len(taken))])",
    "branch": "vmap(lambda on, {names}: f({names}) if on else 0)(taken, {names})",
}
GRID = [
    (op, sample, form)
    for op in DENSE_OPS
    for sample in op.samples
    for form in FORMS
    if not op.in_place
]


def check(op, sample, form, engine):
    rng, dtype = np.random.default_rng(0), FLOAT64 if FLOAT64 in op.dtypes else op.dtypes[0]
    draws = [draw_inputs(op, sample, dtype, rng) for _ in range(ROWS)]
    names, taken = list(draws[0]), TAKEN if form == "branch" else np.ones(ROWS, bool)
    out = run_sample(op, sample, "forward", draws[0])["out"]
    varied = [name for name in names if draws[0][name].dtype in INEXACT]
    has_grad = op.differentiable and out.dtype in INEXACT and varied
    mode, outputs = "grad" if has_grad else "forward", ["out"]
    stacks = {name: np.stack([draw[name] for draw in draws]) for name in names}
    for x in stacks.values():
        x[~taken] = np.nan if x.dtype in INEXACT else 1 if x.dtype == bool else 99
    if has_grad:
        outputs += [f"grad_{name}" for name in varied]
        stacks["grad_out"] = rng.uniform(-1, 1, (ROWS, *out.shape)).astype(out.dtype)
        draws = [draw | {"grad_out": g} for draw, g in zip(draws, stacks["grad_out"], strict=True)]

    rows = ", ".join(f"{name}[row]" for name in names)
    source = f"f = lambda {', '.join(names)}: {call_text(op, sample)}\n"
    source += FORMS[form].format(names=", ".join(names), rows=rows)
    stacks |= {} if form == "vmap" else {"taken": taken}
    got = run(source, mode, stacks, outputs=outputs, engine=engine)
    looped = [run_sample(op, sample, mode, draw, outputs=outputs) for draw in draws]
    for name in outputs:
        want = np.stack([row[name] for row in looped]).astype(complex)
        want[~taken] = 0
        tolerance = 1e-11 if out.dtype.itemsize >= 8 else 1e-5
        np.testing.assert_allclose(
            got[name].astype(complex), want, tolerance, tolerance, False, source
        )


@pytest.mark.parametrize("op", [op for op in DENSE_OPS if not op.in_place], ids=lambda op: op.name)
@pytest.mark.grid(fast_one_in=3)
def test_each_op_under_vmap(op):
    check(op, op.samples[0], "vmap", "reference")


@pytest.mark.slow
@pytest.mark.grid
@pytest.mark.parametrize("form", FORMS)
def test_each_sample(form, sampled):
    for op, sample, _ in sampled([row for row in GRID if row[2] == form], form, one_in=3):
        check(op, sample, form, "reference")


@pytest.mark.slow
@pytest.mark.grid
def test_each_sample_compiled(sampled):
    for row in sampled(GRID, 0):
        check(*row, "fused")


@on_both_engines
@pytest.mark.parametrize("layout", [coo, csr])
@pytest.mark.parametrize(
    "source",
    [
        "vmap(lambda r: a @ r)(x)",
        "vmap(lambda r: (a * r).T @ r if r[0] > 0 else r)(x)",
        "for i in range(3):\n  x = a @ x + i\n+x",
        "def f(r):\n  for i in range(3):\n    r = (a * r[i]) @ r\n  return r\nvmap(f)(x / 8)",
    ],
)
@pytest.mark.slow
def test_a_sparse_tensor_may_be_closed_over(source, layout, engine):
    entries = [(0, 1), (0, 1), (2, 3), (2, 0), (3, 3)]
    a, x = layout((4, 4), entries, whole_numbers(5, 0)), whole_numbers((4, 4), 1)
    fields = {"outputs": ["out", "grad_a", "grad_x"], "engine": engine}
    got, want = (run(source, "grad", {"a": one, "x": x}, **fields) for one in (a, densified(a)))
    np.testing.assert_allclose(got["out"], want["out"], 1e-13)
    np.testing.assert_allclose(got["grad_x"], want["grad_x"], 1e-13)
    np.testing.assert_allclose(got["grad_a"].values, [want["grad_a"][at] for at in entries], 1e-13)
