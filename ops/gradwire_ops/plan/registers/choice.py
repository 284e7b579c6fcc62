"""Finds the loops, and the batches of tiny factorisations, that can each be one loop kernel."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from math import prod

from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.graph.primitive import Elementwise, Form, bundle
from gradwire_ops.plan.kernel import Instruction
from gradwire_ops.plan.registers.builder import LoopBuilder, Value, is_table
from gradwire_ops.plan.registers.kernel import LOOP_KERNEL, LoopKernel, Place
from gradwire_ops.plan.registers.linalg import FACTORISATIONS
from gradwire_ops.plan.registers.memory import Memory
from gradwire_ops.plan.registers.rows import RowAxes, UnsuitableError, require
from gradwire_ops.primitives.arithmetic import COPY
from gradwire_ops.primitives.indexing import SCATTER_SUM
from gradwire_ops.primitives.leaves import CONSTANT, QUANTITY, placeholder
from gradwire_ops.primitives.matmul import MATMUL
from gradwire_ops.primitives.views import reshape
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import BOOL, COMPLEXES, INT64
from gradwire_ops.transforms.lower import MOST_LOWERED

# In instructions. A longer step takes long to compile, and runs as fast in kernels of its own.
LONGEST_STEP = 5000
_FUNCTION_LENGTH = 20
# With its reads, writes and masks. This takes up to a second to compile, and cannot be interrupted.
_MOST_COMPILED = 8000
_CARRIED_COST, _SCATTERED_COST = 4, 16
_FEWEST_ROWS, _MOST_TRIES = 8, 3
# With fewer matrices or longer code, LAPACK is the better choice.
_MANY_MATRICES, _LONGEST_FACTORISATION = 64, 500
# So many elements of what a loop captures are loaded once, before it.
_MOST_PRELOADED = 64


def with_loop_kernels(body: Body) -> Body:
    """The same nodes in the same order, but for those. It has been through `in_place`."""
    if not any(node.op.form is Form.LOOP or node.op.name in FACTORISATIONS for node in body.steps):
        return body
    graph = Graph(MOST_LOWERED)

    def restate(node: Node, inputs: tuple[Node, ...]) -> Node:
        for batch in _batches(node) if node.op.form is Form.LOOP else ():
            with suppress(UnsuitableError):
                return _as_kernel(node, inputs, RowAxes(batch))
        if node.op.name in FACTORISATIONS and prod(node.inputs[0].shape[:-2]) >= _MANY_MATRICES:
            with suppress(UnsuitableError):
                return _factorising_kernel(node, inputs)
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

    kernel = _kernel_of(
        builder,
        loop,
        dict(zip(given, sources, strict=True)),
        [given[at] for at in tables],
        list(results.values()),
        instructions,
    )
    parts = dict(zip([*tables, *results], kernel.parts, strict=False))
    return bundle([parts[at] for at in range(len(loop.parts))])


def _factorising_kernel(node: Node, inputs: Sequence[Node]) -> Node:
    """A row for each matrix."""
    batch = node.inputs[0].shape[:-2]
    rows, own = RowAxes((prod(batch),)), Graph()
    own.origin = node.origin
    flat = [reshape(x, (rows.count, *x.shape[len(batch) :])) for x in inputs]
    like = (placeholder(own, str(at), "values", x.dtype, x.shape) for at, x in enumerate(flat))
    in_line, builder = node.remade(like), LoopBuilder(rows)
    require(_length(in_line, rows) <= _LONGEST_FACTORISATION)
    given = list(map(Memory.like, flat))
    found = builder.factorised(in_line, list(map(builder.in_registers, given)), batch)
    results = list(map(Memory.like, in_line.results))
    for memory, values in zip(results, found, strict=True):
        builder.accesses.store(memory, memory.whole, values)
    length = len(builder.code.instructions)
    kernel = _kernel_of(builder, node, dict(zip(given, flat, strict=True)), [], results, length)
    parts = [reshape(new, old.shape) for new, old in zip(kernel.parts, node.results, strict=False)]
    return bundle(parts) if node.parts else parts[0]


def _kernel_of(
    builder: LoopBuilder,
    original: Node,
    given: Mapping[Memory, Node],
    tables: Sequence[Memory],
    results: Sequence[Memory],
    instructions: int,
) -> Node:
    """Its first results are the `tables`, which are among what is `given`, and then `results`."""
    code, rows = builder.code.finished(), builder.rows.count
    require(sum(map(_compile_cost, code)) <= _MOST_COMPILED)
    used = dict.fromkeys(one.subject.buffer for one in code if isinstance(one.subject, Place))
    read = [*tables, *(x for x in given if x in used and x not in tables)] or [next(iter(given))]
    made = [*results, *(x for x in used if x not in given and x not in results)]
    buffers = [*read, *[None] * len(tables), *made]
    numbers = {memory: at for at, memory in enumerate(buffers)}
    code = [
        one._replace(subject=one.subject._replace(buffer=numbers[one.subject.buffer]))
        if isinstance(one.subject, Place)
        else one
        for one in code
    ]
    report = INT64, (2, rows if builder.refusals else 1)
    return LOOP_KERNEL(
        *(given[memory] for memory in read),
        kernel=LoopKernel(tuple(code), rows),
        tables=len(tables),
        results=(*((x.dtype, x.shape) for x in (*tables, *made)), report),
        refusals=tuple(builder.refusals),
        instructions=instructions,
        loop=original,
    )


def _preloaded(builder: LoopBuilder, source: Node, memory: Memory, rows: RowAxes) -> Value:
    with suppress(UnsuitableError):
        if source.op in (CONSTANT, QUANTITY):
            return builder.constant(source)
        if prod(rows.one_row(source.shape)) <= _MOST_PRELOADED:
            memory.loaded = builder.in_registers(memory)
    return memory


def _compile_cost(instruction: Instruction) -> int:
    if isinstance(instruction.subject, Place) and instruction.subject.row_stride > 1:
        return _SCATTERED_COST * (4 if instruction.dtype.itemsize < 4 else 1)
    return _CARRIED_COST if instruction.op == "carried" else 1


def _lengths(loop: Node, rows: RowAxes) -> tuple[int, int]:
    """Roughly the instructions of its code, and those that one row may run.

    Reads and writes do not count, so that keeping a history changes nothing else about a loop.
    """
    length = run = 0
    for node in loop.attrs.body.steps:
        own, all_steps = (
            _lengths(node, rows) if node.op.form is Form.LOOP else [_length(node, rows)] * 2
        )
        length, run = length + own, run + all_steps + (node.op.form in (Form.GATHER, Form.WRITE))
    return length, (run + 1) * loop.attrs.limit


def _length(node: Node, rows: RowAxes) -> int:
    if node.op is COPY or node.op.form in (
        Form.LEAF,
        Form.VIEW,
        Form.GATHER,
        Form.WRITE,
        Form.RESULT,
    ):
        return 0
    first = node.inputs[0]
    size = prod(rows.one_row(first.shape)) * (4 if first.dtype in COMPLEXES else 1)
    if isinstance(node.op, Elementwise):
        # Most masks turn out to be constants.
        return (
            size * _FUNCTION_LENGTH
            if node.op.from_libm
            else size // (4 if node.dtype == BOOL else 1)
        )
    if node.op is MATMUL:
        return 2 * size * rows.one_row(node.shape)[-1]
    if node.op is SCATTER_SUM:
        return size * node.shape[0]
    return 2 * size * max(first.shape[-2:]) if node.op.name in FACTORISATIONS else size
