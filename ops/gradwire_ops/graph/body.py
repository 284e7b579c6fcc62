"""A piece of graph that can be used as a function."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from gradwire_ops.graph.node import Graph, Node, ancestors
from gradwire_ops.graph.primitive import BUNDLE, Form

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

    @cached_property
    def derived(self) -> dict[Any, Any]:
        """What transforms have made of it. Without this, nested loops take exponential time."""
        return {}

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
                if inputs and inputs[0].op is BUNDLE:
                    made[node] = inputs[0].parts[node.attrs.position]
                else:
                    made[node] = restate(node, inputs) if restate else graph.copy(node, inputs)
        return [made[result] for result in self.results]


def nested(nodes: Iterable[Node]) -> Iterator[Node]:
    """Each of them, followed by the steps of its body if it has one."""
    for node in nodes:
        yield node
        if node.op.form is Form.LOOP:
            yield from nested(node.attrs.body.steps)
