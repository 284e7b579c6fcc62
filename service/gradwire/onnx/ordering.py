"""The order in which a graph's nodes can be computed."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from gradwire.onnx.errors import ModelError
from gradwire.onnx.loading import Proto
from gradwire_ops.errors import quoted


def ordered(nodes: Sequence[Proto]) -> list[Proto]:
    """As they are written, if that will do."""
    makers: dict[str, int] = {}
    for at, node in enumerate(nodes):
        for name in filter(None, node.output):
            if makers.setdefault(name, at) != at:
                raise ModelError(f"two nodes give the value {quoted(name)}")
    needs = {at: {makers[x] for x in reads(node) if x in makers} for at, node in enumerate(nodes)}
    if all(earlier < at for at in needs for earlier in needs[at]):
        return list(nodes)
    try:
        return [nodes[at] for at in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        names = [quoted(nodes[at].output[0]) for at in error.args[1]]
        shown = names if len(names) <= 8 else [*names[:7], "..."]
        raise ModelError(f"the graph has a cycle: {' -> '.join(shown)}") from None


def subgraphs(node: Proto) -> list[Proto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def reads(node: Proto) -> Iterator[str]:
    """Its inputs, and what its subgraphs take from around it."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        own = {x.name for x in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [x.name for x in graph.output] + [x for inner in graph.node for x in reads(inner)]
        yield from (name for name in used if name not in own)
