"""Complex functions and their derivatives, with errors measured against the whole magnitude."""

import numpy as np
import pytest

from tests.accuracy.closed_forms import mp
from tests.accuracy.engines import ENGINES, derivatives, run
from tests.accuracy.oracle import BOUND, with_conditions

HOLOMORPHIC = {
    "exp(x)": lambda x: (mp.exp(x),) * 3,
    "log(x)": lambda x: (mp.log(x), 1 / x, -1 / x**2),
    "sqrt(x)": lambda x: (mp.sqrt(x), 0.5 / mp.sqrt(x), -0.25 / mp.sqrt(x) / x),
    "sin(x)": lambda x: (mp.sin(x), mp.cos(x), -mp.sin(x)),
    "tanh(x)": lambda x: (mp.tanh(x), mp.sech(x) ** 2, -2 * mp.tanh(x) * mp.sech(x) ** 2),
    "reciprocal(x)": lambda x: (1 / x, -1 / x**2, 2 / x**3),
    "x / y": lambda x, y: (x / y, 1 / y, -x / y**2, 0, -1 / y**2, 2 * x / y**3),
}
both_widths = pytest.mark.parametrize(
    "dtype", ["complex64", pytest.param("complex128", marks=pytest.mark.slow)]
)


def _points(dtype, widest=True):
    info = np.finfo(dtype)
    small, large = float(info.smallest_normal), float(info.max)
    sizes = [small / 1000, small * 4, small**0.6, small**0.3, 1e-5, 1, 12, 40, 100, 400]
    sizes += [large**0.3, large**0.6, large * 0.9] if widest else []
    turns = [0.8 + 0.9j, -1 + 1e-6j, 1e-6 - 1j, -0.3 - 0.7j]
    return np.array([size * turn for size in sizes for turn in turns] + [1.57j, 1 + 1e-4j], dtype)


def _assert_close(got, want, condition, label):
    info = np.finfo(got.dtype)
    if float(info.smallest_normal) <= abs(want) <= float(info.max):
        allowed = BOUND * float(info.eps) * max(condition, 1) * abs(want)
        assert abs(mp.mpc(complex(got)) - want) <= allowed, f"{label}: {got}, not {complex(want)}"


@both_widths
@pytest.mark.parametrize("source", HOLOMORPHIC)
@pytest.mark.slow
def test_holomorphic_functions(source, dtype):
    x = _points(dtype, widest=source not in ("exp(x)", "sin(x)"))
    inputs, orders = {"x": x}, ["", "x", "xx"]
    if "y" in source:
        inputs = {"x": np.repeat(x[::4], len(x[3::4])), "y": np.tile(x[3::4], len(x[::4]))}
        orders = ["", "x", "y", "xx", "xy", "yy"]
    points = list(zip(*inputs.values(), strict=True))
    truths = [with_conditions(HOLOMORPHIC[source], [mp.mpc(complex(z)) for z in p]) for p in points]
    for engine in ENGINES:
        for by, route, got in derivatives(engine, source, inputs, every_mode=False):
            # A gradient is the conjugate derivative; a tangent is the derivative itself.
            got = got if not by or route == "double-grad" else got.conj()
            at = orders.index(by)
            for point, item, (values, conditions) in zip(points, got, truths, strict=True):
                _assert_close(item, values[at], conditions[at], f"{engine} d/d({by}) at {point}")


@both_widths
@pytest.mark.parametrize("engine", ENGINES)
def test_magnitude(engine, dtype):
    x = _points(dtype)
    got = run(engine, "abs(x)", "grad", {"x": x}, ["out", "grad_x"])
    for z, size, slope in zip(x, got["out"], got["grad_x"], strict=True):
        exact = mp.mpc(complex(z))
        _assert_close(size, abs(exact), 1, f"abs at {z}")
        _assert_close(slope, exact / abs(exact), 1, f"gradient at {z}")
