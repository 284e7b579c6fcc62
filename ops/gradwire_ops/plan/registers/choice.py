"""Finds the loops that can be one kernel, and along which axes their rows lie."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import prod

from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.graph.primitive import Form, bundle
from gradwire_ops.plan.registers.assembly import LONGEST_STEP, assembled, length_of
from gradwire_ops.plan.registers.builder import LoopBuilder, Value, is_table
from gradwire_ops.plan.registers.memory import Memory
from gradwire_ops.plan.registers.rows import RowAxes, UnsuitableError, require
from gradwire_ops.primitives.arithmetic import COPY
from gradwire_ops.primitives.leaves import CONSTANT, QUANTITY
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.transforms.lower import MOST_LOWERED

_FEWEST_ROWS, _MOST_TRIES = 8, 3
# So many elements of what a loop captures are loaded once, before it.
_MOST_PRELOADED = 64


def with_loop_kernels(body: Body) -> Body:
    """The same nodes in the same order, but for those loops. It has been through `in_place`."""
    if not any(node.op.form is Form.LOOP for node in body.steps):
        return body
    graph = Graph(MOST_LOWERED)

    def restate(node: Node, inputs: tuple[Node, ...]) -> Node:
        for batch in _batches(node) if node.op.form is Form.LOOP else ():
            with suppress(UnsuitableError):
                return _as_kernel(node, inputs, RowAxes(batch))
        return graph.copy(node, inputs)

    parameters = tuple(graph.copy(given, ()) for given in body.parameters)
    return Body(parameters, tuple(body.replay(graph, parameters, restate)))


def _batches(loop: Node) -> Iterator[Shape]:
    """Shapes that its rows may have, the likeliest first."""
    body = loop.attrs.body
    state = [x.shape for at, x in enumerate(loop.parts) if not is_table(body, at)]
    parts = [node.inputs[1].shape for node in body.steps if node.op.form is Form.WRITE]
    shapes = sorted([*state, *parts], key=prod, reverse=True)
    several = [shape for shape in shapes[:1] if len(shape) > 1 and min(shape) >= _FEWEST_ROWS]
    extents = sorted({n for shape in shapes for n in shape if n >= _FEWEST_ROWS}, reverse=True)
    yield from [*several, *((extent,) for extent in extents)][:_MOST_TRIES]
    yield ()


def _as_kernel(loop: Node, inputs: Sequence[Node], rows: RowAxes) -> Node:
    body, builder = loop.attrs.body, LoopBuilder(rows)
    length, instructions = _lengths(loop, rows)
    require(length <= LONGEST_STEP)
    tables = [at for at in range(len(loop.parts)) if is_table(body, at)]
    # A carry in registers overwrites nothing, and so needs no copy.
    sources = [
        x.inputs[0] if x.op is COPY and at not in tables else x for at, x in enumerate(inputs)
    ]
    given = [Memory.like(source) for source in sources]
    operands = [
        memory if at in tables else _preloaded(builder, source, memory, rows)
        for at, (source, memory) in enumerate(zip(sources, given, strict=True))
    ]
    results = {}
    for at, last in enumerate(builder.loop(loop, operands)):
        if at not in tables:
            results[at] = memory = Memory.like(loop.parts[at])
            builder.accesses.store(memory, memory.whole, builder.in_registers(last))
    for memory in builder.accesses.used if rows.batch else ():
        memory.check_rows_apart()

    kernel = assembled(
        builder,
        loop,
        dict(zip(given, sources, strict=True)),
        [given[at] for at in tables],
        list(results.values()),
        instructions,
    )
    parts = dict(zip([*tables, *results], kernel.parts, strict=False))
    return bundle([parts[at] for at in range(len(loop.parts))])


def _preloaded(builder: LoopBuilder, source: Node, memory: Memory, rows: RowAxes) -> Value:
    with suppress(UnsuitableError):
        if source.op in (CONSTANT, QUANTITY):
            return builder.constant(source)
        if prod(rows.one_row(source.shape)) <= _MOST_PRELOADED:
            memory.loaded = builder.in_registers(memory)
    return memory


def _lengths(loop: Node, rows: RowAxes) -> tuple[int, int]:
    """Roughly the instructions of its code, and those that one row may run.

    Reads and writes do not count, so that keeping a history changes nothing else about a loop.
    """
    length = run = 0
    for node in loop.attrs.body.steps:
        own, all_steps = (
            _lengths(node, rows) if node.op.form is Form.LOOP else [length_of(node, rows)] * 2
        )
        length, run = length + own, run + all_steps + (node.op.form in (Form.GATHER, Form.WRITE))
    return length, (run + 1) * loop.attrs.limit
