"""A piece of graph that can be used as a function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from gradwire_ops.graph.node import Graph, Node, ancestors

# (a node of the body, what its inputs have become) -> what it becomes
Restate: TypeAlias = Callable[[Node, tuple[Node, ...]], Node]


@dataclass(frozen=True)
class Body:
    """`results`, as they follow from `parameters`, which may be any of their ancestors."""

    parameters: tuple[Node, ...]
    results: tuple[Node, ...]

    @cached_property
    def steps(self) -> list[Node]:
        """All that the results need beside the parameters, inputs first."""
        given = set(self.parameters)
        return [node for node in ancestors(self.results, stop_at=given) if node not in given]

    def replay(
        self, graph: Graph, arguments: Sequence[Node] = (), restate: Restate | None = None
    ) -> list[Node]:
        """The results, made in `graph` from `arguments`. With no `restate` it is a plain copy.

        New nodes, and refusals, get the place in the program of the step that they come from.
        """
        made = dict(zip(self.parameters, arguments, strict=True))
        with graph.placing():
            for node in self.steps:
                graph.origin = node.origin
                inputs = tuple([made[source] for source in node.inputs])
                made[node] = restate(node, inputs) if restate else graph.copy(node, inputs)
        return [made[result] for result in self.results]
