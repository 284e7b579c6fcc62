"""Lets a loop's derivative stand in for the loop, whose results it computes on its way."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush

from gradwire_ops.graph.node import Node, ancestors
from gradwire_ops.graph.primitive import RESULT


def note_twins(originals: Iterable[Node], twins: Iterable[Node]) -> None:
    """Each of `twins` that has its original's shape has its value too."""
    for original, twin in zip(originals, twins, strict=False):
        if twin.op is RESULT and twin.shape == original.shape and twin.index > original.index:
            original.graph.twins.setdefault(original, []).append(twin)


def shared(roots: Sequence[Node], within: Container[Node] | None = None) -> Sequence[Node]:
    """The same values, with no loop that a twin can replace. Only nodes `within` change."""
    if not roots or not roots[0].graph.twins:
        return roots
    graph = roots[0].graph
    order = [node for node in ancestors(roots, within=within) if within is None or node in within]
    graph.spend(len(order))
    live, better = set(order), {}
    for node in filter(graph.twins.__contains__, order):
        running = [twin for twin in _twins(node) if twin.inputs[0] in live]
        if running:
            better[node] = max(running, key=lambda twin: twin.index)
    if not better:
        return roots
    made: dict[Node, Node] = {}
    with graph.placing():
        for node in _sorted(sorted(live.union(better.values()), key=lambda n: n.index), better):
            graph.origin, inputs = node.origin, tuple(made.get(x, x) for x in node.inputs)
            if node in better:
                made[node] = made.get(better[node], better[node])
            elif inputs != node.inputs:
                made[node] = graph.copy(node, inputs)
    return [made.get(root, root) for root in roots]


def _twins(node: Node) -> set[Node]:
    found, pending = set[Node](), [node]
    while pending:
        fresh = set(node.graph.twins.get(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return found


def _sorted(order: Sequence[Node], better: dict[Node, Node]) -> Iterator[Node]:
    """Inputs first. A twin that needs its original, as through a tangent, leaves `better`."""
    places: Mapping[Node, int] = {node: at for at, node in enumerate(order)}
    while True:
        order[0].graph.spend(len(order))
        needs = {node: [better[node]] if node in better else node.inputs for node in order}
        sorter = TopologicalSorter({node: places.keys() & needs[node] for node in order})
        try:
            sorter.prepare()
            break
        except CycleError as cycle:
            del better[next(node for node in cycle.args[1] if node in better)]
    ready: list[int] = []
    while sorter.is_active():
        for node in sorter.get_ready():
            heappush(ready, places[node])
        node = order[heappop(ready)]
        sorter.done(node)
        yield node
