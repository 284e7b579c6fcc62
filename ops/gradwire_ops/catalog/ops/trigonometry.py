"""Circular functions and their inverses."""

from functools import partial

from gradwire_ops.catalog.declaring.families import Family
from gradwire_ops.catalog.numerics.floats import bounded, libm
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Elementwise
from gradwire_ops.primitives.arithmetic import apply, formula, sqrt, where
from gradwire_ops.tensor.dtypes import ALL

family = Family("Functions")


def _one_minus_square(x: Node) -> Node:
    # The product does not cancel near 1, and the difference rounds less near 0.
    return where(abs(x) < 0.5, 1 - x * x, (1 - x) * (1 + x))


_SIN: Elementwise = libm("sin", lambda t, out, x: t * apply(_COS, x))
_COS: Elementwise = libm("cos", lambda t, out, x: t * -apply(_SIN, x))
TAN = libm("tan", lambda t, out, x: t * (1 + out * out))
_ASIN = libm("asin", lambda t, out, x: t * apply(_ASIN_SLOPE, x))
_ACOS = libm("acos", lambda t, out, x: t * -apply(_ASIN_SLOPE, x))
_ASIN_SLOPE: Elementwise = formula(
    "asin_slope",
    lambda x: 1 / sqrt(_one_minus_square(x)),
    lambda t, out, x: t * (x * out * apply(ATANH_SLOPE, x)),
)
_ATAN = libm("atan", lambda t, out, x: t * apply(ATAN_SLOPE, x))
ATAN_SLOPE: Elementwise = formula(
    "atan_slope",
    lambda x: 1 / (1 + x * x),
    lambda t, out, x: t * (-2 * (bounded(x) * out) * out),
)
ATANH_SLOPE: Elementwise = formula(
    "atanh_slope", lambda x: 1 / _one_minus_square(x), lambda t, out, x: t * (2 * x * out * out)
)

_UNIT = (-0.8, 0.8)

family.unary("sin", "The sine.", partial(apply, _SIN), dtypes=ALL, sparse=True)
family.unary("cos", "The cosine.", partial(apply, _COS), dtypes=ALL)
family.unary("tan", "The tangent.", partial(apply, TAN), domain=(-1.2, 1.2), sparse=True)
family.unary("asin", "The inverse of sin.", partial(apply, _ASIN), domain=_UNIT, sparse=True)
family.unary("acos", "The inverse of cos.", partial(apply, _ACOS), domain=_UNIT)
family.unary("atan", "The inverse of tan.", partial(apply, _ATAN), sparse=True)
