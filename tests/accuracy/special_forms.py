"""The special functions with their first and second derivatives, in mpmath.

Where a form cancels it takes as many more bits as that can cost.
"""

import scipy.special

from tests.accuracy.closed_forms import Function, mp, normal_cdf, sigmoid


def _is_pole(x):
    return x <= 0 and x == mp.floor(x)


def _psi(n, x):
    """mpmath would step up from a negative x one at a time."""
    if x > 0:
        return mp.psi(n, x)
    cot, terms = mp.cospi(x) / mp.sinpi(x), [0, 1]
    for _ in range(n):
        slope = [power * term for power, term in enumerate(terms)][1:]
        terms = [-a - b for a, b in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    return (-1) ** n * mp.psi(n, 1 - x) - mp.pi ** (n + 1) * sum(
        c * cot**k for k, c in enumerate(terms)
    )


def _polygamma(n, count=3):
    def forms(x):
        if _is_pole(x):
            return ()
        return tuple(_psi(k, x) if k >= 0 else mp.loggamma(x).real for k in range(n, n + count))

    return forms


def _betaln(x, y):
    if min(x, y) <= 0:
        return ()
    with mp.extraprec(abs(mp.mag(x) - mp.mag(y)) + 20):
        both, slope, bend = _polygamma(-1)(x + y)
        own, other = _polygamma(-1)(x), _polygamma(-1)(y)
        return (
            own[0] + other[0] - both,
            own[1] - slope,
            other[1] - slope,
            own[2] - bend,
            -bend,
            other[2] - bend,
        )


def _betaln_higher(x, y):
    if min(x, y) <= 0:
        return ()
    with mp.extraprec(abs(mp.mag(x) - mp.mag(y)) + 20):
        found = [(_psi(n, x), _psi(n, x + y), _psi(n, y), n) for n in (2, 3)]
        return tuple(v for a, both, b, n in found for v in (a - both, *[-both] * n, b - both))


def _erfcx(x):
    if abs(x) > 40:
        scales = (1, -1, 2) if x > 0 else ()
        return tuple(
            c * mp.hyperu((n + 1) / 2, 0.5, x * x) / mp.sqrt(mp.pi) for n, c in enumerate(scales)
        )
    with mp.extraprec(40):
        value = mp.exp(x * x) * mp.erfc(x)
        slope = 2 * x * value - 2 / mp.sqrt(mp.pi)
        return value, slope, 2 * x * slope + 2 * value


def _log_ndtr(x):
    if x > 0:
        rest, density, _ = normal_cdf(-x)
        slope = density / (1 - rest)
        return mp.log1p(-rest), slope, -slope * (x + slope)
    scaled, falling, _ = _erfcx(-x / mp.sqrt(2))
    slope = mp.sqrt(2 / mp.pi) / scaled
    return mp.log(scaled / 2) - x * x / 2, slope, slope * falling / scaled / mp.sqrt(2)


def _erfinv(x):
    if abs(x) >= 1:
        return ()
    y = mp.erfinv(x)
    slope = mp.sqrt(mp.pi) / 2 * mp.exp(y * y)
    return y, slope, 2 * y * slope**2


def _ndtri(p):
    if not 0 < p < 1:
        return ()
    tail = min(p, 1 - p)
    y = mp.mpf(scipy.special.ndtri_exp(float(mp.log(tail))))
    for _ in range((mp.prec // 40).bit_length() if p != 0.5 else 0):
        value, slope, _ = _log_ndtr(y)
        y -= (value - mp.log(tail)) / slope
    y, slope = y if p < 0.5 else -y, 1 / mp.npdf(y)
    return y * (p != 0.5), slope, y * (p != 0.5) * slope**2


def _damped(n, x):
    """Far out by Hankel's series, since mpmath's own goes through exp(x) and is slow."""
    if x < mp.prec:
        return mp.besseli(n, x) * mp.exp(-x)
    total, term, k = 0, 1 / mp.sqrt(2 * mp.pi * x), 0
    while total + term != total:
        k += 1
        total, term = total + term, term * ((2 * k - 1) ** 2 - 4 * n * n) / (8 * k * x)
    return total


def _scaled_bessel(kind):
    def forms(x):
        size, sign = abs(x), mp.sign(x)
        with mp.extraprec(2 * max(mp.mag(x), 0) + 20):
            i = [_damped(abs(n), size) for n in range(kind - 2, kind + 3)]
            slope, bend = (i[1] + i[3]) / 2, (i[0] + 2 * i[2] + i[4]) / 4
            found = i[2], slope - i[2], bend - 2 * slope + i[2]
            return tuple(value * sign ** (n + kind) for n, value in enumerate(found))

    return forms


def _sinc(x):
    with mp.extraprec(2 * max(-mp.mag(x), 0)):
        value = mp.sinpi(x) / (mp.pi * x)
        slope = (mp.cospi(x) - value) / x
        return value, slope, -(mp.pi**2) * value - 2 * slope / x


def _times_log(shift):
    def forms(x, y):
        if y + shift <= 0:
            return ()
        log, base = mp.log1p(y) if shift else mp.log(y), y + shift
        return x * log, log, x / base, 0, 1 / base, -x / base**2

    return forms


def _tanh_gelu(x):
    slope, cubic = mp.sqrt(8 / mp.pi), mp.mpf(44715) / 10**6
    if abs(x) > 100:
        return (x, 1, 0) if x > 0 else ()
    share, first, second = sigmoid(slope * (x + cubic * x**3))
    rate, bend = slope * (1 + 3 * cubic * x * x), 6 * slope * cubic * x
    return (
        x * share,
        share + x * first * rate,
        2 * first * rate + x * (second * rate**2 + first * bend),
    )


_GAMMA_LANDMARKS = (
    0.5041,
    1.4616321,
    1.5735,
    2.4570247,
    2.6107209,
    2.7476826,
    3.6353,
    3,
    8,
    9,
    40.5,
)

SPECIAL = [
    *(
        Function(source, _polygamma(n), landmarks=_GAMMA_LANDMARKS, higher=_polygamma(n + 3, 2))
        for source, n in [("lgamma(x)", -1), ("digamma(x)", 0), ("polygamma(x, 3)", 3)]
    ),
    Function("betaln(x, y)", _betaln, "xy", higher=_betaln_higher, landmarks=(8, 4), positive=True),
    Function("erfinv(x)", _erfinv, landmarks=(0.99903,)),
    Function("erfcx(x)", _erfcx),
    Function("ndtr(x)", normal_cdf),
    Function("log_ndtr(x)", _log_ndtr),
    Function("ndtri(x)", _ndtri, landmarks=(0.25, 0.000483), positive=True),
    Function(
        "logit(x)",
        lambda x: (
            (mp.log(x / (1 - x)), 1 / (x * (1 - x)), (2 * x - 1) / (x * (1 - x)) ** 2)
            if 0 < x < 1
            else ()
        ),
        positive=True,
    ),
    Function("xlogy(x, y)", _times_log(0), "xy"),
    Function("xlog1py(x, y)", _times_log(1), "xy"),
    Function("i0e(x)", _scaled_bessel(0), landmarks=(8,)),
    Function("i1e(x)", _scaled_bessel(1), landmarks=(1.5451, 2.7, 8)),
    Function("sinc(x)", _sinc, landmarks=(0.6626, 1.2318, 1.4303, 0.74)),
    Function("gelu(x, 'tanh')", _tanh_gelu, landmarks=(0.7525, 1.4185, 2.5, 1.25)),
]
