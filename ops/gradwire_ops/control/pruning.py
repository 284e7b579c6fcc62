"""Takes from each loop the carries that nothing needs, such as most masks."""

from collections.abc import Container, Iterable, Sequence

from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node, ancestors
from gradwire_ops.graph.primitive import Form, bundle


def needed_by(roots: Iterable[Node], stop_at: Container[Node] = ()) -> set[Node]:
    """As `ancestors`, but through a loop only to the inputs that its needed results come from."""
    needed = set(roots)
    for node in reversed(ancestors(needed, stop_at=stop_at)):
        if node not in needed or node in stop_at:
            continue
        if node.op.form is Form.LOOP:
            needed.update(node.inputs[at] for at in _needed_inputs(node, needed))
        else:
            needed.update(node.inputs)
    return needed


def needed_inputs(body: Body, count: int, wanted: Iterable[int]) -> list[int]:
    """The positions among a loop's inputs that some of its body's results need, at any step.

    The first `count` results are carries.
    """
    key = needed_inputs, count, frozenset([0, *wanted])
    if key not in body.derived:
        results, before = set(key[-1]), set[int]()
        while results != before:
            before, needed = set(results), needed_by(body.results[at] for at in results)
            body.parameters[0].graph.spend(len(needed))
            read = {at for at, given in enumerate(body.parameters[1:]) if given in needed}
            results.update(at for at in read if at < count)
        body.derived[key] = sorted(read.union(at for at in results if at < count))
    return list(body.derived[key])


def pruned(roots: Sequence[Node]) -> Sequence[Node]:
    whole = Body((), tuple(roots))
    if not any(node.op.form is Form.LOOP for node in whole.steps):
        return roots
    needed, graph = needed_by(roots), roots[0].graph

    def restate(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node not in needed:
            return node
        if node.op.form is not Form.LOOP:
            return node if inputs == node.inputs else graph.copy(node, inputs)
        kept = _needed_inputs(node, needed)
        slim = node.remade((inputs[at] for at in kept), body=_only(node.attrs.body, tuple(kept)))
        results = dict(zip(kept, slim.parts, strict=False))
        return bundle([results.get(at, part) for at, part in enumerate(node.parts)])

    return whole.replay(graph, (), restate)


def _needed_inputs(loop: Node, needed: Container[Node]) -> list[int]:
    wanted = (at for at, part in enumerate(loop.parts) if part in needed)
    return needed_inputs(loop.attrs.body, len(loop.parts), wanted)


def _only(body: Body, kept: tuple[int, ...]) -> Body:
    if (_only, kept) not in body.derived:
        parameters = body.parameters[0], *(body.parameters[1 + at] for at in kept)
        results = pruned([body.results[at] for at in kept if at < len(body.results)])
        body.derived[_only, kept] = Body(parameters, tuple(results))
    slim: Body = body.derived[_only, kept]
    return slim
