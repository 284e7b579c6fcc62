"""Makes one loop kernel of a large batch of tiny factorisations and the work around them.

Each matrix is a row of the kernel, so it stays in registers from the first product to the last.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from math import prod

from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Graph, Node, ancestors, dependents
from gradwire_ops.graph.primitive import RESULT, Form
from gradwire_ops.plan.registers.assembly import LONGEST_STEP, assembled, length_of
from gradwire_ops.plan.registers.builder import LoopBuilder
from gradwire_ops.plan.registers.linalg import FACTORISATIONS
from gradwire_ops.plan.registers.memory import Memory
from gradwire_ops.plan.registers.rows import RowAxes, UnsuitableError, require
from gradwire_ops.primitives.joining import CONCAT
from gradwire_ops.primitives.leaves import INPUT
from gradwire_ops.primitives.matmul import MATMUL
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.transforms.lower import MOST_LOWERED

# With fewer matrices, or larger ones, LAPACK is the better choice.
_MANY_MATRICES, _LARGEST_ORDER = 64, 6
_MOST_IN_A_ROW = _LARGEST_ORDER**3


def with_batch_kernels(body: Body) -> Body:
    """It has been through `in_place`, so where anything is overwritten its order must stay."""
    batch = next((node.inputs[0].shape[:-2] for node in body.steps if _is_tiny(node)), None)
    if batch is None:
        return body
    graph = Graph(MOST_LOWERED)
    made = {given: graph.copy(given, ()) for given in body.parameters}

    def copy(node: Node) -> None:
        graph.origin = node.origin
        new = made[node] = graph.copy(node, tuple(made[source] for source in node.inputs))
        made.update(zip(node.parts, new.parts, strict=True))

    def join(group: Sequence[Node]) -> bool:
        with suppress(UnsuitableError):
            graph.origin = next(filter(_is_tiny, group)).origin
            made.update(_as_kernel(group, body, made))
            return True
        return False

    for group in _groups(body, batch):
        if not (any(map(_is_tiny, group)) and join(group)):
            for node in group:
                if not (len(group) > 1 and _is_tiny(node) and join([node])):
                    copy(node)
    return Body(*(tuple(map(made.__getitem__, part)) for part in (body.parameters, body.results)))


def _is_tiny(node: Node) -> bool:
    if node.op.name not in FACTORISATIONS:
        return False
    *batch, sides, order = node.inputs[0].shape
    return prod(batch) >= _MANY_MATRICES and max(sides, order) <= _LARGEST_ORDER


def _keeps_to_rows(node: Node, batch: Shape) -> bool:
    def has_rows(x: Node) -> bool:
        return x.shape[: len(batch)] == batch and x.size <= prod(batch) * _MOST_IN_A_ROW

    computes = node.op.form in (Form.ELEMENTWISE, Form.VIEW, Form.REDUCTION)
    if not (computes or node.op in (CONCAT, MATMUL) or _is_tiny(node)):
        return False
    is_shared = (x.size <= _MOST_IN_A_ROW and x.size < prod(batch) for x in node.inputs)
    inputs = zip(node.inputs, is_shared, strict=True)
    return all(map(has_rows, node.results)) and all(has_rows(x) or small for x, small in inputs)


def _groups(body: Body, batch: Shape) -> Iterator[list[Node]]:
    """In an order that can run: a node waits a round for each mixing of rows before it."""
    steps = [node for node in body.steps if node.op is not RESULT]
    if any(node.op.overwrites(node) for node in steps):
        yield from ([node] for node in steps)
        return
    rounds: dict[Node, int] = {}
    for node in steps:
        after = max((rounds.get(source, 0) for source in node.inputs), default=0)
        # Odd rounds keep to rows.
        own = after | 1 if _keeps_to_rows(node, batch) else after + after % 2
        rounds.update(dict.fromkeys((node, *node.parts), own))
    for _, group in groupby(sorted(steps, key=rounds.__getitem__), rounds.__getitem__):
        nodes = list(group)
        yield from [nodes] if rounds[nodes[0]] % 2 else ([node] for node in nodes)


def _as_kernel(group: Sequence[Node], body: Body, made: dict[Node, Node]) -> dict[Node, Node]:
    """What each of its values that is used elsewhere becomes."""
    first = next(filter(_is_tiny, group))
    rows, inside = RowAxes(first.inputs[0].shape[:-2]), {x for n in group for x in (n, *n.parts)}
    used = {*body.results, *(x for node in body.steps if node not in inside for x in node.inputs)}
    results = [result for node in group for result in node.results if result in used]
    # What follows from constants alone is computed again inside, where it folds away.
    varying = dependents(body.steps, [*body.parameters, *(x for x in body.steps if x.op is INPUT)])
    outer = dict.fromkeys(x for node in group for x in node.inputs if x not in inside)
    sources = [x for x in outer if x in varying or not _is_plain(x)]
    part = Body(tuple(sources), tuple(results))
    length = sum(length_of(node, rows) for node in part.steps)
    require(length <= LONGEST_STEP and bool(sources))

    builder = LoopBuilder(rows)
    given, stored = ([Memory.like(x) for x in nodes] for nodes in (sources, results))
    for memory, value in zip(stored, builder.step(part, given), strict=True):
        builder.accesses.store(memory, memory.whole, builder.in_registers(value))
    inputs = {memory: made[source] for memory, source in zip(given, sources, strict=True)}
    kernel = assembled(builder, first, inputs, [], stored, length)
    return dict(zip(results, kernel.parts, strict=False))


def _is_plain(constant: Node) -> bool:
    plain = (Form.LEAF, Form.VIEW, Form.ELEMENTWISE)
    return all(node.op.form in plain for node in ancestors([constant]))
