"""A call's graph in double precision, which remembers the precision of a kernel under test."""

from collections.abc import Sequence
from functools import reduce

from gradwire_ops.graph.body import Body, nested
from gradwire_ops.graph.node import MAX_NODES, Graph, Node
from gradwire_ops.graph.primitive import Form, General
from gradwire_ops.oracle.precision import DOUBLE, Precision, coarser, precision_of
from gradwire_ops.tensor.dtypes import INEXACT
from gradwire_ops.transforms.widen import widen

# Error bounds are added to the same graph afterwards.
_GROWTH = 4


class Widener:
    """`precisions` says, for each node of its graph, in which a kernel would compute it."""

    def __init__(self) -> None:
        self.precisions: dict[Node, Precision] = {}
        self._graph = Graph(_GROWTH * MAX_NODES, self._record)
        self._precision = DOUBLE

    def widen(self, roots: Sequence[Node]) -> list[Node]:
        body = Body((), tuple(roots))
        needed = _needed_precisions(list(nested(body.steps)))

        def begin(node: Node) -> None:
            self._precision = needed.get(node, DOUBLE)

        wide = widen(body, self._graph, begin)
        self._precision = DOUBLE
        return wide

    def _record(self, proposed: Node) -> Node:
        op = proposed.op
        # Such an op, softmax for one, hides sums whose rounding has to be counted.
        if (
            isinstance(op, General)
            and op.expand is not None
            and op.rounding is None
            and proposed.size
        ):
            return op.expand(proposed)
        node = self._graph.keep(proposed)
        self.precisions[node] = coarser(self.precisions.get(node, DOUBLE), self._precision)
        if op.form is Form.LOOP:
            known = (self.precisions.get(x, DOUBLE) for x in (*node.inputs, *nested([node])))
            self.precisions.update(dict.fromkeys(node.parts, reduce(coarser, known)))
        return node


def _needed_precisions(order: Sequence[Node]) -> dict[Node, Precision]:
    """Gradwire takes some steps, such as a product, in float64. Other kernels need not."""
    needed = {node: precision_of(node.dtype) for node in order if node.dtype in INEXACT}
    for node in reversed(needed):
        for source in node.inputs:
            if source in needed:
                needed[source] = coarser(needed[source], needed[node])
    return needed
