"""Carries flows from step to step, as a value and, where one is needed, a mask."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from gradwire_ops.graph.flow import Flow, mask_of, value_of
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Flows
from gradwire_ops.primitives.leaves import is_constant, parameter
from gradwire_ops.tensor.dtypes import BOOL


class Kind(IntEnum):
    """Its value is the number of nodes that such a flow takes."""

    ABSENT, WHOLE, MASKED = range(3)

    @classmethod
    def of(cls, flow: Flow | None) -> "Kind":
        if flow is None:
            return cls.ABSENT
        return cls.WHOLE if flow.mask is None or is_constant(flow.mask, True) else cls.MASKED


class Carried(NamedTuple):
    """A step of a derivative: flows of `kinds` are `given` as parameters, and some are `found`."""

    kinds: Sequence[Kind]
    given: Sequence[Node]
    found: Sequence[Node]

    def packed(self, flows: Flows, subjects: Sequence[Node]) -> list[Node]:
        """The nodes of flows, each of which is the derivative of its subject."""
        nodes: list[Node] = []
        for flow, kind, subject in zip(flows, self.kinds, subjects, strict=False):
            if kind:
                nodes.append(value_of(flow, subject))
            if kind is Kind.MASKED:
                nodes.append(mask_of(flow, subject))
        return nodes

    def unpacked(self, nodes: Iterable[Node], count: int) -> Flows:
        """The first `count` flows."""
        remaining, flows = iter(nodes), list[Flow | None]()
        for kind in self.kinds[:count]:
            value = next(remaining) if kind else None
            mask = next(remaining) if kind is Kind.MASKED else None
            is_whole = mask is None or is_constant(mask, True)
            flows.append(Flow(value, None if is_whole else mask, zeroed=True) if value else None)
        return flows


def carry(
    subjects: Sequence[Node], kinds: Sequence[Kind], step: Callable[[Flows], Flows]
) -> Carried:
    """Widens the kinds until `step`, which gives the next value of the first flows, keeps them."""
    graph = subjects[0].graph
    while True:
        given = [
            parameter(graph, role, at, dtype, subject.shape)
            for at, (kind, subject) in enumerate(zip(kinds, subjects, strict=True))
            for role, dtype in [("flow", subject.dtype), ("mask", BOOL)][:kind]
        ]
        carried = Carried(kinds, given, ())
        found = step(carried.unpacked(given, len(kinds)))
        pairs = zip(kinds, map(Kind.of, found), strict=False)
        wider = [kind if kind is other else Kind.MASKED for kind, other in pairs]
        if wider == list(kinds[: len(found)]):
            return carried._replace(found=carried.packed(found, subjects))
        kinds = [*wider, *kinds[len(found) :]]
