"""Reverse and forward differentiation. Both map a graph to more of the same graph.

Higher orders are repetition. Where nothing depends on a node, its derivative is `None`.
"""

from collections.abc import Iterable, Sequence

from gradwire_ops.graph.casts import conj
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node, ancestors
from gradwire_ops.tensor.dtypes import INEXACT, OPAQUE


def gradients(
    seeds: Sequence[tuple[Node, Node]], targets: Sequence[Node], through_integers: bool = False
) -> list[Node | None]:
    """The gradient at each target, given (result, gradient of that result) pairs."""
    order = _dependents(targets, [result for result, _ in seeds], through_integers)
    active = set(order)
    flows = _collect((result, conj(seed)) for result, seed in seeds)
    for node in reversed(order):
        flow = flows.get(node)
        if flow is None:
            continue
        for position, source in enumerate(node.inputs):
            if source in active:
                _accumulate(flows, source, node.op.pull(node, flow, position))
    return [conj(flows[target].settled()) if target in flows else None for target in targets]


def tangents(
    seeds: Sequence[tuple[Node, Node]], results: Sequence[Node], through_integers: bool = False
) -> list[Node | None]:
    """The tangent of each result, given (input, tangent of that input) pairs."""
    flows = _collect(seeds)
    for node in _dependents(list(flows), results, through_integers):
        incoming = [flows.get(source) for source in node.inputs]
        if any(flow is not None for flow in incoming):
            _accumulate(flows, node, node.op.push(node, incoming))
    return [flows[result].settled() if result in flows else None for result in results]


def _dependents(
    sources: Sequence[Node], results: Sequence[Node], through_integers: bool
) -> list[Node]:
    """The nodes on a differentiable path from a source to a result, sources first."""
    if not sources:
        return []
    between = ancestors(results, since=min(source.index for source in sources))
    sources[0].graph.spend(len(between))
    reached = set(sources)
    for node in between:
        carries = node.dtype in INEXACT or (through_integers and node.dtype != OPAQUE)
        if carries and not reached.isdisjoint(node.inputs):
            reached.add(node)
    return [node for node in between if node in reached]


def _collect(seeds: Iterable[tuple[Node, Node]]) -> dict[Node, Flow]:
    flows: dict[Node, Flow] = {}
    for node, seed in seeds:
        _accumulate(flows, node, Flow(seed))
    return flows


def _accumulate(flows: dict[Node, Flow], node: Node, flow: Flow | None) -> None:
    if flow is not None:
        flows[node] = flows[node] + flow if node in flows else flow
