"""Restates a differentiated graph in float64 and complex128.

Rounding stays only where it is part of the question: inputs, literals and `astype`.
"""

from collections.abc import Callable

from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.graph.primitive import Form
from gradwire_ops.primitives.casts import CONVERT, cast
from gradwire_ops.primitives.leaves import CONSTANT, INPUT, QUANTITY, UNSET, constant_value, filled
from gradwire_ops.tensor.dtypes import INEXACT, widest


def widen(body: Body, graph: Graph, begin: Callable[[Node], None]) -> list[Node]:
    """The results of a body with no parameters. `begin` hears of each node before its turn."""
    given: set[Node] = set()

    def restate(node: Node, inputs: tuple[Node, ...]) -> Node:
        begin(node)
        if node.op.form is Form.LOOP:
            return node.op.restated(node, inputs, restate)
        dtype = widest(node.dtype)
        moves = node.op is CONVERT or node.op.form in (Form.LEAF, Form.VIEW)
        if node.dtype not in INEXACT or (moves and given.issuperset(node.inputs)):
            given.add(node)
        if node.op is INPUT:
            return cast(graph.copy(node, ()), dtype)
        if node.op in (CONSTANT, QUANTITY, UNSET):
            return filled(node.op, graph, constant_value(node).item(), dtype, node.shape)
        if node.op is not CONVERT:
            return graph.copy(node, inputs, dtype)
        (source,), rounds = inputs, node.attrs.rounds
        return cast(cast(source, node.dtype, rounds) if rounds or node in given else source, dtype)

    return body.replay(graph, (), restate)
