"""Elementwise activation functions."""

import math
from functools import partial

from gradwire_ops.catalog import attrs
from gradwire_ops.catalog.attrs import Attr
from gradwire_ops.catalog.declaration import Sample
from gradwire_ops.catalog.exponentials import erfc, exp, expm1, log1p, sigmoid, sigmoid_slope
from gradwire_ops.catalog.families import UNARY_SAMPLES, Family
from gradwire_ops.catalog.numerics import bounded
from gradwire_ops.catalog.selection import maximum
from gradwire_ops.graph.arithmetic import apply, formula, where
from gradwire_ops.graph.leaves import full_like
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Elementwise

family = Family("Activations")


def _gated(x: Node, gate: Node) -> Node:
    """x * gate, for a gate that falls to 0 as x goes to -inf."""
    return where(x < 0, bounded(x), x) * gate


def _leaky_relu(x: Node, negative_slope: float) -> Node:
    return where(x > 0, x, (x if negative_slope else bounded(x)) * negative_slope)


def _elu(x: Node, alpha: float) -> Node:
    return where(x > 0, x, expm1(x) * alpha)


_SOFTPLUS = formula(
    "softplus",
    lambda x: where(x < 0, 0, x) + log1p(exp(-abs(x))),
    lambda t, out, x: t * sigmoid(x),
)
_SILU = formula(
    "silu",
    lambda x: _gated(x, sigmoid(x)),
    lambda t, out, x: t * (sigmoid(x) + bounded(x) * sigmoid_slope(x)),
)
_NORMAL_CDF = formula(
    "normal_cdf",
    lambda x: 0.5 * erfc(x * -math.sqrt(0.5)),
    lambda t, out, x: t * apply(_NORMAL_PDF, x),
)
_NORMAL_PDF: Elementwise = formula(
    "normal_pdf",
    lambda x: exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi)),
    lambda t, out, x: t * -(bounded(x) * out),
)
_GELU = formula(
    "gelu",
    lambda x: _gated(x, apply(_NORMAL_CDF, x)),
    lambda t, out, x: t * (apply(_NORMAL_CDF, x) + bounded(x) * apply(_NORMAL_PDF, x)),
)

family.unary("sigmoid", "1 / (1 + exp(-x)).", sigmoid)
family.unary("log_sigmoid", "log(sigmoid(x)).", lambda x: -apply(_SOFTPLUS, -x))
family.unary("softplus", "log(1 + exp(x)), with no linear cut-off.", partial(apply, _SOFTPLUS))
family.unary(
    "relu",
    "maximum(x, 0). Its derivative at 0 is 0.",
    lambda x: maximum(x, full_like(x, 0), ties="none"),
    floating=False,
    kinks=(0.0,),
)
family.unary(
    "leaky_relu",
    "x above 0, else negative_slope * x.",
    _leaky_relu,
    kinks=(0.0,),
    attrs=(Attr("negative_slope", attrs.NUMBER, "the slope at and below 0", 0.01),),
    samples=(*UNARY_SAMPLES, Sample({"x": (5,)}, {"negative_slope": 0.25})),
)
family.unary(
    "elu",
    "x above 0, else alpha * (exp(x) - 1).",
    _elu,
    kinks=(0.0,),
    attrs=(Attr("alpha", attrs.NUMBER, "how far below 0 the function levels off", 1.0),),
    samples=(*UNARY_SAMPLES, Sample({"x": (5,)}, {"alpha": 0.5})),
)
family.unary("silu", "x * sigmoid(x).", partial(apply, _SILU))
family.unary("gelu", "x times the normal distribution function, exactly.", partial(apply, _GELU))
