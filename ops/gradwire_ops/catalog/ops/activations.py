"""Elementwise activation functions."""

import math
from functools import partial

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Sample
from gradwire_ops.catalog.declaring.families import UNARY_SAMPLES, Family
from gradwire_ops.catalog.numerics.floats import bounded, by_precision
from gradwire_ops.catalog.numerics.tanh_gelu import TANH_GELU
from gradwire_ops.catalog.ops.exponentials import (
    erfc,
    exp,
    expm1,
    gaussian,
    log1p,
    sigmoid,
    sigmoid_slope,
)
from gradwire_ops.catalog.ops.selection import maximum
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Elementwise
from gradwire_ops.primitives.arithmetic import apply, formula, where
from gradwire_ops.primitives.leaves import full_like

family = Family("Activations")


def _gated(x: Node, gate: Node) -> Node:
    """x * gate, for a gate that falls to 0 as x goes to -inf."""
    return where(x < 0, bounded(x), x) * gate


def _leaky_relu(x: Node, negative_slope: float) -> Node:
    return where(x > 0, x, (x if negative_slope else bounded(x)) * negative_slope)


def _elu(x: Node, alpha: float) -> Node:
    return where(x > 0, x, expm1(x) * alpha)


def _series_at_gelu_trough(degree: int) -> list[float]:
    """Taylor coefficients of gelu's slope in h = x + sqrt(2), where it is least."""
    root = math.sqrt(2)
    density = [0.0, math.exp(-1) / math.sqrt(2 * math.pi)]
    for k in range(1, degree):
        density.append((root * density[-1] - density[-2]) / k)
    # The slope's derivative is the density times 2 - x² = h (2 sqrt(2) - h).
    rest = [(2 * root * density[k] - density[k - 1]) / (k + 1) for k in range(1, degree)]
    return [-0.12890414518515478634, 0.0, *rest]


def _gelu_slope(x: Node) -> Node:
    """Around the trough its two terms cancel, while its condition number falls to 0."""
    z, h = x * -math.sqrt(0.5), x + math.sqrt(2)
    *lower, highest = _series_at_gelu_trough(int(by_precision(x, 10, 19)))
    series = full_like(x, highest)
    for coefficient in reversed(lower):
        series = series * h + coefficient
    direct = 0.5 * erfc(z) - bounded(z) * gaussian(z) * (1 / math.sqrt(math.pi))
    return where(abs(h) < 0.35, series, direct)


def _gelu_bend(x: Node) -> Node:
    square = bounded(x) * bounded(x)
    return (2 - bounded(square)) * exp(square * -0.5) * (1 / math.sqrt(2 * math.pi))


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
_GELU = formula(
    "gelu",
    lambda x: _gated(x, 0.5 * erfc(x * -math.sqrt(0.5))),
    lambda t, out, x: t * apply(_GELU_SLOPE, x),
)
_GELU_SLOPE: Elementwise = formula("gelu_slope", _gelu_slope, lambda t, out, x: t * _gelu_bend(x))

family.unary("sigmoid", "1 / (1 + exp(-x)).", sigmoid)
family.unary("log_sigmoid", "log(sigmoid(x)).", lambda x: -apply(_SOFTPLUS, -x))
family.unary("softplus", "log(1 + exp(x)), with no linear cut-off.", partial(apply, _SOFTPLUS))
family.unary(
    "relu",
    "maximum(x, 0). Its derivative at 0 is 0.",
    lambda x: maximum(x, full_like(x, 0), ties="none"),
    floating=False,
    kinks=(0.0,),
    sparse=True,
)
family.unary(
    "leaky_relu",
    "x above 0, else negative_slope * x.",
    _leaky_relu,
    kinks=(0.0,),
    attrs=(Attr("negative_slope", attrs.NUMBER, "the slope at and below 0", 0.01),),
    samples=(*UNARY_SAMPLES, Sample({"x": (5,)}, {"negative_slope": 0.25})),
    sparse=True,
)
family.unary(
    "elu",
    "x above 0, else alpha * (exp(x) - 1).",
    _elu,
    kinks=(0.0,),
    attrs=(Attr("alpha", attrs.NUMBER, "how far below 0 the function levels off", 1.0),),
    samples=(*UNARY_SAMPLES, Sample({"x": (5,)}, {"alpha": 0.5})),
    sparse=True,
)
family.unary("silu", "x * sigmoid(x).", partial(apply, _SILU), sparse=True)
family.unary(
    "gelu",
    "x times the normal distribution function.",
    lambda x, approximate: (
        apply(_GELU, x) if approximate == "none" else apply(TANH_GELU, x, order=0)
    ),
    attrs=(
        Attr(
            "approximate",
            attrs.choice("none", "tanh"),
            "exactly, or by the usual cubic in tanh",
            "none",
            is_extra=True,
        ),
    ),
    samples=(*UNARY_SAMPLES, Sample({"x": (5,)}, {"approximate": "tanh"})),
    sparse=True,
)
