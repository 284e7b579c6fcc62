"""One step of a loop in reverse, and what the step forward must keep for it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from gradwire_ops.control.carrying import Carried, Kind, carry
from gradwire_ops.control.deferring import Deferred, defer_products
from gradwire_ops.control.pruning import needed_by
from gradwire_ops.control.sharing import shared
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node, ancestors, dependents
from gradwire_ops.graph.primitive import Elementwise, Flows, overwritten
from gradwire_ops.transforms.differentiate import on_the_way, pull_back


class Pullback(NamedTuple):
    """`forward` gives the carries, and then what is `kept`.

    `backward` takes the same parameters, of which it reads no carry that changes; then what was
    kept; then the flows of the carries, and the totals so far of what is captured. It gives the
    next of those, and then the factors of what is `deferred`.
    """

    carried: Carried
    kept: Sequence[Node]
    forward: Body
    backward: Body
    deferred: Deferred


def spread(body: Body, active: Sequence[bool]) -> tuple[bool, ...]:
    """The inputs of a loop that are `active` at some step."""
    subjects, found = body.parameters[1:], tuple(active)
    while True:
        sources = [subject for subject, is_on in zip(subjects, found, strict=True) if is_on]
        reached = set(on_the_way(sources, body.results))
        more = [is_on or last in reached for is_on, last in zip(found, body.results, strict=False)]
        if tuple(more) == found[: len(more)]:
            return found
        found = (*more, *found[len(more) :])


def pullback_of(body: Body, limit: int, active: Sequence[bool], kinds: Sequence[Kind]) -> Pullback:
    key = pullback_of, limit, tuple(active), tuple(kinds)
    if key not in body.derived:
        body.derived[key] = _derive(body, limit, active, kinds)
    found: Pullback = body.derived[key]
    return found


def _derive(body: Body, limit: int, active: Sequence[bool], kinds: Sequence[Kind]) -> Pullback:
    subjects, count = body.parameters[1:], len(body.results)
    targets = [subject for subject, is_on in zip(subjects, active, strict=True) if is_on]

    def step(flows: Flows) -> Flows:
        pairs = zip([*body.results, *subjects[count:]], flows, strict=True)
        found = iter(pull_back([(node, flow) for node, flow in pairs if flow], targets))
        return [next(found) if is_on else None for is_on in active]

    carried = carry(subjects, kinds, step)
    both = shared([*body.results, *carried.found])
    results, first_total = tuple(both[:count]), sum(carried.kinds[:count])
    # A loop of one step is a branch.
    deferred = defer_products(carried.given, both[count:], first_total if limit > 1 else len(both))
    found = *deferred.nexts, *deferred.factors
    kept = _to_keep(Body(body.parameters, results), limit, Body(tuple(carried.given), found))
    # A carry that is kept has two places among the parameters, of which the later counts.
    backward = Body((*body.parameters, *kept, *carried.given), found)
    return Pullback(carried, kept, Body(body.parameters, (*results, *kept)), backward, deferred)


def _to_keep(forward: Body, limit: int, backward: Body) -> list[Node]:
    """The carries that reverse needs, and what is costly. The rest is computed again."""
    needed = needed_by(backward.results)
    order = [node for node in ancestors(backward.results) if node in needed]
    linear = dependents(order, backward.parameters)
    wanted = {x for node in linear for x in node.inputs if x in needed}.union(backward.results)
    wanted -= linear
    pairs = zip(forward.parameters[1:], forward.results, strict=False)
    changing = {given for given, last in pairs if last is not given}
    primal = [node for node in order if node not in linear]
    varying = dependents(primal, [forward.parameters[0], *changing])
    costly = filter(_is_costly, varying.intersection(forward.steps))
    kept = changing.union(costly, _reads_of_tables(forward, limit, changing, primal, wanted))
    return sorted(kept & needed_by(wanted, stop_at=kept), key=lambda node: node.index)


def _is_costly(node: Node) -> bool:
    """A vector of functions is quicker to compute than to fetch, but a scalar one is not."""
    if isinstance(node.op, Elementwise):
        return node.op.from_libm and node.size == 1
    return not node.parts and node.op.multiply_adds(node) > node.size


def _reads_of_tables(
    forward: Body,
    limit: int,
    changing: Collection[Node],
    primal: Sequence[Node],
    wanted: Collection[Node],
) -> list[Node]:
    """What a step takes from a large tensor, where that is less to keep than the tensor."""
    tables = {given: given for given in forward.parameters[1:]}
    for node in primal:
        if (earlier := overwritten(node)) in tables:
            tables[node] = tables[earlier]
    needed_whole = {tables[node] for node in wanted if node in tables}
    reads: dict[Node, list[Node]] = {table: [] for table in set(tables.values()) - needed_whole}
    taken = [node for node in primal if not node.parts]
    for node in taken:
        maker = node.inputs[0] if node.inputs and node.inputs[0].parts else node
        for table in {tables[x] for x in maker.inputs if x in tables}.intersection(reads):
            if node not in tables:
                reads[table].append(node)
    return [
        node
        for table, nodes in reads.items()
        if sum(node.nbytes for node in nodes) * (1 if table in changing else limit) < table.nbytes
        for node in nodes
    ]
