"""Large batches of tiny matrices, which the CPU keeps in registers."""

import numpy as np
import pytest

from gradwire_ops.errors import ShapeMismatchError
from gradwire_ops.run.runtime import Runtime
from tests.ops.running import assert_equal, explain, forward, run
from tests.ops.sparse_tensors import whole_numbers

ROWS = 8195


def tensors(formula, rows=ROWS):
    made = {name: whole_numbers((rows, 3, 3), seed) for seed, name in enumerate("ab")}
    made |= {"table": whole_numbers((50, 3, 3), 2), "ids": np.arange(rows) * 7 % 50}
    return {name: x for name, x in made.items() if name in compile(formula, "", "eval").co_names}


@pytest.mark.parametrize(
    "formula",
    [
        "a @ b @ a.mT",
        'einsum("nii->n", a @ b @ a)',
        "table[ids] @ a @ table[ids]",
        "(a @ b @ a)[ids] @ b @ a",
        "(a @ b @ a - sum(a @ b, axis=0)) @ a @ b",
        "flip(a @ b @ a, 0) @ b @ b",
        "where(a @ b > 0, a @ a, b)[:, ::-1, 1:].T",
    ],
)
def test_a_kernel_over_the_batch_gives_what_numpy_does(formula):
    inputs = tensors(formula)
    assert explain(formula, "forward", inputs).each("loop kernel")
    assert_equal(forward(formula, inputs, engine="fused"), eval(formula, vars(np) | inputs))


def test_a_gradient_is_one_kernel_and_another_length_compiles_nothing():
    program, runtime, compiled = "mean((a @ b) ** 2)", Runtime(), []
    for rows in (ROWS, 9000):
        a, b = (inputs := tensors(program, rows)).values()
        got = run(program, "grad", inputs, engine="fused", runtime=runtime)
        np.testing.assert_allclose(got["grad_a"], 2 * a @ b @ b.mT / a.size, 1e-13, 1e-16)
        compiled.append(runtime.cache_stats()["kernels"].misses)
    assert compiled[0] == compiled[1]
    assert [step.extents for step in explain(program, "grad", inputs).steps] == [(1,), (9000,)]


def test_what_a_kernel_reads_is_overwritten_only_afterwards():
    program = "c = a * 1\nc[0] = 5\nd = c @ b @ c\nc[1] = 7\nd + c"
    a, b = (inputs := tensors("a, b")).values()
    c = a.copy()
    c[0] = 5
    want = c @ b @ c
    c[1] = 7
    assert_equal(forward(program, inputs, engine="fused"), want + c)


def test_a_bad_index_is_refused():
    inputs = tensors(formula := "table[ids] @ a @ a")
    inputs["ids"][-1] = 50
    with pytest.raises(ShapeMismatchError, match="index 50 is out of range"):
        forward(formula, inputs, engine="fused")


def test_the_components_of_a_vector_are_written_out():
    program = "stack([x[k - 2] * x[k - 1] for k in range(3)])"
    inputs = {"x": np.array([2.0, 3.0, 5.0])}
    plan = explain(program, "forward", inputs)
    assert plan.each("loop") == plan.each("loop kernel") == []
    assert_equal(forward(program, inputs), [15.0, 10.0, 6.0])


def test_a_comprehension_that_branches_keeps_its_index_from_the_side_not_taken():
    program = "stack([x[i + 1] if x[i] < 4 else x[i] for i in range(4)])"
    assert_equal(forward(program, {"x": np.arange(1.0, 5)}), [2.0, 3, 4, 4])


def test_an_outer_product_that_is_summed_over_the_batch_is_not_stored():
    formula = "sum(sum(a, 1)[:, :, None, None] * sum(a, 2)[:, None, :, None] * a[:, None], 0)"
    inputs = tensors(formula)
    assert_equal(forward(formula, inputs, engine="fused"), eval(formula, vars(np) | inputs))
    assert explain(formula, "forward", inputs).peak_bytes < inputs["a"].nbytes
