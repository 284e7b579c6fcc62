"""Finishes a loop kernel as a node, and says how long its code will be."""

from collections.abc import Mapping, Sequence
from math import prod

from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Elementwise, Form
from gradwire_ops.plan.kernel import Instruction
from gradwire_ops.plan.registers.builder import LoopBuilder
from gradwire_ops.plan.registers.kernel import LOOP_KERNEL, LoopKernel, Place
from gradwire_ops.plan.registers.linalg import FACTORISATIONS
from gradwire_ops.plan.registers.memory import Memory
from gradwire_ops.plan.registers.rows import RowAxes, require
from gradwire_ops.primitives.arithmetic import COPY
from gradwire_ops.primitives.indexing import SCATTER_SUM
from gradwire_ops.primitives.matmul import MATMUL
from gradwire_ops.tensor.dtypes import BOOL, COMPLEXES, INT64

# In instructions. A longer step takes long to compile, and runs as fast in kernels of its own.
LONGEST_STEP = 5000
_FUNCTION_LENGTH = 20
# With its reads, writes and masks. This takes up to a second to compile, and cannot be interrupted.
_MOST_COMPILED = 8000
_CARRIED_COST, _SCATTERED_COST = 4, 16


def assembled(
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


def _compile_cost(instruction: Instruction) -> int:
    if isinstance(instruction.subject, Place) and instruction.subject.row_stride > 1:
        return _SCATTERED_COST * (4 if instruction.dtype.itemsize < 4 else 1)
    return _CARRIED_COST if instruction.op == "carried" else 1


def length_of(node: Node, rows: RowAxes) -> int:
    """Roughly its instructions for one row."""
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
