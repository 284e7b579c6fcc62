"""Holds dense matrices to the modes that multiply by a vector, and sparse ones to the dense."""

import numpy as np
from scipy import sparse

from gradwire_ops.program.parse import parse_program
from tests.ops.running import run

MATRIX = {"jacobian": "jacobian_out", "hessian": "hessian"}


def as_scipy(matrix):
    """Its form is checked on the way."""
    assert matrix.layout == "csr"
    matrix.pattern.copy().validate()
    parts = matrix.values, matrix.pattern.col_indices, matrix.pattern.crow_indices
    found = sparse.csr_array(parts, shape=matrix.shape, copy=True)
    assert found.has_canonical_format
    return found


def sparse_matrix(target, mode, inputs, **fields):
    name = MATRIX[mode]
    return as_scipy(run(target, mode, inputs, outputs=[name], layout="csr", **fields)[name])


def stored(matrix):
    """Where it has entries, of any value."""
    parts = np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr
    return sparse.csr_array(parts, shape=matrix.shape).toarray()


def assert_close(got, want, message=""):
    bound = 1e-10 * (1 + np.abs(want).max(initial=0))
    np.testing.assert_allclose(got, want, 0, bound, equal_nan=False, err_msg=message, strict=True)


def assert_layouts_agree(source, inputs, mode, run=run, **fields):
    """Only the `inputs` that it reads are sent."""
    program, rng = parse_program(source), np.random.default_rng(0)
    inputs = {name: inputs[name] for name in program.inputs if name in inputs}
    (out,), wrt = program.results, [name for name in inputs if inputs[name].dtype.kind == "f"]
    along = {name: rng.uniform(-1, 1, inputs[name].shape) for name in wrt}
    if mode == "jacobian":
        tangents = {f"tangent_{name}": along[name] for name in wrt}
        name, want = (
            f"jacobian_{out}",
            [run(source, "jvp", inputs | tangents, **fields)[f"tangent_{out}"]],
        )
    else:
        shape = run(source, "forward", inputs, **fields)[out].shape
        inputs[f"grad_{out}"] = rng.uniform(-1, 1, shape)
        directions = {f"grad_{name}_grad": along[name] for name in wrt}
        products = run(source, "double-grad", inputs | directions, **fields)
        name, want = "hessian", [products[f"grad_{name}"] for name in wrt]
    dense = run(source, mode, inputs, **fields)[name]
    vector = np.concatenate(list(along.values()), axis=None)
    assert_close(dense @ vector, np.concatenate(want, axis=None), source)
    compressed = as_scipy(run(source, mode, inputs, layout="csr", **fields)[name])
    assert_close(compressed.toarray(), dense, source)
    assert mode == "jacobian" or (compressed != compressed.T).nnz == 0, source
