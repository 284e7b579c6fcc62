"""Expansions that hold a loop or a branch."""

from collections.abc import Callable, Sequence

from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.graph.primitive import Form
from gradwire_ops.primitives.leaves import placeholder


def apart(function: Callable[..., Node], inputs: Sequence[Node]) -> Node:
    """`function(*inputs)`, traced in a graph of its own and then copied into theirs.

    A graph that is being lowered rewrites each node as it is made, which a loop must not see.
    """
    own, graph = Graph(), inputs[0].graph
    own.origin = graph.origin
    given = tuple(
        placeholder(own, str(at), "values", x.dtype, x.shape) for at, x in enumerate(inputs)
    )

    def restate(node: Node, sources: tuple[Node, ...]) -> Node:
        if node.op.form is Form.LOOP:
            return node.op.restated(node, sources, restate)
        return graph.copy(node, sources)

    return Body(given, (function(*given),)).replay(graph, inputs, restate)[0]
