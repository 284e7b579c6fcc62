"""Restates a differentiated graph in the primitives that engines execute.

Only what the outputs need survives. Formulas are expanded, half types become float32 between
an input and an output, and every operation on nothing becomes a constant.
"""

from collections.abc import Sequence
from functools import partial

from gradwire_ops.graph.body import Body, nested
from gradwire_ops.graph.node import MAX_NODES, Graph, Node, Rewrite
from gradwire_ops.graph.primitive import RESULT, Form, Linear, bundle
from gradwire_ops.primitives.casts import raw_cast
from gradwire_ops.primitives.leaves import CONSTANT, INPUT, UNSET, full_like
from gradwire_ops.primitives.reductions import neutral_element
from gradwire_ops.tensor.dtypes import working

MOST_LOWERED = 4 * MAX_NODES


def lower(roots: Sequence[Node], rewrite: Rewrite | None = None) -> list[Node]:
    """`rewrite` is an engine's own. It sees the nodes that have inputs, once they are lowered."""
    graph, body = Graph(MOST_LOWERED, partial(_simpler, rewrite)), Body((), tuple(roots))
    used = {node for node in nested(body.steps) if node.op is RESULT}

    def restate(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node.op is INPUT:
            return raw_cast(graph.copy(node, ()), working(node.dtype))
        if node.op.form is Form.LOOP:
            return node.op.restated(node, inputs, restate)
        is_alone = node.parts and used.isdisjoint(node.parts[1:])
        if is_alone and (first := node.op.first_alone(node, *inputs)):
            return bundle([first])
        return graph.copy(node, inputs, working(node.dtype))

    lowered = body.replay(graph, (), restate)
    return [raw_cast(new, root.dtype) for new, root in zip(lowered, roots, strict=True)]


def _simpler(rewrite: Rewrite | None, node: Node) -> Node | None:
    op = node.op
    if 0 in node.shape and op is not CONSTANT:
        return full_like(node, 0)
    if not node.inputs:
        return None
    if op.form is not Form.LOOP and any(source.op is UNSET for source in node.inputs):
        first = op.overwrites(node)
        read = (full_like(x, 0) if x.op is UNSET else x for x in node.inputs[first:])
        if (inputs := (*node.inputs[:first], *read)) != node.inputs:
            return node.graph.copy(node, inputs)
    if op.expand is not None:
        return op.expand(node)
    if 0 in node.inputs[0].shape and op.form is Form.REDUCTION:
        return full_like(node, neutral_element(node))
    if 0 in node.inputs[0].shape and isinstance(op, Linear):
        return full_like(node, 0)
    return rewrite(node) if rewrite else None
