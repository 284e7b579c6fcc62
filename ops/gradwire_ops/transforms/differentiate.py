"""Reverse and forward differentiation. Both map a graph to more of the same graph.

Higher orders are repetition. Where nothing depends on a node, its derivative is `None`.
A derivative's nodes have the place in the program of the node that they differentiate.
"""

from collections.abc import Sequence

from gradwire_ops.graph.flow import Flow, accumulate
from gradwire_ops.graph.node import Node, ancestors
from gradwire_ops.graph.order import overwriting_last
from gradwire_ops.graph.primitive import RESULT, Flows
from gradwire_ops.primitives.casts import conj
from gradwire_ops.tensor.dtypes import INEXACT, OPAQUE


def gradients(
    seeds: Sequence[tuple[Node, Node]], targets: Sequence[Node], through_integers: bool = False
) -> list[Node | None]:
    """The gradient at each target, given (result, gradient of that result) pairs."""
    flows = [(result, Flow(conj(seed))) for result, seed in seeds]
    found = pull_back(flows, targets, through_integers)
    return [None if flow is None else conj(flow.settled()) for flow in found]


def tangents(
    seeds: Sequence[tuple[Node, Node]], results: Sequence[Node], through_integers: bool = False
) -> list[Node | None]:
    """The tangent of each result, given (input, tangent of that input) pairs."""
    found = push_forward([(x, Flow(seed)) for x, seed in seeds], results, through_integers)
    return [None if flow is None else flow.settled() for flow in found]


def pull_back(
    seeds: Sequence[tuple[Node, Flow]], targets: Sequence[Node], through_integers: bool = False
) -> Flows:
    """`gradients` as rules pass them on: conjugated, and with their masks."""
    order = on_the_way(targets, [result for result, _ in seeds], through_integers)
    active, flows = set(order), accumulate({}, seeds)
    for node in reversed(overwriting_last(order)):
        cotangents = [flows.get(result) for result in node.results]
        wanted = [source in active for source in node.inputs]
        if node.op is not RESULT and any(cotangents) and any(wanted):
            with node.graph.placing():
                node.graph.origin = node.origin
                node.op.pull_onto(node, cotangents, wanted, flows)
    return [flows.get(target) for target in targets]


def push_forward(
    seeds: Sequence[tuple[Node, Flow]], results: Sequence[Node], through_integers: bool = False
) -> Flows:
    """`tangents` with their masks."""
    flows = accumulate({}, seeds)
    for node in on_the_way(list(flows), results, through_integers):
        incoming = [flows.get(source) for source in node.inputs]
        if any(incoming):
            with node.graph.placing():
                node.graph.origin = node.origin
                accumulate(flows, zip(node.results, node.op.push(node, incoming), strict=True))
    return [flows.get(result) for result in results]


def on_the_way(
    sources: Sequence[Node], results: Sequence[Node], through_integers: bool = False
) -> list[Node]:
    """The nodes on a differentiable path from a source to a result, sources first."""
    if not sources:
        return []
    between = ancestors(results, since=min(source.index for source in sources))
    sources[0].graph.spend(len(between))
    reached = set(sources)
    for node in between:
        carries = any(
            result.dtype in INEXACT or (through_integers and result.dtype != OPAQUE)
            for result in node.results
        )
        if carries and not reached.isdisjoint(node.inputs):
            reached.add(node)
    return [node for node in between if node in reached]
