"""A function and all its derivatives as one primitive, with a formula for each order.

Differentiating a series or a recurrence term by term would cancel. Here it only raises the order.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from gradwire_ops.catalog.numerics.floats import by_precision
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Elementwise, Rule
from gradwire_ops.primitives.casts import raw_cast
from gradwire_ops.tensor.dtypes import FLOAT64

# (float64 inputs..., the order, the relative error that a series may leave) -> float64
Formula: TypeAlias = Callable[..., Node]

# Roughly the instructions of a formula, and the elements that one NumPy call is worth.
_LENGTH, _CALL = 100, 512


def tower(name: str, formula: Formula, *rules: Rule) -> Elementwise:
    """Its attribute is `order`. With several inputs it needs `rules`."""

    def expand(node: Node) -> Node:
        wide = (raw_cast(source, FLOAT64) for source in node.inputs)
        tolerance = by_precision(node, 2.0**-30, 2.0**-56)
        return raw_cast(formula(*wide, node.attrs.order, tolerance), node.dtype)

    return Elementwise(
        name,
        attributes=("order",),
        expand=expand,
        rules=rules or (next_order,),
        work=lambda node: _LENGTH * (node.size + _CALL),
    )


def next_order(t: Flow, out: Node, *inputs: Any) -> Flow:
    return t * out.remade(inputs, order=out.attrs.order + 1)


def over_powers(value: Node, x: Node, times: int) -> Node:
    """value / x**times, by steps that stay in range if both ends do."""
    for _ in range(times):
        value = value / x
    return value
