"""Norms, spreads and normalisation."""

import math

from gradwire_ops.catalog import attrs
from gradwire_ops.catalog.attrs import Attr
from gradwire_ops.catalog.declaration import Operand, Sample
from gradwire_ops.catalog.families import Family, X
from gradwire_ops.catalog.numerics import is_finite
from gradwire_ops.catalog.operands import Dense, unify
from gradwire_ops.catalog.powers import power, rsqrt
from gradwire_ops.catalog.reductions import Axes, mean_over
from gradwire_ops.errors import ShapeMismatchError
from gradwire_ops.graph.arithmetic import not_equal, sign, sqrt, stop_gradient, where
from gradwire_ops.graph.casts import cast
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.leaves import full_like, quantity
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import General
from gradwire_ops.graph.reductions import count_over, max_over, min_over
from gradwire_ops.graph.views import broadcast, broadcast_shapes, reduced_shape, sum_over
from gradwire_ops.tensor.dtypes import FLOAT64

family = Family("Reductions and scans")


def _deviations(x: Node, axes: Axes) -> Node:
    # Centring twice removes the first mean's rounding, so that equal elements give exactly 0.
    rough = x - stop_gradient(mean_over(x, axes))
    return rough - mean_over(rough, axes)


def _freedom(x: Node, axes: Axes, correction: float) -> float:
    return max(math.prod(x.shape[axis] for axis in axes) - correction, 0)


def _var(x: Node, axes: Axes, correction: float) -> Node:
    # In float64, since the squares of a float32 can overflow while their mean does not.
    squares = sum_over(power(cast(_deviations(x, axes), FLOAT64), 2), axes)
    return cast(squares / quantity(squares, _freedom(x, axes, correction)), x.dtype)


def _std(x: Node, axes: Axes, correction: float) -> Node:
    length = _vector_norm(_deviations(x, axes), axes, 2)
    return length / quantity(length, math.sqrt(_freedom(x, axes, correction)))


def _vector_norm(x: Node, axes: Axes, ord: float) -> Node:
    if ord == 0:
        return count_over(not_equal(x, 0), axes, like=x)
    if ord == 1 or (ord == math.inf and not x.size):
        return sum_over(abs(x), axes)
    if math.isinf(ord):
        return (max_over if ord > 0 else min_over)(abs(x), axes)
    return x.graph.node(_NORM, (x,), (axes, ord), x.dtype, reduced_shape(x.shape, axes))


def _norm_value(node: Node) -> Node:
    """Scaled, so that the powers stay in range wherever the norm does."""
    (x,), (axes, order) = node.inputs, node.attrs
    if order == 2 and x.dtype != FLOAT64:
        return cast(sqrt(sum_over(power(cast(x, FLOAT64), 2), axes)), x.dtype)
    leading = (max_over if order > 0 else min_over)(abs(x), axes)
    if order == 2:
        # A power of two, which adds no rounding.
        middling = where(leading < 2.0**-400, 2.0**-600, full_like(leading, 1))
        unit = where(leading > 2.0**400, 2.0**600, middling)
        return sqrt(sum_over(power(x * (1 / unit), 2), axes)) * unit
    unit = where((leading > 0) & is_finite(leading), leading, 1)
    return power(sum_over(power(abs(x) / unit, order), axes), 1 / order) * unit


def _along_elements(flow: Flow, norm: Node, x: Node) -> Flow:
    order = norm.attrs[1]
    flow = flow.only(not_equal(norm, 0))
    if order == 2:
        return flow * (x / norm)
    return flow.only(not_equal(x, 0)) * (sign(x) * power(abs(x) / norm, order - 1))


def _layer_norm(x: Dense, weight: Dense | None, bias: Dense | None, eps: float) -> Node:
    given = {name: v for name, v in [("weight", weight), ("bias", bias)] if v is not None}
    for name, value in given.items():
        if broadcast_shapes(x.shape, value.shape) != x.shape:
            raise ShapeMismatchError(
                f"{name}, of shape {list(value.shape)}, must broadcast to x's {list(x.shape)}",
                f"inputs.{name}",
            )
    result, *parameters = unify([x, *given.values()], floating=True)
    axes = tuple(range(result.ndim))[-1:]
    deviations = _deviations(result, axes)
    result = deviations * rsqrt(mean_over(power(deviations, 2), axes) + eps)
    if weight is not None:
        result = result * parameters[0]
    return result if bias is None else result + parameters[-1]


_NORM = General(
    "norm",
    expand=_norm_value,
    jvp=(lambda t, out, x: _along_elements(t, out, x).moved(lambda v: sum_over(v, out.attrs[0])),),
    vjp=(lambda g, out, x: _along_elements(g.moved(lambda v: broadcast(v, x.shape)), out, x),),
)
_CORRECTION = Attr("correction", attrs.NUMBER, "taken from the count; 1 is Bessel's", 0.0)
_CORRECTED = (Sample({"x": (2, 4)}, {"axis": 1, "correction": 1}),)

family.reduction("var", "The variance.", _var, attrs=(_CORRECTION,), samples=_CORRECTED)
family.reduction(
    "std",
    "The standard deviation. Where it is 0, so is its derivative.",
    _std,
    attrs=(_CORRECTION,),
    samples=_CORRECTED,
)
family.reduction(
    "vector_norm",
    "sum(abs(x) ** ord) ** (1 / ord), without overflow. Where it is 0, so is its derivative.",
    _vector_norm,
    attrs=(Attr("ord", attrs.NUMBER, "the order; 0 counts nonzeros, and it may be infinite", 2.0),),
    samples=[Sample({"x": (2, 3)}, {"axis": 1, "ord": p}) for p in (1, 3, 1.5, -2, "Infinity")],
)
family.add(
    "layer_norm",
    "(x - mean) / sqrt(var + eps) * weight + bias, over the last axis.",
    _layer_norm,
    (X, Operand("weight", optional=True), Operand("bias", optional=True)),
    (
        Sample({"x": (2, 4), "weight": (4,), "bias": (4,)}),
        Sample({"x": (3,)}, {"eps": 0.1}),
        Sample({"x": (0, 3), "bias": (3,)}),
    ),
    attrs=(Attr("eps", attrs.NUMBER, "added to the variance", 1e-5),),
)
