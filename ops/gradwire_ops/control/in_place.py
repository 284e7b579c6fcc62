"""Gives whatever overwrites a tensor the only use of it, by a copy where there is no other way.

Afterwards every engine may write in place, if it keeps to the order of the nodes: each reader of a
tensor comes before what overwrites it. Each loop has a body, and a graph, of its own.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Graph, Node, ancestors
from gradwire_ops.graph.order import overwriting_last
from gradwire_ops.graph.primitive import Form, first_state, overwritten
from gradwire_ops.primitives.arithmetic import COPY
from gradwire_ops.transforms.lower import MOST_LOWERED


def in_place(outputs: Sequence[Node]) -> Sequence[Node]:
    """`outputs` are lowered."""
    if not any(node.op.overwrites(node) for node in ancestors(outputs)):
        return outputs
    return _owning(Body((), tuple(outputs)), ()).results


def _owning(body: Body, carries: Collection[Node]) -> Body:
    graph, order = Graph(MOST_LOWERED), overwriting_last(body.steps)
    made = {given: graph.copy(given, ()) for given in body.parameters}
    users = defaultdict[Node, list[Node]](list)
    for node in order:
        for source in node.inputs:
            users[source].append(node)

    def may_take(node: Node, source: Node) -> bool:
        *readers, last = users[source]
        if last is not node or source in body.results:
            return False
        # A view would see the change.
        is_seen = any(reader is node or reader.op.form is Form.VIEW for reader in readers)
        return not is_seen and (source in carries or overwritten(source) is not None)

    with graph.placing():
        for node in order:
            graph.origin, inputs = node.origin, [made[source] for source in node.inputs]
            for at, source in enumerate(node.inputs[: node.op.overwrites(node)]):
                inputs[at] = inputs[at] if may_take(node, source) else _copy(inputs[at])
            if node.op.form is Form.LOOP:
                made[node] = node.remade(inputs, body=_owning_step(node.attrs.body))
            else:
                made[node] = graph.copy(node, tuple(inputs))
    return Body(*(tuple(made[node] for node in nodes) for nodes in (body.parameters, body.results)))


def _owning_step(body: Body) -> Body:
    """A carry's next value is in that carry's own memory, or else is a copy."""
    step = _owning(body, body.parameters[1 : 1 + len(body.results)])
    pairs = zip(step.parameters[1:], step.results, strict=False)
    nexts = (last if first_state(last) is carry else _copy(last) for carry, last in pairs)
    return Body(step.parameters, tuple(nexts))


def _copy(node: Node) -> Node:
    with node.graph.placing():
        node.graph.origin = node.graph.origin or node.origin
        return COPY(node, serial=len(node.graph))
