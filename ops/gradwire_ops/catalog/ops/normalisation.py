"""The layers that normalise: over a batch, groups of channels, or the last axis."""

import math

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Operand, Sample
from gradwire_ops.catalog.declaring.families import POSITIVE, Family, X
from gradwire_ops.catalog.declaring.operands import Dense, unify_present
from gradwire_ops.catalog.numerics.floats import bounded, largest, smallest_normal
from gradwire_ops.catalog.numerics.means import plain_mean
from gradwire_ops.catalog.ops.powers import power, rsqrt
from gradwire_ops.catalog.ops.statistics import standardised
from gradwire_ops.errors import InvalidRequestError, ShapeMismatchError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.reductions import peak_over
from gradwire_ops.primitives.views import broadcast_shapes, reshape

family = Family("Networks")


def _scaled(x: Node, weight: Node | None, bias: Node | None) -> Node:
    scaled = x if weight is None else x * weight
    return scaled if bias is None else scaled + bias


def _along_last(x: Dense, **given: Dense | None) -> tuple[Node, list[Node | None]]:
    for name, value in given.items():
        if value is not None and broadcast_shapes(x.shape, value.shape) != x.shape:
            raise ShapeMismatchError(
                f"{name}, of shape {list(value.shape)}, must broadcast to x's {list(x.shape)}",
                f"inputs.{name}",
            )
    values, *others = unify_present([x, *given.values()], floating=True)
    assert values is not None
    return values, others


def _by_channel(op: str, x: Dense, **given: Dense | None) -> tuple[Node, list[Node | None]]:
    if len(x.shape) < 2:
        raise ShapeMismatchError(
            f"{op} needs x to be [batch, channels, ...], not {list(x.shape)}", "inputs.x"
        )
    for name, value in given.items():
        if value is not None and value.shape != x.shape[1:2]:
            raise ShapeMismatchError(
                f"{name} must have shape [{x.shape[1]}], one for each channel of x, not "
                f"{list(value.shape)}",
                f"inputs.{name}",
            )
    values, *others = unify_present([x, *given.values()], floating=True)
    assert values is not None
    shape = (x.shape[1], *[1] * (len(x.shape) - 2))
    return values, [other and reshape(other, shape) for other in others]


def _layer_norm(x: Dense, weight: Dense | None, bias: Dense | None, eps: float) -> Node:
    values, parameters = _along_last(x, weight=weight, bias=bias)
    return _scaled(standardised(values, tuple(range(values.ndim))[-1:], eps), *parameters)


def _rms_norm(x: Dense, weight: Dense | None, eps: float) -> Node:
    """In units of each lane's own size, so that no square leaves the float range."""
    values, (factors,) = _along_last(x, weight=weight)
    axes = tuple(range(values.ndim))[-1:]
    size, least = bounded(peak_over(abs(values), axes)), math.sqrt(abs(eps))
    least = min(max(least, smallest_normal(values)), largest(values))
    per_unit = 1 / where(size < least, least, where(size > largest(values) / 8, size / 8, size))
    units = values * per_unit
    return _scaled(
        units * rsqrt(plain_mean(power(units, 2), axes) + eps * per_unit * per_unit), factors, None
    )


def _batch_norm(
    x: Dense,
    weight: Dense | None,
    bias: Dense | None,
    mean: Dense | None,
    var: Dense | None,
    eps: float,
) -> Node:
    if (mean is None) != (var is None):
        missing = "mean" if mean is None else "var"
        raise InvalidRequestError(
            f"batch_norm takes both mean and var or neither, but {missing} is absent",
            f"inputs.{missing}",
        )
    values, (*parameters, centre, spread) = _by_channel(
        "batch_norm", x, weight=weight, bias=bias, mean=mean, var=var
    )
    if centre is None or spread is None:
        return _scaled(standardised(values, (0, *range(2, values.ndim)), eps), *parameters)
    return _scaled((values - centre) * rsqrt(spread + eps), *parameters)


def _group_norm(
    x: Dense, weight: Dense | None, bias: Dense | None, groups: int, eps: float
) -> Node:
    values, parameters = _by_channel("group_norm", x, weight=weight, bias=bias)
    if x.shape[1] % groups:
        raise ShapeMismatchError(
            f"the {x.shape[1]} channels of x do not divide into {groups} groups", "attrs.groups"
        )
    lanes = reshape(values, (x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    return _scaled(reshape(standardised(lanes, (2,), eps), x.shape), *parameters)


_WEIGHT, _BIAS = Operand("weight", optional=True), Operand("bias", optional=True)
_EPS = Attr("eps", attrs.NUMBER, "added to the variance", 1e-5)

family.add(
    "layer_norm",
    "(x - mean) / sqrt(var + eps) * weight + bias, over the last axis.",
    _layer_norm,
    (X, _WEIGHT, _BIAS),
    (
        Sample({"x": (2, 4), "weight": (4,), "bias": (4,)}),
        Sample({"x": (3,)}, {"eps": 0.1}),
        Sample({"x": (0, 3), "bias": (3,)}),
    ),
    attrs=(_EPS,),
)
family.add(
    "rms_norm",
    "x / sqrt(mean(x * x) + eps) * weight, over the last axis.",
    _rms_norm,
    (X, _WEIGHT),
    (
        Sample({"x": (2, 4), "weight": (4,)}),
        Sample({"x": (3,)}, {"eps": 0.1}),
        Sample({"x": (0, 3)}),
    ),
    attrs=(Attr("eps", attrs.NUMBER, "added to the mean square", 1e-5),),
)
family.add(
    "batch_norm",
    "As layer_norm, for each channel: by the mean and biased variance of all its elements, unless "
    "those are given.",
    _batch_norm,
    (
        X,
        _WEIGHT,
        _BIAS,
        Operand("mean", optional=True),
        Operand("var", optional=True, domain=POSITIVE),
    ),
    (
        Sample({"x": (4, 3), "weight": (3,), "bias": (3,)}),
        Sample({"x": (2, 2, 3)}, {"eps": 0.1}),
        Sample({"x": (2, 3), "mean": (3,), "var": (3,)}),
        Sample({"x": (0, 3), "mean": (3,), "var": (3,)}),
    ),
    attrs=(_EPS,),
)
family.add(
    "group_norm",
    "As layer_norm, over each group of channels of each item. weight and bias are by channel.",
    _group_norm,
    (X, _WEIGHT, _BIAS),
    (
        Sample({"x": (2, 4, 3), "weight": (4,), "bias": (4,)}, {"groups": 2}),
        Sample({"x": (2, 4)}, {"groups": 1, "eps": 0.1}),
        Sample({"x": (0, 2, 2)}, {"groups": 1}),
    ),
    attrs=(Attr("groups", attrs.whole(1), "how many groups the channels divide into"), _EPS),
)
