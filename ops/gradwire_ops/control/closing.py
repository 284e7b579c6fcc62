"""Makes a loop from one traced step: decides what runs inside it, and what that is given.

A loop's inputs are the first values of its carries, and then what it captures. Its body takes a
counter and then those, and gives the next value of each carry. Its results are their last values.

The first carry is the *bound*: steps run while the counter is below any of its elements, and a
`break` lowers it. It stays between 0 and the attribute `limit`. A bound of several elements has one
for each row of a batch. The body then leaves a finished row as it is, and all zeros are finished.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeAlias

from gradwire_ops.control.sharing import shared
from gradwire_ops.errors import InvalidProgramError
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node, ancestors, dependents
from gradwire_ops.graph.primitive import RESULT, Form, Primitive, first_state
from gradwire_ops.primitives.arithmetic import IDENTITY, where
from gradwire_ops.primitives.casts import CONVERT
from gradwire_ops.primitives.indexing import EXPAND_RUNS, GATHER
from gradwire_ops.primitives.joining import CONCAT
from gradwire_ops.primitives.leaves import (
    CONSTANT,
    INPUT,
    PARAMETER,
    constant_value,
    parameter,
    variable,
)
from gradwire_ops.primitives.tables import READ
from gradwire_ops.primitives.views import BROADCAST
from gradwire_ops.tensor.dtypes import INEXACT, INT64, OPAQUE

# Every transform recurses into bodies.
MOST_NESTED = 40

# (the counter, the carries) -> their next values
Step: TypeAlias = Callable[[Node, Sequence[Node]], Sequence[Node]]


class Draft(NamedTuple):
    """One step, traced on nodes that stand for the counter and the carries.

    `made` holds the nodes that it asked for. All others belong to what encloses it.
    """

    counter: Node
    carries: Sequence[Node]
    nexts: Sequence[Node]
    made: set[Node]


# (a step, its nodes, which may leave it) -> those that are better computed once, outside
_Hoisting: TypeAlias = Callable[[Draft, Sequence[Node]], Collection[Node]]


def repeat(loop: Primitive, inits: Sequence[Node], limit: int, step: Step) -> list[Node]:
    return close(loop, _drafted(inits, step), inits, limit)


def restated(node: Node, inputs: Sequence[Node], restate: Callable[..., Node]) -> list[Node]:
    """A loop on inputs of any graph and dtypes. Only new library calls leave its body."""
    body, count, graph = node.attrs.body, len(node.parts), inputs[0].graph

    def step(counter: Node, carries: Sequence[Node]) -> list[Node]:
        results: list[Node] = body.replay(graph, [counter, *carries, *inputs[count:]], restate)
        return results

    draft = _drafted(inputs[:count], step)
    # A broadcast is free inside, unless its elements are read by number.
    tables = {user.inputs[0] for user in draft.made if user.op in (READ, GATHER)}
    draft.made.update(x for x in inputs[count:] if x.op is BROADCAST and x not in tables)
    return close(node.op, draft, inputs[:count], node.attrs.limit, _library_calls)


def surely_runs(bound: Node) -> bool:
    return bound.op is CONSTANT and bool(constant_value(bound) > 0)


def close(
    loop: Primitive,
    draft: Draft,
    inits: Sequence[Node],
    limit: int,
    hoisting: _Hoisting | None = None,
) -> list[Node]:
    """The last value of each carry."""
    bound, graph = inits[0], inits[0].graph
    if not (limit and bound.size) or (bound.op is CONSTANT and not surely_runs(bound)):
        return list(inits)
    with graph.recording() as more:
        nexts = shared(draft.nexts, draft.made)
    draft = draft._replace(nexts=nexts, made=(draft.made | more).difference(draft.carries))
    order = ancestors(nexts, within=draft.made)
    graph.spend(len(order))
    held = _held_inside(draft, order, bound, limit)
    last = {
        at: known
        for at, states in enumerate(zip(inits, draft.carries, nexts, strict=True))
        if (known := _known_outside(bound, *states, held)) is not None
    }
    wanted = [at for at in range(len(inits)) if at not in last]
    if wanted:
        hoisted = (hoisting or _worth_hoisting)(draft, [n for n in order if n not in held])
        inside = held.union(n for n in order if _may_be_inside(n, draft) and n not in hoisted)
        kept, captured = _reached(draft, [0, *wanted], inside)
        body = _closed(draft, kept, captured)
        made = loop(*(inits[at] for at in kept), *captured, body=body, limit=limit)
        last = dict(zip(kept, made.parts, strict=True)) | last
    return [last[at] for at in range(len(inits))]


def _drafted(inits: Sequence[Node], step: Step) -> Draft:
    graph = inits[0].graph
    counter, carries = variable(graph, INT64), [variable(graph, x.dtype, x.shape) for x in inits]
    with graph.recording() as made:
        return Draft(counter, carries, step(counter, carries), made)


def _may_be_inside(node: Node, draft: Draft) -> bool:
    maker = node.inputs[0] if node.op is RESULT else node
    if not maker.inputs:
        return maker.op not in (INPUT, PARAMETER)
    on_pattern = maker.op.form is Form.HOST and maker.inputs[0].dtype == OPAQUE
    return maker in draft.made and not on_pattern and maker.op is not EXPAND_RUNS


def _held_inside(draft: Draft, order: Sequence[Node], bound: Node, limit: int) -> set[Node]:
    """What varies, and what must not run unless a step does."""
    own = [node for node in order if node.inputs and _may_be_inside(node, draft)]
    if surely_runs(bound):
        conditional = []
    else:
        conditional = own if limit == 1 else [node for node in own if not node.op.keeps_masks]
    return dependents(own, [draft.counter, *draft.carries, *conditional])


def _known_outside(
    bound: Node, init: Node, carry: Node, last: Node, held: set[Node]
) -> Node | None:
    if last is carry or not init.size:
        return init
    if surely_runs(bound) and last not in held:
        return last
    return where(bound > 0, last, init) if last.op is CONSTANT and not bound.ndim else None


def _worth_hoisting(draft: Draft, invariant: Sequence[Node]) -> set[Node]:
    """Not masks and positions, which cost nothing, nor what only a broadcast has made large."""
    pairs = zip(draft.carries, draft.nexts, strict=True)
    state = max((x.size for x, last in pairs if first_state(last) is not x), default=1)
    room: dict[Node, int] = {}
    for node in invariant:
        moves = node.op.form is Form.VIEW or node.op is CONCAT
        if not _may_be_inside(node, draft):
            room[node] = node.inputs[0].size if node.op is BROADCAST else node.size
        elif moves or node.op.form in (Form.LEAF, Form.ELEMENTWISE):
            is_free = moves or not node.inputs or node.op is CONVERT or node.dtype not in INEXACT
            most = max((room[source] for source in node.inputs), default=0)
            room[node] = most if is_free else max(most, 1)
            if most and node.op is CONCAT:
                room[node] = sum(room[source] for source in node.inputs)
        else:
            room[node] = node.size
    return {node for node, size in room.items() if size and node.size <= max(size, state)}


def _library_calls(draft: Draft, invariant: Sequence[Node]) -> set[Node]:
    return {node for node in invariant if node.op.form in (Form.LIBRARY, Form.HOST, Form.RESULT)}


def _reached(
    draft: Draft, wanted: Sequence[int], inside: set[Node]
) -> tuple[list[int], list[Node]]:
    """The carries that `wanted` need, and what those read from outside."""
    positions = {carry: at for at, carry in enumerate(draft.carries)}
    pending = [draft.carries[at] for at in wanted]
    seen, captured = {draft.counter, *pending}, []
    while pending:
        node = pending.pop()
        if node not in inside:
            captured.append(node)
            continue
        for source in [draft.nexts[positions[node]]] if node in positions else node.inputs:
            if source not in seen:
                seen.add(source)
                pending.append(source)
    return [at for carry, at in positions.items() if carry in seen], captured


def _closed(draft: Draft, kept: Sequence[int], captured: Sequence[Node]) -> Body:
    graph, carries = draft.counter.graph, [draft.carries[at] for at in kept]
    roles = {"counter": [draft.counter], "carry": carries, "captured": captured}
    parameters = tuple(
        parameter(graph, role, at, node.dtype, node.shape)
        for role, nodes in roles.items()
        for at, node in enumerate(nodes)
    )
    step = Body((draft.counter, *carries, *captured), tuple(draft.nexts[at] for at in kept))
    body = Body(parameters, tuple(step.replay(graph, parameters, _unlabelled)))
    if nesting(body) > MOST_NESTED:
        raise InvalidProgramError(
            f"loops and branches are nested more than {MOST_NESTED} deep, derivatives included"
        )
    return body


def _unlabelled(node: Node, inputs: tuple[Node, ...]) -> Node:
    """No `grad` can name a variable of a finished body."""
    return inputs[0] if node.op is IDENTITY else node.graph.copy(node, inputs)


def nesting(body: Body) -> int:
    if nesting not in body.derived:
        inner = (nesting(node.attrs.body) for node in body.steps if node.op.form is Form.LOOP)
        body.derived[nesting] = 1 + max(inner, default=0)
    return int(body.derived[nesting])
