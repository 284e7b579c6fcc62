"""Exponentials, logarithms, hyperbolic functions and the error function.

Each derivative is written from the input, in a form that does not cancel. Where differentiating
that form would cancel or overflow in turn, it is a private op with a rule of its own.
"""

import math
from functools import partial
from importlib import import_module
from typing import Any

from gradwire_ops.catalog.declaring.families import POSITIVE, Family, promoting
from gradwire_ops.catalog.numerics.floats import bounded, libm
from gradwire_ops.catalog.ops.polar import HYPOT
from gradwire_ops.catalog.ops.trigonometry import ATAN_SLOPE, ATANH_SLOPE
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Elementwise, Rounding, Rule
from gradwire_ops.primitives.arithmetic import apply, equal, formula, sqrt, where
from gradwire_ops.primitives.casts import real
from gradwire_ops.tensor.dtypes import ALL, COMPLEXES

family = Family("Functions")

# SciPy gives 0 for a denormal erfc, which a factor such as gelu's lifts back into range.
_ERFC_NEARLY_DENORMAL = 26.5


def _special(name: str, rule: Rule) -> Elementwise:
    def evaluate(xp: Any, node: Node, x: Any) -> Any:
        scipy = "scipy" if xp.__name__ == "numpy" else "cupyx.scipy"
        special = import_module(f"{scipy}.special")
        found = getattr(special, name)(x)
        if name == "erfc" and xp.__name__ == "numpy" and (far := x > _ERFC_NEARLY_DENORMAL).any():
            return xp.where(far, special.erfcx(x) * xp.exp(-x * x), found)
        return found

    return Elementwise(
        name, evaluate=evaluate, rules=(rule,), rounding=Rounding.FUNCTION, cost=24, from_libm=True
    )


def _sech_squared(x: Node) -> Node:
    rightward = where(real(x) < 0, -x, x) if x.dtype in COMPLEXES else abs(x)
    decay = exp(rightward * -2)
    return 4 * decay / ((1 + decay) * (1 + decay))


def _sigmoid(x: Node) -> Node:
    decay = exp(-abs(x))
    return where(x < 0, decay, 1) / (1 + decay)


def _sigmoid_slope(x: Node) -> Node:
    decay = exp(-abs(x))
    return decay / ((1 + decay) * (1 + decay))


def _gap(x: Node, y: Node) -> Node:
    """x - y, but 0 between equal infinities."""
    return apply(_GAP, x, y)


def _logaddexp(x: Node, y: Node) -> Node:
    return where(x < y, y, x) + log1p(exp(-abs(_gap(x, y))))


def _share(t: Flow, total: Node, x: Node, y: Node) -> Flow:
    return t.only(~equal(total, -math.inf)) * sigmoid(_gap(x, y))


_EXP = libm("exp", lambda t, out, x: t * out)
_EXPM1 = libm("expm1", lambda t, out, x: t * exp(x))
_EXP2 = libm("exp2", lambda t, out, x: t * apply(_EXP2_SLOPE, x, order=1))
# In halves, since a slope is in range a little further than the power is.
_EXP2_SLOPE: Elementwise = Elementwise(
    "exp2_slope",
    attributes=("order",),
    expand=lambda node: (
        (half := exp2(node.inputs[0] * 0.5)) * math.log(2) ** node.attrs.order * half
    ),
    rules=(lambda t, out, x: t * out.remade([x], order=out.attrs.order + 1),),
)
_LOG = libm("log", lambda t, out, x: t / x)
_LOG1P = libm("log1p", lambda t, out, x: t / (1 + x))
_LOG2 = libm("log2", lambda t, out, x: t * (1 / math.log(2) / x))
_LOG10 = libm("log10", lambda t, out, x: t * (1 / math.log(10) / x))

_SINH: Elementwise = libm("sinh", lambda t, out, x: t * apply(_COSH, x))
_COSH: Elementwise = libm("cosh", lambda t, out, x: t * apply(_SINH, x))
_TANH = libm("tanh", lambda t, out, x: t * apply(_SECH_SQUARED, x))
_SECH_SQUARED: Elementwise = formula(
    "sech_squared", _sech_squared, lambda t, out, x: t * (-2 * tanh(x) * out)
)

_ASINH = libm("asinh", lambda t, out, x: t * apply(_ASINH_SLOPE, x))
_ASINH_SLOPE: Elementwise = formula(
    "asinh_slope",
    lambda x: 1 / apply(HYPOT, 1, x),
    lambda t, out, x: t * -(bounded(x) * out * apply(ATAN_SLOPE, x)),
)
_ACOSH = libm("acosh", lambda t, out, x: t * apply(_ACOSH_SLOPE, x))
_ACOSH_SLOPE: Elementwise = formula(
    "acosh_slope",
    lambda x: 1 / sqrt(x - 1) / sqrt(x + 1),
    lambda t, out, x: t * -(bounded(x) * out * out * out),
)
_ATANH = libm("atanh", lambda t, out, x: t * apply(ATANH_SLOPE, x))

_SIGMOID = formula("sigmoid", _sigmoid, lambda t, out, x: t * sigmoid_slope(x))
_SIGMOID_SLOPE = formula(
    "sigmoid_slope", _sigmoid_slope, lambda t, out, x: t * -(out * tanh(x * 0.5))
)
_GAP = formula("gap", lambda x, y: where(equal(x, y), 0, x - y), lambda t, *_: t, lambda t, *_: -t)
_LOGADDEXP = formula("logaddexp", _logaddexp, _share, lambda t, out, x, y: _share(t, out, y, x))

_ERF_SLOPE_AT_0 = 2 / math.sqrt(math.pi)
_GAUSSIAN = formula(
    "gaussian", lambda x: exp(-(x * x)), lambda t, out, x: t * (-2 * (bounded(x) * out))
)
_ERF = _special("erf", lambda t, out, x: t * (_ERF_SLOPE_AT_0 * gaussian(x)))
_ERFC = _special("erfc", lambda t, out, x: t * (-_ERF_SLOPE_AT_0 * gaussian(x)))

exp: partial[Node] = partial(apply, _EXP)
expm1: partial[Node] = partial(apply, _EXPM1)
log: partial[Node] = partial(apply, _LOG)
exp2: partial[Node] = partial(apply, _EXP2)
log2: partial[Node] = partial(apply, _LOG2)
logaddexp: partial[Node] = partial(apply, _LOGADDEXP)
log1p: partial[Node] = partial(apply, _LOG1P)
tanh: partial[Node] = partial(apply, _TANH)
erf: partial[Node] = partial(apply, _ERF)
erfc: partial[Node] = partial(apply, _ERFC)
gaussian: partial[Node] = partial(apply, _GAUSSIAN)
sigmoid: partial[Node] = partial(apply, _SIGMOID)
sigmoid_slope: partial[Node] = partial(apply, _SIGMOID_SLOPE)

family.unary("exp", "e to the power x.", exp, dtypes=ALL)
family.unary("expm1", "exp(x) - 1, accurate near 0.", expm1, sparse=True)
family.unary("exp2", "2 to the power x.", exp2)
family.unary("log", "The natural logarithm.", log, domain=POSITIVE, dtypes=ALL)
family.unary("log1p", "log(1 + x), accurate near 0.", log1p, domain=(-0.8, 3.0), sparse=True)
family.unary("log2", "The logarithm to base 2.", log2, domain=POSITIVE)
family.unary("log10", "The logarithm to base 10.", partial(apply, _LOG10), domain=POSITIVE)
family.binary(
    "logaddexp",
    "log(exp(x) + exp(y)), without overflow.",
    promoting(logaddexp, floating=True),
)
family.unary("sinh", "The hyperbolic sine.", partial(apply, _SINH), sparse=True)
family.unary("cosh", "The hyperbolic cosine.", partial(apply, _COSH))
family.unary("tanh", "The hyperbolic tangent.", tanh, dtypes=ALL, sparse=True)
family.unary("asinh", "The inverse of sinh.", partial(apply, _ASINH), sparse=True)
family.unary("acosh", "The inverse of cosh.", partial(apply, _ACOSH), domain=(1.2, 4.0))
family.unary(
    "atanh", "The inverse of tanh.", partial(apply, _ATANH), domain=(-0.8, 0.8), sparse=True
)
family.unary("erf", "The error function.", erf, sparse=True)
family.unary("erfc", "1 - erf(x), accurate in the tail.", erfc)
