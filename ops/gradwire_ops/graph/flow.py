"""A derivative in transit, with the mask of the positions that selecting ops have taken.

The value is not zeroed where the mask is false until it must be. So `0 * inf` is never formed
for a branch that was not taken, while a derivative that merely equals 0 stays ordinary.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gradwire_ops.graph.node import Node, Term
from gradwire_ops.tensor.dtypes import BOOL


@dataclass(frozen=True, slots=True)
class Flow:
    """`mask` is `None` when all is taken. `zeroed` says that the rest of `value` is already 0."""

    value: Node
    mask: Node | None = None
    zeroed: bool = False

    def settled(self) -> Node:
        """The derivative as an ordinary node."""
        if self.mask is None or self.zeroed:
            return self.value
        return self.mask.select(self.value, 0)

    def only(self, condition: Node) -> Flow:
        taken = condition.broadcast(self.value.shape)
        return Flow(self.value, taken if self.mask is None else self.mask & taken)

    def map(self, function: Callable[[Node], Node]) -> Flow:
        """Through an elementwise linear function."""
        return Flow(function(self.value), self.mask)

    def moved(self, function: Callable[[Node], Node], leaves_gaps: bool = False) -> Flow:
        """Through a function that moves or sums elements, and can do the same to a mask."""
        mask = self.mask
        if mask is None and leaves_gaps:
            mask = self.value.filled(True, BOOL)
        return Flow(function(self.settled()), None if mask is None else function(mask), zeroed=True)

    def mixed(self, function: Callable[[Node], Node]) -> Flow:
        """Through a linear function at which masks end, such as a matrix product."""
        return Flow(function(self.settled()))

    def __mul__(self, factor: Term) -> Flow:
        return Flow(self.value * factor, self.mask)

    def __truediv__(self, divisor: Term) -> Flow:
        return Flow(self.value / divisor, self.mask)

    def __neg__(self) -> Flow:
        return Flow(-self.value, self.mask)

    def __sub__(self, other: Flow) -> Flow:
        return self + -other

    def __add__(self, other: Flow) -> Flow:
        if self.mask is other.mask:
            return Flow(self.value + other.value, self.mask, self.zeroed and other.zeroed)
        if self.mask is None or other.mask is None:
            return Flow(self.settled() + other.settled())
        if ~self.mask is other.mask:
            return Flow(self.mask.select(self.value, other.value))
        either = self.mask | other.mask
        total = self.settled() + other.settled()
        return Flow(total) if either is either.filled(True) else Flow(total, either, zeroed=True)


def accumulate(
    totals: dict[Node, Flow], parts: Iterable[tuple[Node, Flow | None]]
) -> dict[Node, Flow]:
    for node, flow in parts:
        if flow is not None:
            totals[node] = totals[node] + flow if node in totals else flow
    return totals


def value_of(flow: Flow | None, like: Node) -> Node:
    """With zeros wherever it is masked or absent."""
    return like.filled(0) if flow is None else flow.settled()


def mask_of(flow: Flow | None, like: Node) -> Node:
    """As a node, also where it takes every position or none."""
    return like.filled(flow is not None, BOOL) if flow is None or flow.mask is None else flow.mask
