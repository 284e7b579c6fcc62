"""A loop for every row of a batch. Where rows stop apart, it runs until the last has."""

from collections.abc import Sequence

from gradwire_ops.control.closing import repeat
from gradwire_ops.control.sharing import note_twins
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import bundle, first_state
from gradwire_ops.graph.shaping import is_batched
from gradwire_ops.primitives.leaves import parameter
from gradwire_ops.primitives.views import broadcast, reshape, sum_over
from gradwire_ops.transforms.batch import batch_where_needed


def batch_loop(node: Node, *inputs: Node) -> Node:
    body, count, batched = node.attrs.body, len(node.parts), is_batched(node, inputs)
    key = batch_loop, inputs[batched.index(True)].shape[0], tuple(batched)
    if key not in body.derived:
        body.derived[key] = _batched(body, *key[1:])
    many: Body = body.derived[key]
    inits = [broadcast(init, last.shape) for init, last in zip(inputs, many.results, strict=False)]

    def step(counter: Node, carries: Sequence[Node]) -> list[Node]:
        return many.replay(node.graph, [counter, *carries, *inputs[count:]])

    results = repeat(node.op, inits, node.attrs.limit, step)
    note_twins(node.parts, results)
    return bundle(results)


def _batched(body: Body, rows: int, batched: Sequence[bool]) -> Body:
    """A carry has rows if it gains them at any step, and all have if the bound does."""
    counter, *subjects = body.parameters
    count = len(body.results)
    while True:
        if batched[0]:
            batched = [*[True] * count, *batched[count:]]
        given = [
            parameter(x.graph, x.attrs.role, x.attrs.position, x.dtype, (rows, *x.shape))
            if has_rows
            else x
            for x, has_rows in zip(subjects, batched, strict=True)
        ]
        going = _going(counter, given[0]) if batched[0] else None
        found = batch_where_needed(body, [counter, *given], going)
        triples = zip(found, body.results, batched, strict=False)
        wider = [has_rows or new.ndim > old.ndim for new, old, has_rows in triples]
        if wider == list(batched[:count]):
            break
        batched = [*wider, *batched[count:]]
    nexts = []
    for new, carry, old, subject in zip(found, given, body.results, subjects, strict=False):
        # Writes and inner loops have already left the finished rows alone.
        is_frozen = first_state(old) is subject
        last = broadcast(new, carry.shape)
        nexts.append(last if going is None or is_frozen else going.by_row(last, carry))
    return Body((counter, *given), tuple(nexts))


def _going(counter: Node, bound: Node) -> Node:
    return reshape(sum_over(counter < bound, range(1, bound.ndim)), bound.shape[:1])
