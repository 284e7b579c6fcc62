"""Graphs in which a tie's gradient goes where other libraries send it."""

from collections.abc import Sequence
from math import prod

from gradwire_ops.graph.node import Node
from gradwire_ops.oracle.textbook import Formulas, Textbook
from gradwire_ops.primitives.arithmetic import ABS, STOP_GRADIENT, equal, stop_gradient, where
from gradwire_ops.primitives.reductions import MAX, MIN, min_over
from gradwire_ops.primitives.views import positions, sum_over
from gradwire_ops.tensor.dtypes import FLOATS

# In a reduction, x stands for the first of the tied elements and y for the last.
TIE_RULES = ("split", "x", "y", "none", "both")


class TieRule(Textbook):
    """A graph's rewrite, by which every `maximum`, `minimum`, `max` and `min` follows one rule."""

    def __init__(self, rule: str, formulas: Formulas) -> None:
        super().__init__(formulas)
        self._rule = rule
        self.met_a_choice = False

    def __call__(self, node: Node) -> Node | None:
        of_two = node.op.name == "extremum"
        chooses = of_two or node.op in (MAX, MIN)
        if node.dtype not in FLOATS or not chooses or all(map(_is_fixed, node.inputs)):
            return super().__call__(node)
        self.met_a_choice = True
        if of_two and self._rule != "both":
            return (
                None if node.attrs.ties == self._rule else node.remade(node.inputs, ties=self._rule)
            )
        if self._rule == "split":
            return None
        fixed = stop_gradient(node.graph.keep(node))
        if of_two:
            x, y = node.inputs
            return fixed + _gradient_of(x, equal(x, fixed)) + _gradient_of(y, equal(y, fixed))
        (x,), axes = node.inputs, node.attrs.axes
        return fixed + sum_over(_gradient_of(x, self._chosen(equal(x, fixed), axes)), axes)

    def _chosen(self, tied: Node, axes: Sequence[int]) -> Node:
        if self._rule == "both":
            return tied
        strides = {axis: prod(tied.shape[axis + 1 :]) for axis in axes}
        first, *rest = (positions(tied.graph, tied.shape, axis) * strides[axis] for axis in axes)
        place = sum(rest, first)
        earliest, latest = (min_over(where(tied, p, tied.size), axes) for p in (place, -place))
        is_first, is_last = equal(place, earliest), equal(-place, latest)
        return {"x": is_first, "y": is_last, "none": is_first & is_last}[self._rule]


def _is_fixed(x: Node) -> bool:
    return (x.inputs[0] if x.op is ABS else x).op is STOP_GRADIENT


def _gradient_of(x: Node, taken: Node) -> Node:
    """0, with the derivative of `x` where `taken`."""
    return where(taken, x - stop_gradient(x), 0)
