"""Restates a differentiated graph in the primitives that engines execute.

Only what the outputs need survives. Formulas are expanded, half types become float32 between
an input and an output, and every operation on nothing becomes a constant.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from gradwire_ops.errors import RefusalError
from gradwire_ops.graph.casts import raw_cast
from gradwire_ops.graph.leaves import CONSTANT, INPUT, constant
from gradwire_ops.graph.node import MAX_NODES, Graph, Node, ancestors
from gradwire_ops.graph.primitive import Form, Linear, Primitive
from gradwire_ops.graph.reductions import neutral_element
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import DType, working

# An engine's own restatement of a node, or `None` to leave it.
Rewrite: TypeAlias = Callable[[Node], Node | None]

_GROWTH = 4


def lower(roots: Sequence[Node], rewrite: Rewrite | None = None) -> list[Node]:
    graph = _LoweredGraph(rewrite)
    lowered: dict[Node, Node] = {}
    for node in ancestors(roots):
        graph.origin = node.origin
        dtype = working(node.dtype)
        if node.op is INPUT:
            lowered[node] = raw_cast(
                graph.node(INPUT, (), node.attrs, node.dtype, node.shape), dtype
            )
        else:
            inputs = tuple(lowered[source] for source in node.inputs)
            lowered[node] = graph.node(node.op, inputs, node.attrs, dtype, node.shape)
    return [raw_cast(lowered[root], root.dtype) for root in roots]


class _LoweredGraph(Graph):
    def __init__(self, rewrite: Rewrite | None) -> None:
        super().__init__(_GROWTH * MAX_NODES)
        self._rewrite = rewrite

    def spend(self, steps: int) -> None:
        try:
            super().spend(steps)
        except RefusalError as error:
            raise error.at(self.origin) from None

    def node(
        self,
        op: Primitive,
        inputs: tuple[Node, ...],
        attrs: tuple[Any, ...],
        dtype: DType,
        shape: Shape,
    ) -> Node:
        if 0 in shape and op is not CONSTANT:
            return constant(self, 0, dtype, shape)
        if inputs:
            proposed = Node(self, op, inputs, attrs, dtype, shape)
            if op.expand is not None:
                return op.expand(proposed)
            if 0 in inputs[0].shape and op.form is Form.REDUCTION:
                return constant(self, neutral_element(proposed), dtype, shape)
            if 0 in inputs[0].shape and isinstance(op, Linear):
                return constant(self, 0, dtype, shape)
            if self._rewrite and (restated := self._rewrite(proposed)) is not None:
                return restated
        return super().node(op, inputs, attrs, dtype, shape)
