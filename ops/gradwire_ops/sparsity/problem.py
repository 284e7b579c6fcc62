"""What a matrix is taken of, and the variables that it is best found in."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node, dependents
from gradwire_ops.graph.primitive import Form
from gradwire_ops.primitives.arithmetic import ADD, IDENTITY, SUBTRACT, distinct, stop_gradient
from gradwire_ops.primitives.joining import CONCAT
from gradwire_ops.primitives.tables import WRITE
from gradwire_ops.primitives.views import SLICE
from gradwire_ops.sparsity.indices import Known
from gradwire_ops.sparsity.reach import carrying
from gradwire_ops.transforms.differentiate import gradients

# Each variable is a kernel of its own.
_MOST_SLICES = 32


class Problem(NamedTuple):
    """A Jacobian for each of the body's results; or with `seeds` that weight them, one Hessian.

    The columns are its parameters' elements. A pattern may rest on the `integers` among the inputs.
    """

    body: Body
    seeds: Sequence[Node]
    integers: Collection[Node]

    @property
    def is_hessian(self) -> bool:
        return bool(self.seeds)

    @property
    def columns(self) -> int:
        return sum(x.size for x in self.body.parameters)

    @property
    def heights(self) -> list[int]:
        """Of each matrix."""
        return [self.columns] if self.is_hessian else [x.size for x in self.body.results]

    def differentiated(self, body: Body) -> Sequence[Node]:
        """What the matrices are the Jacobians of, in this body or one with other variables."""
        if not self.is_hessian:
            return body.results
        slopes = gradients(list(zip(body.results, self.seeds, strict=True)), body.parameters)
        return [slope or x.filled(0) for slope, x in zip(slopes, body.parameters, strict=True)]

    def from_copies(self) -> Body | None:
        """The same results from variables that are parts of the inputs, if any are taken.

        However irregular the indices, each term then has variables of its own, and few colours do.
        With slices too a stencil's Jacobian takes one pass. A Hessian would only gain entries.
        """
        inputs, results = self.body.parameters, self.body.results
        known, copies = Known(self.integers), dict.fromkeys(inputs)
        varied = dependents(self.body.steps, inputs)
        for node in self.body.steps:
            if (
                _only_copies(node, varied, known)
                and varied.intersection(node.inputs) <= copies.keys()
            ):
                copies[node] = None
        gathers = [node for node in copies if node.op.form is Form.GATHER]
        slices = [node for node in copies if node.op is SLICE and not self.is_hessian]
        parts = [*gathers, *(slices if len(slices) <= _MOST_SLICES else ())]
        reached = carrying(Body((*inputs, *parts), results), range(len(results)))
        if reached.isdisjoint(parts):
            return None
        return Body(tuple(x for x in (*inputs, *parts) if x in reached), results)


def _only_copies(node: Node, varied: Collection[Node], known: Known) -> bool:
    """Whether each element changes just as one element of a `varied` input does, or not at all."""
    sources = [source in varied for source in node.inputs]
    if node.op in (ADD, SUBTRACT):
        return sources == [True, False] or (node.op is ADD and sources == [False, True])
    if node.op.form is Form.GATHER or (node.op is WRITE and not node.attrs.adds):
        return any(sources) and known(node.inputs[-1])
    return any(sources) and (node.op.form is Form.VIEW or node.op in (IDENTITY, CONCAT))


def independent(body: Body) -> Body:
    """The same values, but no derivative passes from one parameter to another."""
    graph, own = body.results[0].graph, {}

    def restate(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node in body.parameters:
            own[node] = distinct(stop_gradient(node))
            return own[node]
        return node if inputs == node.inputs else graph.copy(node, inputs)

    results = Body((), body.results).replay(graph, (), restate)
    return Body(tuple(own[x] for x in body.parameters), tuple(results))
