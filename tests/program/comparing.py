"""Holds a program, in every mode, to what Python makes of it."""

import numpy as np

from gradwire_ops.program.parse import parse_program
from tests.ops.running import run
from tests.program.in_python import python_curvature, python_tangent, python_value

MODES = ("forward", "jvp", "grad", "double-grad")


def assert_as_in_python(source, inputs, modes=MODES, attrs=(), run=run, **fields):
    """Only the `inputs` that it reads are sent."""
    program, rng = parse_program(source), np.random.default_rng(0)
    (out,), inputs = program.results, {k: x for k, x in inputs.items() if k in program.inputs}
    floating = {name: x for name, x in inputs.items() if x.dtype.kind == "f"}
    first, second = ({k: rng.uniform(-1, 1, x.shape) for k, x in floating.items()} for _ in "12")
    value = python_value(source, inputs, attrs)
    seed = {f"grad_{out}": np.asarray(rng.uniform(-1, 1, value.shape))}

    def ours(mode, more):
        return run(source, mode, inputs | more, attrs=dict(attrs), **fields)

    def assert_close(got, want, tolerance=1e-10):
        assert np.shape(got) == np.shape(want), source
        bound = tolerance * (1 + np.abs(want).max(initial=0))
        np.testing.assert_allclose(got, want, 0, bound, equal_nan=False, err_msg=source)

    def along_first(gradients):
        return sum(np.sum(gradients[f"grad_{name}"] * first[name]) for name in floating)

    if "forward" in modes:
        assert_close(ours("forward", {})[out], value)
    if not floating or modes == ("forward",):
        return
    tangent = python_tangent(source, inputs, first, attrs)
    if "jvp" in modes:
        got = ours("jvp", {f"tangent_{name}": along for name, along in first.items()})
        assert_close(got[out], value)
        assert_close(got[f"tangent_{out}"], tangent)
    if "grad" in modes:
        assert_close(along_first(ours("grad", seed)), np.sum(seed[f"grad_{out}"] * tangent))
    if "double-grad" in modes:
        got = ours("double-grad", seed | {f"grad_{name}_grad": v for name, v in second.items()})
        curvature = python_curvature(source, inputs, first, second, attrs)
        assert_close(along_first(got), np.sum(seed[f"grad_{out}"] * curvature), 1e-5)
        assert_close(got[f"grad_{out}_grad"], python_tangent(source, inputs, second, attrs))
