"""Which nodes a derivative can pass through on its way to some results."""

from collections.abc import Collection, Iterable

from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import RESULT, Form
from gradwire_ops.tensor.dtypes import INEXACT


def carrying(body: Body, wanted: Iterable[int]) -> set[Node]:
    """Those that lead to the results at these positions: not a condition, nor an index."""
    found = {result for at in wanted if (result := body.results[at]).dtype in INEXACT}
    for node in reversed(body.steps):
        if node in found:
            found.update(node.inputs[at] for at in carried_inputs(node, found))
    return found


def carried_inputs(node: Node, reaching: Collection[Node]) -> list[int]:
    """The positions of the inputs that lead to those of its results that are `reaching`."""
    if node.op is RESULT:
        return [0]
    if node.op.form is not Form.LOOP:
        floats = (at for at, source in enumerate(node.inputs) if source.dtype in INEXACT)
        return list(filter(node.op.carries, floats))
    body = node.attrs.body
    key = carried_inputs, frozenset(at for at, part in enumerate(node.parts) if part in reaching)
    if key not in body.derived:
        found, before = set(key[1]), None
        while found != before:
            before, reached = set(found), carrying(body, (x for x in found if x < len(node.parts)))
            found.update(at for at, given in enumerate(body.parameters[1:]) if given in reached)
        body.derived[key] = sorted(found)
    return list(body.derived[key])
