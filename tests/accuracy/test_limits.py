"""At infinities, poles and signed zeros, a function and its derivatives take their limits."""

from math import inf, log, nan, pi, sqrt

import numpy as np
import pytest

from tests.accuracy.engines import FLOATS, derivatives, on_every_route
from tests.accuracy.functions import OPS

# A value's zero must have the sign written here. A derivative's may have either.
_LOGARITHM = {inf: (inf, 0, 0), 0.0: (-inf, inf, -inf)}
UNARY = {
    "exp": {inf: (inf, inf, inf), -inf: (0.0, 0, 0), -0.0: (1, 1, 1)},
    "expm1": {inf: (inf, inf, inf), -inf: (-1, 0, 0), -0.0: (-0.0, 1, 1)},
    "log": _LOGARITHM,
    "log2": _LOGARITHM,
    "log10": _LOGARITHM,
    "log1p": {inf: (inf, 0, 0), -1: (-inf, inf, -inf), -0.0: (-0.0, 1, -1)},
    "sin": {-0.0: (-0.0, 1, 0), inf: (nan, nan, nan)},
    "cos": {-0.0: (1, 0, -1), -inf: (nan, nan, nan)},
    "tan": {-0.0: (-0.0, 1, 0)},
    "asin": {1: (pi / 2, inf, inf), -1: (-pi / 2, inf, -inf), -0.0: (-0.0, 1, 0), 2: (nan,) * 3},
    "acos": {1: (0.0, -inf, -inf), -1: (pi, -inf, inf)},
    "atan": {inf: (pi / 2, 0, 0), -inf: (-pi / 2, 0, 0), -0.0: (-0.0, 1, 0)},
    "sinh": {inf: (inf, inf, inf), -inf: (-inf, inf, -inf), -0.0: (-0.0, 1, 0)},
    "cosh": {inf: (inf, inf, inf), -inf: (inf, -inf, inf), -0.0: (1, 0, 1)},
    "tanh": {inf: (1, 0, 0), -inf: (-1, 0, 0), -0.0: (-0.0, 1, 0)},
    "asinh": {inf: (inf, 0, 0), -inf: (-inf, 0, 0), -0.0: (-0.0, 1, 0)},
    "acosh": {inf: (inf, 0, 0), 1: (0.0, inf, -inf), -2: (nan,) * 3},
    "atanh": {1: (inf, inf, inf), -1: (-inf, inf, -inf), -0.0: (-0.0, 1, 0)},
    "erf": {inf: (1, 0, 0), -inf: (-1, 0, 0), -0.0: (-0.0, 2 / sqrt(pi), 0)},
    "erfc": {inf: (0.0, 0, 0), -inf: (2, 0, 0)},
    "sigmoid": {inf: (1, 0, 0), -inf: (0.0, 0, 0), -0.0: (0.5, 0.25, 0)},
    "log_sigmoid": {inf: (-0.0, 0, 0), -inf: (-inf, 1, 0), -0.0: (-log(2), 0.5, -0.25)},
    "softplus": {inf: (inf, 1, 0), -inf: (0.0, 0, 0), -0.0: (log(2), 0.5, 0.25)},
    "silu": {inf: (inf, 1, 0), -inf: (-0.0, 0, 0), -0.0: (-0.0, 0.5, 0.5)},
    "gelu": {inf: (inf, 1, 0), -inf: (-0.0, 0, 0), -0.0: (-0.0, 0.5, sqrt(2 / pi))},
    "elu": {inf: (inf, 1, 0), -inf: (-1, 0, 0), -0.0: (-0.0, 1, 1)},
    "relu": {inf: (inf, 1, 0), -inf: (0.0, 0, 0), 0.0: (0.0, 0, 0)},
    "leaky_relu": {inf: (inf, 1, 0), -inf: (-inf, 0.01, 0)},
    "sqrt": {inf: (inf, 0, 0), 0.0: (0.0, inf, -inf), -1: (nan,) * 3},
    "rsqrt": {inf: (0.0, 0, 0), 0.0: (inf, -inf, inf)},
    "square": {inf: (inf, inf, 2), -inf: (inf, -inf, 2), -0.0: (0.0, 0, 2)},
    "reciprocal": {inf: (0.0, 0, 0), -inf: (-0.0, 0, 0), -0.0: (-inf, -inf, -inf)},
    "negative": {inf: (-inf, -1, 0), 0.0: (-0.0, -1, 0)},
    "abs": {-inf: (inf, -1, 0), -0.0: (0.0, 0, 0)},
    "sign": {-inf: (-1, 0, 0), 0.0: (0.0, 0, 0)},
    "floor": {-inf: (-inf, 0, 0), -0.0: (-0.0, 0, 0)},
    "ceil": {inf: (inf, 0, 0), -0.5: (-0.0, 0, 0)},
    "trunc": {-inf: (-inf, 0, 0), -0.5: (-0.0, 0, 0)},
    "exp2": {inf: (inf, inf, inf), -inf: (0.0, 0, 0), 3: (8, 8 * log(2), 8 * log(2) ** 2)},
    "cbrt": {-inf: (-inf, 0, 0), -0.0: (-0.0, inf, inf)},
    "lgamma": {
        inf: (inf, inf, 0),
        0.0: (inf, -inf, inf),
        -3: (inf, nan, inf),
    },
    "digamma": {inf: (inf, 0, 0), 0.0: (-inf, inf, -inf), -2: (nan, inf, nan)},
    "erfinv": {
        1: (inf, inf, inf),
        -1: (-inf, inf, -inf),
        -0.0: (-0.0, sqrt(pi) / 2, 0),
        2: (nan,) * 3,
    },
    "erfcx": {inf: (0.0, 0, 0), -inf: (inf, -inf, inf), 0.0: (1, -2 / sqrt(pi), 2)},
    "ndtr": {inf: (1, 0, 0), -inf: (0.0, 0, 0)},
    "log_ndtr": {inf: (-0.0, 0, 0), -inf: (-inf, inf, -1)},
    "ndtri": {
        1: (inf, inf, inf),
        0.0: (-inf, inf, -inf),
        0.5: (0.0, sqrt(2 * pi), 0),
        -1: (nan,) * 3,
    },
    "logit": {1: (inf, inf, inf), 0.0: (-inf, inf, -inf), 0.5: (0.0, 4, 0)},
    "i0e": {inf: (0.0, 0, 0), -inf: (0.0, 0, 0), -0.0: (1, 0, 1.5)},
    "i1e": {inf: (0.0, 0, 0), -inf: (-0.0, 0, 0), -0.0: (-0.0, 0.5, 0)},
    "sinc": {inf: (0.0, 0, 0), 0.0: (1, 0, -(pi**2) / 3), -3: (0.0, 1 / 3, 2 / 9)},
    "gelu(x, 'tanh')": {inf: (inf, 1, 0), -inf: (-0.0, 0, 0), -0.0: (-0.0, 0.5, sqrt(2 / pi))},
    "round": {inf: (inf, 0, 0), -0.5: (-0.0, 0, 0)},
}
# f, fx, fy, fxx, fxy, fyy
BINARY = {
    "divide": {(1, inf): (0.0, 0, 0, 0, 0, 0), (1, 0.0): (inf, inf, -inf, 0, -inf, inf)},
    "hypot": {
        (-inf, 3): (inf, -1, 0, 0, 0, 0),
        (0.0, -0.0): (0.0, 0, 0, 0, 0, 0),
        (0.0, -2): (2, 0, -1, 0.5, 0, 0),
    },
    "atan2": {
        (inf, 3): (pi / 2, 0, 0, 0, 0, 0),
        (-3, -inf): (-pi, 0, 0, 0, 0, 0),
        (-0.0, 0.0): (-0.0, 0, 0, 0, 0, 0),
        (-0.0, -2): (-pi, -0.5, 0, 0, -0.25, 0),
    },
    "logaddexp": {
        (inf, 3): (inf, 1, 0, 0, 0, 0),
        (-inf, 3): (3, 0, 1, 0, 0, 0),
        (inf, -inf): (inf, 1, 0, 0, 0, 0),
        (-inf, -inf): (-inf, 0, 0, 0, 0, 0),
    },
    "pow": {
        (0.0, 3): (0.0, 0, 0, 0, 0, 0),
        (0.0, 2): (0.0, 0, 0, 2, 0, 0),
        (inf, -2): (0.0, 0, 0, 0, 0, 0),
        (inf, 3): (inf,) * 6,
        (0.5, inf): (0.0, 0, 0, 0, 0, 0),
        (2, -inf): (0.0, 0, 0, 0, 0, 0),
        (2, inf): (inf,) * 6,
        (2, 0.0): (1, 0, log(2), 0, 0.5, log(2) ** 2),
    },
    "betaln": {(inf, 2): (-inf, 0, -inf, 0, 0, pi**2 / 6 - 1)},
    "xlogy": {(2, 0.0): (-inf, -inf, inf, 0, inf, -inf), (0.0, 2): (0.0, log(2), 0, 0, 0.5, 0)},
    "remainder": {(3, inf): (3, 1, 0, 0, 0, 0), (4, -2): (-0.0, 1, 2, 0, 0, 0)},
}


@on_every_route
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", UNARY | BINARY)
@pytest.mark.grid(fast_one_in=3)
def test_limits(name, dtype, engine):
    (function,) = (function for function in OPS if function.name == name)
    table = (UNARY | BINARY)[name]
    points = np.array(list(table), dtype).reshape(len(table), -1)
    # Long enough to share kernels with the tests of ordinary points.
    points = np.tile(points, (16, 1))
    inputs = dict(zip(function.inputs, points.T.copy(), strict=True))
    limits = np.tile(np.array(list(table.values()), dtype), (16, 1))
    for by, route, got in derivatives(engine, function.source, inputs, every_mode=False):
        want = limits[:, function.derivatives.index(by)]
        np.testing.assert_allclose(got, want, 4 * np.finfo(dtype).eps, err_msg=f"{by} by {route}")
        if not by:
            np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@on_every_route
@pytest.mark.parametrize("name", [*UNARY, *BINARY])
def test_nan_gives_nan(name, engine):
    (function,) = (function for function in OPS if function.name == name)
    inputs = {x: np.full(32, nan if x == "x" else 1.5, "float32") for x in function.inputs}
    _, _, value = next(derivatives(engine, function.source, inputs))
    assert np.isnan(value).all()
