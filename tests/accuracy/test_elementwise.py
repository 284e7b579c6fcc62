"""Every elementwise function and its first two derivatives, against mpmath."""

import numpy as np
import pytest

from gradwire_ops.catalog.registry import OPS as CATALOGUE
from tests.accuracy.closed_forms import WRITTEN_POWERS
from tests.accuracy.engines import (
    ENGINES,
    FLOATS,
    OTHER_TARGETS,
    derivatives,
    higher_derivatives,
    run,
)
from tests.accuracy.functions import BY_NAME, OPS, higher
from tests.accuracy.oracle import BOUND, HIGHER_BOUND, sampled, truths_at

MODEST, DENSE = 160, 8000
# mpmath takes long over these, so they have a smaller share of the points.
_SLOW_ORACLES = {
    "betaln": 16,
    **dict.fromkeys(["lgamma", "digamma", "polygamma(x, 3)", "i0e", "i1e"], 8),
}
# The page on accuracy says where these miss.
MISSING_HIGHER = {"pow", "atan2", "hypot"}

every_function = pytest.mark.parametrize("function", OPS + WRITTEN_POWERS, ids=lambda f: f.name)
both_floats = pytest.mark.parametrize("dtype", FLOATS)


def assert_within_bound(truth, got, inputs, label, bound=BOUND):
    errors = truth.errors(got)
    at = errors.argmax()
    point = {name: values[at] for name, values in inputs.items()}
    assert errors[at] <= bound, f"{label} at {point}: got {got[at]!r}, want {truth.values[at]!r}"


def check(function, dtype, count, engines, every_mode):
    inputs, truths = sampled(function, dtype, count)
    assert truths[""].applies.sum() > count / 8
    for engine in engines:
        for by, route, got in derivatives(engine, function.source, inputs, every_mode):
            assert got.dtype == dtype
            assert_within_bound(truths[by], got, inputs, f"{engine}: d/d({by}) by {route}")


@both_floats
@every_function
@pytest.mark.grid(one_in=2, fast_one_in=16)
def test_modest_sample(function, dtype):
    check(function, dtype, MODEST, ENGINES, every_mode=False)


@pytest.mark.slow
@pytest.mark.grid(one_in=8)
@both_floats
@every_function
def test_dense_sample_in_every_mode_on_every_target(function, dtype):
    count = DENSE // _SLOW_ORACLES.get(function.name, 1)
    check(function, dtype, count, ENGINES + OTHER_TARGETS, every_mode=True)


@pytest.mark.slow
@pytest.mark.grid(one_in=7)
@both_floats
@pytest.mark.parametrize("name", [f.name for f in OPS if f.name not in MISSING_HIGHER])
def test_third_and_fourth_derivatives(name, dtype):
    function = higher(BY_NAME[name])
    inputs, truths = sampled(function, dtype, MODEST)
    for engine in ENGINES:
        for by, got in higher_derivatives(engine, function, inputs):
            assert_within_bound(truths[by], got, inputs, f"{engine}: d/d({by})", HIGHER_BOUND)


@both_floats
@pytest.mark.parametrize("name", ["log", "sin", "erfc", "pow", "hypot"])
def test_kernels_without_a_vector_library(name, dtype):
    (function,) = (function for function in OPS if function.name == name)
    inputs, truths = sampled(function, dtype, MODEST)
    got = run("scalar", function.source, "forward", inputs)["out"]
    assert_within_bound(truths[""], got, inputs, name)


def test_no_elementwise_function_is_left_out():
    copies = {"where", "clip", "real", "imag", "conj", "astype", "stop_gradient"}
    constants = {"zeros_like", "ones_like"}
    functions = {op.name for op in CATALOGUE.values() if op.elementwise and op.differentiable}
    assert functions - copies - constants == {function.name.split("(")[0] for function in OPS}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("name", "dtype", "point"),
    [
        ("divide", "float32", (-2.2e-44, -0.012701418)),
        ("divide", "float64", (-3e-323, -3.869237065858725e-09)),
        ("atan2", "float32", (-1.08823e-40, -8.86e-43)),
        ("atan2", "float64", (1.12766e-319, 8.749744248540303e-05)),
        ("hypot", "float32", (-3.657e-42, -2e-44)),
        ("pow", "float32", (1.47407e-40, 1e-45)),
        ("gelu", "float64", (-1.278464499383784,)),
        ("gelu", "float64", (-37.70760393022947,)),
        ("betaln", "float64", (8.732720444507154e-308, 4.119215522317772e-197)),
        ("lgamma", "float64", (-2.6107209,)),
        ("x ** -64", "float32", (-4.1759067,)),
    ],
)
def test_points_that_only_a_dense_sample_finds(name, dtype, point, engine):
    (function,) = (function for function in OPS + WRITTEN_POWERS if function.name == name)
    inputs, truths = truths_at(function, [np.array([x], dtype) for x in point])
    for by, route, got in derivatives(engine, function.source, inputs, every_mode=False):
        assert_within_bound(truths[by], got, inputs, f"d/d({by}) by {route}")
