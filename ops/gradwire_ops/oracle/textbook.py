"""Graphs in which ops follow the formulas that kernels usually use, and not Gradwire's own.

They never give an answer. They show which terms a kernel rounds, and which of those cancel.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeAlias

from gradwire_ops.catalog.numerics.gamma import lgamma
from gradwire_ops.catalog.numerics.means import plain_mean
from gradwire_ops.catalog.ops.exponentials import erf, exp, log, sigmoid, tanh
from gradwire_ops.catalog.ops.indexing import pick
from gradwire_ops.catalog.ops.powers import power, rsqrt
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Elementwise, General, Primitive, Rule
from gradwire_ops.graph.shaping import ELEMENTWISE, REDUCES_LANES
from gradwire_ops.primitives.arithmetic import apply, sqrt, stop_gradient, where
from gradwire_ops.primitives.leaves import quantity
from gradwire_ops.primitives.reductions import peak_over
from gradwire_ops.primitives.views import broadcast, sum_over

# By the name of a primitive: (its node, its inputs...) -> the same value
Formulas: TypeAlias = Mapping[str, Callable[..., Node]]


class Textbook:
    """A graph's rewrite. `replaced` names the primitives for which it used one of `formulas`."""

    def __init__(self, formulas: Formulas) -> None:
        self._formulas = formulas
        self.replaced: set[str] = set()

    def __call__(self, node: Node) -> Node | None:
        if node.op.name not in self._formulas or not node.inputs[-1].size:
            return None
        self.replaced.add(node.op.name)
        return self._formulas[node.op.name](node, *node.inputs)


def _weights(node: Node) -> Node:
    return exp(node.inputs[0] - peak_over(node.inputs[0], node.attrs.axes))


def _logsumexp(node: Node, x: Node) -> Node:
    return _LOGSUMEXP(x, axes=node.attrs.axes)


def _var(node: Node, x: Node) -> Node:
    axes, freedom = node.attrs.axes, node.attrs.freedom
    deviations = x - stop_gradient(plain_mean(x, axes))  # The mean's own part in the slope is 0.
    squares = sum_over(deviations * deviations, axes)
    return squares / quantity(squares, freedom)


def _standardised(node: Node, _: Node, x: Node) -> Node:
    axes, eps = node.attrs.axes, node.attrs.eps
    deviations = x - plain_mean(x, axes)
    return deviations * rsqrt(plain_mean(deviations * deviations, axes) + eps)


def _with_slope(rule: Rule) -> Callable[[Node, Node], Node]:
    """The same function, with a slope that is written from its result."""
    twins: dict[Primitive, Elementwise] = {}

    def restate(node: Node, x: Node) -> Node:
        assert isinstance(node.op, Elementwise)
        twin = replace(node.op, name=f"textbook_{node.op.name}", rules=(rule,))
        return apply(twins.setdefault(node.op, twin), x)

    return restate


def _spelt_out(name: str, value: Callable[[Node], Node], slope: Rule) -> Callable[[Node], Node]:
    """An elementwise function whose value takes several steps, each of which rounds."""
    return General(
        name, ELEMENTWISE, expand=lambda node: value(*node.inputs), jvp=(slope,), vjp=(slope,)
    )


def _mean(node: Node, x: Node) -> Node:
    return _MEAN(x, axes=node.attrs.axes)


def _share(flow: Flow, out: Node, x: Node) -> Flow:
    return flow / quantity(flow.value, x.size // out.size)


_expm1 = _spelt_out("textbook_expm1", lambda x: exp(x) - 1, lambda t, out, x: t * (out + 1))
_softplus = _spelt_out(
    "textbook_softplus",
    lambda x: where(x > 0, x, 0) + log(1 + exp(-abs(x))),
    lambda t, out, x: t * sigmoid(x),
)
# Reverse mode over reverse mode divides each term of a tangent before it adds them up.
_MEAN = General(
    "textbook_mean",
    REDUCES_LANES,
    attributes=("axes",),
    expand=lambda node: plain_mean(node.inputs[0], node.attrs.axes),
    jvp=(lambda t, out, x: _share(t, out, x).moved(lambda v: sum_over(v, out.attrs.axes)),),
    vjp=(lambda g, out, x: _share(g, out, x).moved(lambda v: broadcast(v, x.shape)),),
)
_LOGSUMEXP = General(
    "textbook_logsumexp",
    REDUCES_LANES,
    attributes=("axes",),
    expand=lambda node: (
        peak_over(node.inputs[0], node.attrs.axes) + log(sum_over(_weights(node), node.attrs.axes))
    ),
    jvp=(lambda t, out, x: (t * exp(x - out)).moved(lambda v: sum_over(v, out.attrs.axes)),),
    vjp=(lambda g, out, x: g.moved(lambda v: broadcast(v, x.shape)) * exp(x - out),),
)


LANES: Formulas = {
    "mean": _mean,
    "rsqrt": _with_slope(lambda t, out, x: t * (-0.5 * power(out, 3))),
    "var": _var,
    "std": lambda node, _, x: sqrt(_var(node, x)),
    "standardised": _standardised,
    "logsumexp": _logsumexp,
    "cross_entropy": lambda node, x, hits: _logsumexp(node, x) - pick(x, hits, node.attrs.axes),
    "log_softmax": lambda node, x: x - _logsumexp(node, x),
    "softmax": lambda node, x: _weights(node) / sum_over(_weights(node), node.attrs.axes),
}
# These lose every digit in a tail.
FUNCTIONS: Formulas = {
    "sigmoid": _with_slope(lambda t, out, x: t * (out * (1 - out))),
    "tanh": _with_slope(lambda t, out, x: t * (1 - out * out)),
    "expm1": lambda node, x: _expm1(x),
    "gaussian": lambda node, x: exp(-(x * x)),
    "log1p": lambda node, x: log(1 + x),
    "erfc": lambda node, x: 1 - erf(x),
    "softplus": lambda node, x: _softplus(x),
    "logaddexp": lambda node, x, y: where(x > y, x + _softplus(y - x), y + _softplus(x - y)),
    "ndtr": lambda node, x: 0.5 * (1 + erf(x * math.sqrt(0.5))),
    "betaln": lambda node, x, y: lgamma(x) + lgamma(y) - lgamma(x + y),
    "tanh_gelu": lambda node, x: (
        0.5 * x * (1 + tanh((x + 0.044715 * power(x, 3)) * math.sqrt(2 / math.pi)))
    ),
    "silu": lambda node, x: x * sigmoid(x),
    "gelu": lambda node, x: 0.5 * x * (1 + erf(x * math.sqrt(0.5))),
}
