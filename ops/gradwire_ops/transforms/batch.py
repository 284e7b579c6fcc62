"""Restates a body so that it computes many rows at once. The rows lie along a new axis 0."""

from collections.abc import Sequence

from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import MissingRuleError
from gradwire_ops.graph.shaping import is_batched


def batch(body: Body, arguments: Sequence[Node]) -> list[Node]:
    """Each result for every row of `arguments`, which are in the body's graph.

    An argument has its parameter's shape after the axis of rows. What depends on none is
    computed once.
    """
    rows, found = arguments[0].shape[0], batch_where_needed(body, arguments)
    return [new.broadcast((rows, *old.shape)) for new, old in zip(found, body.results, strict=True)]


def batch_where_needed(
    body: Body, arguments: Sequence[Node], taken: Node | None = None
) -> list[Node]:
    """An argument or a result that all rows share has no axis for them.

    Rows that are not `taken` raise nothing, overwrite nothing, and stay out of every derivative
    once their results are selected away.
    """
    graph = arguments[0].graph

    def restate(node: Node, inputs: tuple[Node, ...]) -> Node:
        if inputs == node.inputs:
            return node
        if not any(is_batched(node, inputs)):
            return (
                inputs[0].parts[node.attrs.position]
                if inputs[0].parts
                else graph.copy(node, inputs)
            )
        if node.op.shaping.batch is None:
            raise MissingRuleError(node.op, "batching")
        safe = inputs if taken is None else node.op.only_rows(node, inputs, taken)
        return node.op.shaping.batch(node, *safe)

    return body.replay(graph, arguments, restate)
