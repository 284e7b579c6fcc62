"""The elementary functions with their first and second derivatives, in mpmath.

The forms do not cancel, so a few hundred bits serve at any input. A form gives `None` or a
complex number where it has no real value. `test_oracle` holds them to numerical differentiation.
"""

from collections.abc import Callable
from typing import NamedTuple

from mpmath import MPContext

mp = MPContext()
mp.prec = 240

# Further out, a Gaussian tail is below every float, and mpmath takes long to say so.
_FAR = 1000


class Function(NamedTuple):
    """`forms` gives f, f', f''; for two inputs f, fx, fy, fxx, fxy, fyy.

    One that `jumps` has no condition number there, so it gets no allowance for one anywhere.
    `landmarks` are its own hard places, and a `positive` one is sampled above 0 only. Given `only`,
    the forms are those derivatives instead. `higher` gives the third and fourth, where differences
    would take too long.
    """

    source: str
    forms: Callable[..., tuple]
    inputs: str = "x"
    jumps: bool = False
    landmarks: tuple[float, ...] = ()
    positive: bool = False
    higher: Callable[..., tuple] | None = None
    only: tuple[str, ...] = ()

    @property
    def name(self):
        return self.source.removesuffix("(x)").removesuffix("(x, y)")

    @property
    def derivatives(self):
        """By the inputs that each is taken with respect to, in the order of `forms`."""
        usual = ("", "x", "xx") if self.inputs == "x" else ("", "x", "y", "xx", "xy", "yy")
        return self.only or usual


def sigmoid(x):
    up, down = 1 / (1 + mp.exp(-x)), 1 / (1 + mp.exp(x))
    return up, up * down, -up * down * mp.tanh(x / 2)


def _softplus(x):
    return max(x, 0) + mp.log1p(mp.exp(-abs(x))), *sigmoid(x)[:2]


def _log_sigmoid(x):
    value, slope, bend = _softplus(-x)
    return -value, slope, -bend


def _erfc(x):
    value = mp.erfc(x) if abs(x) < _FAR else 1 - mp.sign(x)
    slope = -2 / mp.sqrt(mp.pi) * mp.exp(-x * x) if abs(x) < _FAR else 0
    return value, slope, -2 * x * slope


def _erf(x):
    _, slope, bend = _erfc(x)
    return mp.erf(x) if abs(x) < _FAR else mp.sign(x), -slope, -bend


def normal_cdf(x):
    value, slope, bend = _erfc(-x / mp.sqrt(2))
    return value / 2, -slope / mp.sqrt(8), bend / 4


def _times_x(gate):
    def forms(x):
        value, slope, bend = gate(x)
        return x * value, value + x * slope, 2 * slope + x * bend

    return forms


def _logarithm(base):
    return lambda x: (
        (mp.log(x) / mp.log(base), 1 / x / mp.log(base), -1 / x**2 / mp.log(base)) if x > 0 else ()
    )


def _power(p):
    return lambda x: (x**p, p * x ** (p - 1), p * (p - 1) * x ** (p - 2))


def _inverse(value, sign, radicand, bend):
    """For a derivative of sign / sqrt(radicand)."""

    def forms(x):
        if radicand(x) <= 0:
            return ()
        slope = sign / mp.sqrt(radicand(x))
        return value(x), slope, bend * x * slope / radicand(x)

    return forms


def _pow(x, y):
    if x < 0:
        if y != mp.floor(y):
            return ()
        sign = -1 if int(y) % 2 else 1
        value, slope, _, bend, *_ = _pow(-x, y)
        return sign * value, -sign * slope, None, sign * bend, None, None
    log = mp.log(x)
    value = mp.exp(y * log)
    mixed = value / x * (1 + y * log)
    return value, y * value / x, value * log, y * (y - 1) * value / x**2, mixed, value * log**2


def _atan2(x, y):
    r2 = x * x + y * y
    bend = 2 * x * y / r2**2
    return mp.atan2(x, y), y / r2, -x / r2, -bend, (x - y) * (x + y) / r2**2, bend


def _hypot(x, y):
    r = mp.hypot(x, y)
    return r, x / r, y / r, y * y / r**3, -x * y / r**3, x * x / r**3


def _logaddexp(x, y):
    share, bend, _ = sigmoid(x - y)
    return max(x, y) + _softplus(-abs(x - y))[0], share, sigmoid(y - x)[0], bend, -bend, bend


def _remainder(x, y):
    with mp.workprec(2400):
        whole = mp.floor(x / y)
        return x - whole * y, 1, -whole, 0, 0, 0


def _choosing(takes_x):
    return lambda x, y: (
        () if x == y else (x, 1, 0, 0, 0, 0) if takes_x(x, y) else (y, 0, 1, 0, 0, 0)
    )


_UNARY = {
    "exp": lambda x: (mp.exp(x),) * 3,
    "exp2": lambda x: tuple(mp.power(2, x) * mp.ln2**n for n in range(3)),
    "expm1": lambda x: (mp.expm1(x), mp.exp(x), mp.exp(x)),
    "log": _logarithm(mp.e),
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "log1p": lambda x: (mp.log1p(x), 1 / (1 + x), -1 / (1 + x) ** 2) if x > -1 else (),
    "sin": lambda x: (mp.sin(x), mp.cos(x), -mp.sin(x)),
    "cos": lambda x: (mp.cos(x), -mp.sin(x), -mp.cos(x)),
    "tan": lambda x: (mp.tan(x), mp.sec(x) ** 2, 2 * mp.tan(x) * mp.sec(x) ** 2),
    "asin": _inverse(mp.asin, 1, lambda x: 1 - x * x, 1),
    "acos": _inverse(mp.acos, -1, lambda x: 1 - x * x, 1),
    "atan": lambda x: (mp.atan(x), 1 / (1 + x * x), -2 * x / (1 + x * x) ** 2),
    "sinh": lambda x: (mp.sinh(x), mp.cosh(x), mp.sinh(x)),
    "cosh": lambda x: (mp.cosh(x), mp.sinh(x), mp.cosh(x)),
    "tanh": lambda x: (mp.tanh(x), mp.sech(x) ** 2, -2 * mp.tanh(x) * mp.sech(x) ** 2),
    "asinh": _inverse(mp.asinh, 1, lambda x: x * x + 1, -1),
    "acosh": _inverse(mp.acosh, 1, lambda x: x * abs(x) - 1, -1),
    "atanh": lambda x: (
        (mp.atanh(x), 1 / (1 - x * x), 2 * x / (1 - x * x) ** 2) if abs(x) < 1 else ()
    ),
    "erf": _erf,
    "erfc": _erfc,
    "sigmoid": sigmoid,
    "log_sigmoid": _log_sigmoid,
    "softplus": _softplus,
    "silu": _times_x(sigmoid),
    "gelu": _times_x(normal_cdf),
    "elu": lambda x: (x, 1, 0) if x > 0 else (mp.expm1(x), mp.exp(x), mp.exp(x)),
    "relu": lambda x: (x, 1, 0) if x > 0 else (0, 0, 0),
    "leaky_relu": lambda x: (x, 1, 0) if x > 0 else (x / 100, mp.mpf(1) / 100, 0),
    "sqrt": _power(0.5),
    "rsqrt": _power(-0.5),
    "cbrt": lambda x: tuple(
        c * mp.sign(x) * mp.cbrt(abs(x)) / x**n / 9 for n, c in enumerate((9, 3, -2))
    ),
    "square": _power(2),
    "reciprocal": _power(-1),
    "negative": lambda x: (-x, -1, 0),
    "abs": lambda x: (abs(x), mp.sign(x), 0),
}
_STEPS = {"sign": mp.sign, "floor": mp.floor, "ceil": mp.ceil, "round": mp.nint}
_STEPS["trunc"] = lambda x: mp.sign(x) * mp.floor(abs(x))
_BINARY = {
    "add": lambda x, y: (x + y, 1, 1, 0, 0, 0),
    "subtract": lambda x, y: (x - y, 1, -1, 0, 0, 0),
    "multiply": lambda x, y: (x * y, y, x, 0, 1, 0),
    "divide": lambda x, y: (x / y, 1 / y, -x / y**2, 0, -1 / y**2, 2 * x / y**3),
    "copysign": lambda x, y: (abs(x) * mp.sign(y), mp.sign(x * y), 0, 0, 0, 0),
    "pow": _pow,
    "atan2": _atan2,
    "hypot": _hypot,
    "logaddexp": _logaddexp,
    **{name: _choosing(lambda x, y: x > y) for name in ("maximum", "fmax")},
    **{name: _choosing(lambda x, y: x < y) for name in ("minimum", "fmin")},
}

ELEMENTARY = [
    *(Function(f"{name}(x)", forms) for name, forms in _UNARY.items()),
    *(
        Function(f"{name}(x)", lambda x, f=f: (f(x), 0, 0), jumps=True)
        for name, f in _STEPS.items()
    ),
    *(Function(f"{name}(x, y)", forms, "xy") for name, forms in _BINARY.items()),
    Function("remainder(x, y)", _remainder, "xy", jumps=True),
    Function("floor_divide(x, y)", lambda x, y: (-_remainder(x, y)[2], *[0] * 5), "xy", jumps=True),
]
# An exponent that is written out takes other routes than one that is sent.
WRITTEN_POWERS = [
    Function(f"x ** {p}", _power(p)) for p in (3, 7, 64, 65, -2, -12, -64, 0.5, 1.5, -0.25)
]
