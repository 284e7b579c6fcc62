"""Runs many passes as one batch, or in chunks if that would take too much memory."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from gradwire_ops.control.jacobians import Pass
from gradwire_ops.control.loop import repeat
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node, dependents
from gradwire_ops.graph.primitive import Form, overwritten
from gradwire_ops.plan.lifetimes import Usage, lifetimes
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.leaves import UNSET, constant, filled, iota, quantity
from gradwire_ops.primitives.tables import Window, write
from gradwire_ops.tensor.dense import row_major
from gradwire_ops.tensor.dtypes import INT64

# The results of some passes -> tensors in which those passes lie along one axis
Arrange: TypeAlias = Callable[[Sequence[Node]], Sequence[Node]]


def run_passes(
    one: Pass, colours: Sequence[Node], count: int, most_bytes: int, arrange: Arrange, axis: int = 0
) -> Sequence[Node]:
    """For the colours up to `count`. What no seed reaches is computed once, before the chunks."""
    graph = colours[0].graph
    chunks = -(-count // max(1, most_bytes // max(1, _bytes_of_one(one.body))))
    if chunks <= 1:
        return arrange(one.for_each(iota(graph, count), colours))
    length = -(-count // chunks)
    shapes = arrange([x.filled(0).broadcast((count, *x.shape)) for x in one.body.results])

    def step(chunk: Node, carries: Sequence[Node]) -> list[Node]:
        # The last chunk overlaps the one before it, so all have one shape.
        ahead, last = chunk * quantity(chunk, length), quantity(chunk, count - length)
        first, (bound, *tables) = where(ahead < last, ahead, last), carries
        parts, written = arrange(one.for_each(first + iota(graph, length), colours)), []
        for table, part in zip(tables, parts, strict=True):
            strides = row_major(table.shape)
            start = first * quantity(first, strides[axis])
            written.append(write(table, start, Window(part.shape, 0, strides), part))
        return [bound, *written]

    tables = [filled(UNSET, graph, 0, x.dtype, x.shape) for x in shapes]
    return repeat([constant(graph, chunks, INT64), *tables], chunks, step)[1:]


def _bytes_of_one(body: Body) -> int:
    """The most that the nodes which follow from its parameters would hold, with nothing fused."""
    varying, usages = dependents(body.steps, body.parameters), []
    for node in filter(varying.__contains__, body.steps):
        earlier = overwritten(node)
        is_free = node.op.form is Form.VIEW or (earlier in varying and not node.inputs[0].parts)
        inner = _bytes_of_one(node.attrs.body) if node.op.form is Form.LOOP else 0
        usages.append(Usage(node.inputs, {node: 0 if is_free else node.nbytes}, inner))
    held = lifetimes(usages, body.results).peak_bytes
    return max(held, sum(result.nbytes for result in body.results if result.op.form is Form.VIEW))
