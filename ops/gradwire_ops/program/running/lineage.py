"""Where a value comes from, followed through the loops and `vmap`s that it passed."""

from collections.abc import Collection, Container, Iterable

from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.leaves import INPUT
from gradwire_ops.tensor.dtypes import INEXACT


class Lineage:
    """`sources` stand in for the inputs of a body's parameters and of a loop's results.

    `loops` gives the place of the loop that each counter, carry or result belongs to. `versions`
    holds, for a variable that a loop or a branch has merged, the values that it may really be.
    """

    def __init__(self) -> None:
        self.sources: dict[Node, Collection[Node]] = {}
        self.loops: dict[Node, str] = {}
        self.versions: dict[Node, Collection[Node]] = {}

    def behind(
        self, roots: Iterable[Node], stop_at: Container[Node] = (), floats_only: bool = False
    ) -> set[Node]:
        seen = set(roots)
        pending = list(seen)
        while pending:
            node = pending.pop()
            node.graph.spend(1)
            if node in stop_at or (floats_only and node.dtype not in INEXACT and not node.parts):
                continue
            fresh = set(self.sources.get(node, node.inputs)) - seen
            seen |= fresh
            pending += fresh
        return seen

    def culprits(self, node: Node | None) -> frozenset[str]:
        """The loops that keep it from being a constant. There are none if an input does."""
        behind = self.behind([] if node is None else [node])
        if any(source.op is INPUT for source in behind):
            return frozenset()
        return frozenset(self.loops[source] for source in behind if source in self.loops)

    def inputs_behind(self, floats: Node) -> set[str]:
        behind = self.behind([floats], floats_only=True)
        converted = (x for node in behind if node.dtype in INEXACT for x in (node, *node.inputs))
        return {node.attrs.name for node in converted if node.op is INPUT}
