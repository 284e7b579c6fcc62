"""Restates a body so that it computes many rows at once. The rows lie along a new axis 0."""

from collections.abc import Sequence

from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import MissingRuleError


def batch(body: Body, arguments: Sequence[Node]) -> list[Node]:
    """Each result for every row of `arguments`, which are in the body's graph.

    An argument has its parameter's shape after the axis of rows. What depends on none is
    computed once.
    """

    def restate(node: Node, inputs: tuple[Node, ...]) -> Node:
        if inputs == node.inputs:
            return node
        if node.op.shaping.batch is None:
            raise MissingRuleError(node.op, "batching")
        return node.op.shaping.batch(node, *inputs)

    rows, found = arguments[0].shape[0], body.replay(arguments[0].graph, arguments, restate)
    return [new.broadcast((rows, *old.shape)) for new, old in zip(found, body.results, strict=True)]
