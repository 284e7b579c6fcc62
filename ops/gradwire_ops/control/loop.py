"""The loop primitive. `closing` says what its inputs and results are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from gradwire_ops.control import closing
from gradwire_ops.control.batching import batch_loop
from gradwire_ops.control.forward import push_loop
from gradwire_ops.control.reverse import pull_loop
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Flows, Form, Primitive, Rounding, bundle
from gradwire_ops.graph.shaping import Shaping
from gradwire_ops.primitives.views import broadcast


@dataclass(frozen=True, eq=False, repr=False)
class _Loop(Primitive):
    def push(self, node: Node, tangents: Flows) -> Flows:
        return push_loop(node, tangents)

    def pull_onto(
        self, node: Node, cotangents: Flows, active: Sequence[bool], totals: dict[Node, Flow]
    ) -> None:
        pull_loop(node, cotangents, active, totals)

    def only_rows(self, node: Node, inputs: Sequence[Node], taken: Node) -> Sequence[Node]:
        bound = broadcast(inputs[0], (taken.size, *node.inputs[0].shape))
        return taken.by_row(bound, 0), *inputs[1:]

    def restated(self, node: Node, inputs: Sequence[Node], restate: Callable[..., Node]) -> Node:
        return bundle(closing.restated(node, inputs, restate))


def over_steps(measure: Callable[[Node], int]) -> Callable[[Node], int]:
    """A loop's total of something that is counted for each node, if it takes all its steps."""
    return lambda loop: int(loop.attrs.limit) * sum(map(measure, loop.attrs.body.steps))


LOOP = _Loop(
    "loop",
    Shaping(batch=batch_loop),
    attributes=("body", "limit"),
    form=Form.LOOP,
    rounding=Rounding.REPEATS,
    results=lambda node: [(x.dtype, x.shape) for x in node.attrs.body.results],
    work=over_steps(lambda node: node.op.work(node)),
    multiply_adds=over_steps(lambda node: node.op.multiply_adds(node)),
    overwrites=lambda node: len(node.parts),
)
close = partial(closing.close, LOOP)
repeat = partial(closing.repeat, LOOP)
