"""The special functions of statistics and physics."""

import math
from collections.abc import Callable
from functools import partial

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Operand, Sample
from gradwire_ops.catalog.declaring.families import POSITIVE, Family, X, promoting
from gradwire_ops.catalog.numerics.bessel import I0E, I1E
from gradwire_ops.catalog.numerics.floats import bounded
from gradwire_ops.catalog.numerics.gamma import betaln, lgamma
from gradwire_ops.catalog.numerics.normal import LOG_NDTR, erfcx, inverse_erf
from gradwire_ops.catalog.numerics.periodic import SINC
from gradwire_ops.catalog.numerics.quotients import divide
from gradwire_ops.catalog.numerics.towers import tower
from gradwire_ops.catalog.ops.exponentials import erfc, exp, log, log1p
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Elementwise
from gradwire_ops.primitives.arithmetic import apply, equal, formula, isnan, where

family = Family("Special functions")

_HIGHEST_POLYGAMMA = 100
_PROBABILITY = (0.1, 0.9)


def _erfinv(x: Node, order: int, tolerance: float) -> Node:
    return inverse_erf(x, -log((1 - x) * (1 + x)), tolerance)


def _ndtri(p: Node, order: int, tolerance: float) -> Node:
    return inverse_erf(2 * p - 1, -log(4 * p * (1 - p)), tolerance) * math.sqrt(2)


def _ndtri_slope(p: Node) -> Node:
    """Not 1 / density(y), in which the tail magnifies the rounding of y."""
    size, tail = abs(apply(_NDTRI, p, order=0)), where(p < 0.5, p, 1 - p)
    ratio = erfcx(size * math.sqrt(0.5)) * math.sqrt(math.pi / 2)
    return where(equal(tail, 0), math.inf, ratio / tail)


def _logit(x: Node) -> Node:
    return where(abs(x - 0.5) < 0.25, log1p((2 * x - 1) / (1 - x)), log(x / (1 - x)))


def _times_log(name: str, logarithm: Callable[[Node], Node], shift: int) -> Callable[..., Node]:
    def along_y(t: Flow, out: Node, x: Node, y: Node) -> Flow:
        return t.only(~(equal(x, 0) & equal(y, -shift))) * divide(x, y + shift if shift else y)

    primitive = formula(
        name,
        lambda x, y: where(equal(x, 0) & ~isnan(y), 0, x * logarithm(y)),
        lambda t, out, x, y: t * logarithm(y),
        along_y,
    )
    return promoting(partial(apply, primitive), floating=True)


def _of_order_0(primitive: Elementwise) -> Callable[[Node], Node]:
    return partial(apply, primitive, order=0)


_ERFINV: Elementwise = tower("erfinv", _erfinv, lambda t, out, x: t * apply(_ERFINV_SLOPE, x))
_ERFINV_SLOPE: Elementwise = formula(
    "erfinv_slope",
    lambda x: exp((y := apply(_ERFINV, x, order=0)) * y) * (math.sqrt(math.pi) / 2),
    lambda t, out, x: t * (2 * apply(_ERFINV, x, order=0) * out * out),
)
_NDTRI: Elementwise = tower("ndtri", _ndtri, lambda t, out, p: t * apply(_NDTRI_SLOPE, p))
_NDTRI_SLOPE: Elementwise = formula(
    "ndtri_slope", _ndtri_slope, lambda t, out, p: t * (apply(_NDTRI, p, order=0) * out * out)
)
_NDTR = formula(
    "ndtr", lambda x: 0.5 * erfc(x * -math.sqrt(0.5)), lambda t, out, x: t * apply(_DENSITY, x)
)
_DENSITY: Elementwise = formula(
    "normal_density",
    lambda x: exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi)),
    lambda t, out, x: t * -(bounded(x) * out),
)
_LOGIT = formula("logit", _logit, lambda t, out, x: t * apply(_LOGIT_SLOPE, x))
_LOGIT_SLOPE: Elementwise = formula(
    "logit_slope", lambda x: 1 / (x * (1 - x)), lambda t, out, x: t * ((2 * x - 1) * out * out)
)

family.unary("lgamma", "The logarithm of the size of the gamma function.", lgamma, domain=POSITIVE)
family.unary("digamma", "The derivative of lgamma.", partial(lgamma, order=1), domain=POSITIVE)
family.unary(
    "polygamma",
    "The n-th derivative of digamma.",
    lambda x, n: lgamma(x, n + 1),
    domain=(0.6, 3.0),
    attrs=(Attr("n", attrs.whole(0, _HIGHEST_POLYGAMMA), "how often digamma is differentiated"),),
    samples=[Sample({"x": shape}, {"n": n}) for shape, n in [((2, 3), 1), ((), 2), ((0, 2), 0)]],
)
family.binary(
    "betaln",
    "lgamma(x) + lgamma(y) - lgamma(x + y), without the cancellation of large positive operands.",
    promoting(betaln, floating=True),
    inputs=(Operand("x", domain=POSITIVE), Operand("y", domain=POSITIVE)),
)
family.unary("erfinv", "The inverse of erf.", _of_order_0(_ERFINV), domain=(-0.8, 0.8), sparse=True)
family.unary("erfcx", "exp(x * x) * erfc(x), without overflow.", erfcx, domain=(-1.0, 3.0))
family.unary("ndtr", "The standard normal distribution function.", partial(apply, _NDTR))
family.unary("log_ndtr", "log(ndtr(x)), accurate in both tails.", _of_order_0(LOG_NDTR))
family.unary("ndtri", "The inverse of ndtr.", _of_order_0(_NDTRI), domain=_PROBABILITY)
family.unary("logit", "log(x / (1 - x)).", partial(apply, _LOGIT), domain=_PROBABILITY)
family.binary(
    "xlogy",
    "x * log(y). Where x is 0 it is 0, and so is its derivative in y.",
    _times_log("xlogy", log, 0),
    inputs=(X, Operand("y", domain=POSITIVE)),
)
family.binary(
    "xlog1py",
    "x * log1p(y). Where x is 0 it is 0, and so is its derivative in y.",
    _times_log("xlog1py", log1p, 1),
    inputs=(X, Operand("y", domain=(-0.8, 3.0))),
)
family.unary(
    "i0e",
    "exp(-abs(x)) times the modified Bessel function of order 0. Its derivative at 0 is 0.",
    _of_order_0(I0E),
    kinks=(0.0,),
)
family.unary(
    "i1e",
    "exp(-abs(x)) times the modified Bessel function of order 1.",
    _of_order_0(I1E),
    kinks=(0.0,),
    sparse=True,
)
family.unary("sinc", "sin(pi * x) / (pi * x), and 1 at 0.", _of_order_0(SINC))
