"""A float32 sum of 2**24 values is within 1e-6 of the sum of their magnitudes, along any axis."""

from functools import cache

import numpy as np
import pytest

from tests.accuracy.engines import ENGINES, run

COUNT = 2**24


@cache
def _whole_numbers(kind):
    """Below 2**24, so float32 holds each exactly and int64 their sum."""
    if kind == "equal":
        return np.full(2 * COUNT, 13_421_773, np.int32)
    return np.random.default_rng(0).integers(-(2**22), 2**24, 2 * COUNT, np.int32)


@pytest.fixture(scope="module", autouse=True)
def _release_values():
    yield
    _whole_numbers.cache_clear()


@pytest.mark.parametrize("kind", ["equal", pytest.param("random", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((COUNT,), 0),
        ((COUNT, 2), 0),
        pytest.param((2, COUNT), 1, marks=pytest.mark.slow),
        pytest.param((2**12, 2, 2**12), (0, 2), marks=pytest.mark.slow),
    ],
)
def test_long_sum(shape, axis, kind):
    whole = _whole_numbers(kind)[: np.prod(shape)].reshape(shape)
    exact, magnitudes = (values.sum(axis, np.int64) for values in (whole, abs(whole)))
    inputs = {"x": whole.astype(np.float32)}
    for engine in ENGINES:
        got = run(engine, f"sum(x, axis={axis})", "forward", inputs)["out"]
        assert got.dtype == np.float32
        assert (abs(got.astype(float) - exact) <= 1e-6 * magnitudes).all(), engine


@pytest.mark.parametrize("engine", ENGINES)
def test_gradient_of_a_broadcast_is_such_a_sum(engine):
    inputs = {"x": np.full(COUNT, 0.1, np.float32), "w": np.ones((), np.float32)}
    got = run(engine, "x * w", "grad", inputs, ["grad_w"])["grad_w"]
    assert float(got) == pytest.approx(float(np.float32(0.1)) * COUNT, rel=1e-6)
