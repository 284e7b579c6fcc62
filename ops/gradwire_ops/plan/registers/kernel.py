"""The form of a loop kernel. Both renderers read this and nothing else.

Its code is run once for each of its rows, which share no memory that they write. Beside the
arithmetic of other kernels it has these instructions:

    row      the row's number
    load     from the `Place` in `subject`; an argument, if any, is added to the offset
    store    the first argument; a second is added to the offset
    begin    a loop, with the first value of each carry. Then come its `counter`, and a `carried`
             for each, which after the loop holds the last value
    while    goes on if the counter is below any of its arguments
    end      with the next value of each carry
    check    if the first argument holds, the row ends with refusal `subject`, of the second
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradwire_ops.errors import RefusalError
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Primitive
from gradwire_ops.plan.kernel import Instruction
from gradwire_ops.tensor.dense import Array

# (the row, the value that was checked) -> its refusal
Refusal: TypeAlias = Callable[[int, int], RefusalError]

EFFECTS = ("store", "begin", "counter", "carried", "while", "end", "check")


class Place(NamedTuple):
    """Element `offset + row * row_stride` of a buffer, in which a complex number counts as two.

    On a processor, `planes` times the number of rows is added, which keeps that out of the code.
    `buffer` is a position among the node's inputs, followed by its results.
    """

    buffer: Any
    offset: int
    row_stride: int
    planes: int = 0


class LoopKernel(NamedTuple):
    code: tuple[Instruction, ...]
    rows: int


def refusal_in(node: Node, report: Array, start: int = 0) -> RefusalError | None:
    """The first from row `start` on. A row reports 1 + a refusal's number, and a value."""
    numbers, values = report.reshape(2, -1)
    for row in start + np.flatnonzero(numbers[start:])[:1]:
        refusal: Refusal = node.attrs.refusals[numbers[row] - 1]
        return refusal(int(row), int(values[row]))
    return None


# Its first results are `tables`, which it overwrites, and its last is the report.
LOOP_KERNEL = Primitive(
    "loop_kernel",
    attributes=("kernel", "tables", "results", "refusals", "instructions", "loop"),
    results=lambda node: node.attrs.results,
    work=lambda node: node.attrs.instructions * node.attrs.kernel.rows,
    overwrites=lambda node: node.attrs.tables,
)
