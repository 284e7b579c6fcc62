"""Which of a program's values stand for tensors, and the tensors that they stand for."""

from collections.abc import Sequence
from typing import Any

from gradwire_ops.catalog.declaring.operands import (
    Dense,
    Value,
    Weak,
    as_node,
    checked_axis,
    literal,
)
from gradwire_ops.catalog.ops.shapes import stack
from gradwire_ops.catalog.registry import OPS
from gradwire_ops.errors import (
    InvalidProgramError,
    ShapeMismatchError,
    UnsupportedDtypeError,
    quoted,
)
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.primitives.leaves import constant
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.primitives.views import broadcast, move_axis, reshape
from gradwire_ops.program.values.functions import Builtin, is_function
from gradwire_ops.program.values.lists import Column, Items, Run, is_sequence, items_of, like
from gradwire_ops.program.values.problems import UnassignedError
from gradwire_ops.program.values.streams import Stream
from gradwire_ops.tensor.dense import MAX_RANK
from gradwire_ops.tensor.dtypes import FLOAT64


def is_tensor(value: object) -> bool:
    return isinstance(value, Node | Weak | SparseNode)


def as_tensor(graph: Graph, value: Any) -> Value:
    """Numbers and lists of them stand for tensors."""
    return value if isinstance(value, SparseNode) else as_dense(graph, value)


def as_dense(graph: Graph, value: Any) -> Dense:
    # Lists can share their items, so a short program can hold exponentially many.
    stacked: dict[int, tuple[Any, Dense]] = {}

    def convert(item: Any, depth: int) -> Dense:
        if isinstance(item, Node | Weak):
            return item
        if isinstance(item, SparseNode):
            raise UnsupportedDtypeError("a dense tensor is needed here: use to_dense first")
        if isinstance(item, int | float | complex):
            return literal(graph, item)
        if not is_sequence(item):
            raise not_a_tensor(item)
        if id(item) not in stacked:
            if depth >= MAX_RANK:
                raise _too_deep()
            entries = item.entries() if isinstance(item, Items) else item
            graph.spend(len(entries))
            rows = [x if isinstance(x, Run) else convert(x, depth + 1) for x in entries]
            stacked[id(item)] = item, _stacked(graph, rows)
        return stacked[id(item)][1]

    tensor = convert(value, 0)
    if len(tensor.shape) > MAX_RANK:
        raise _too_deep()
    return tensor


def not_a_tensor(value: object) -> InvalidProgramError:
    if isinstance(value, Builtin):  # It was more likely meant as an input.
        error = UnassignedError(f"{quoted(value.name)} is a function, and was not sent as an input")
        error.name = value.name
        return error
    return InvalidProgramError(f"a tensor or a number is needed here, not {describe(value)}")


def _stacked(graph: Graph, rows: Sequence[Any]) -> Node:
    if not rows:
        return constant(graph, 0, FLOAT64, (0,))
    if not any(isinstance(row, Run) for row in rows):
        return stack(*rows, axis=0)
    blocks = [_rows_of(graph, row) if isinstance(row, Run) else _repeated(row, 1) for row in rows]
    joined: Node = OPS["concat"].build(*blocks, axis=0)
    return joined


def _repeated(value: Dense, times: int) -> Dense:
    node = value.node if isinstance(value, Weak) else value
    rows = broadcast(node, (times, *node.shape))
    return Weak(rows) if isinstance(value, Weak) else rows


def _rows_of(graph: Graph, run: Run) -> Dense:
    """The items of a run, stacked."""

    def by_step(pattern: Any) -> Dense:
        if isinstance(pattern, Column):
            return as_dense(graph, like(pattern.like, pattern.rows))
        run.journal.spend(1)
        parts = items_of(pattern) if is_sequence(pattern) else ()
        if not parts:
            return _repeated(as_dense(graph, pattern), run.steps)
        return stack(*map(by_step, parts), axis=1)

    if len(run.pattern) == 1:
        return by_step(run.pattern[0])
    rows = stack(*map(by_step, run.pattern), axis=1)
    return reshape(rows, (run.steps * len(run.pattern), *rows.shape[2:]))


def _too_deep() -> ShapeMismatchError:
    return ShapeMismatchError(f"this list would have a rank above the limit, {MAX_RANK}")


def describe(value: object) -> str:
    """Never the repr of a list, which can share its items and be exponentially long."""
    if is_tensor(value):
        return "a tensor"
    if is_function(value):
        return "a function"
    kinds = {tuple: "a tuple", Items: "a list", Stream: "a range", slice: "a slice"}
    return kinds.get(type(value)) or (quoted(value) if is_plain(value) else "a slice")


def is_plain(value: object) -> bool:
    return value is None or value is Ellipsis or isinstance(value, int | float | complex | str)


def concatenated(graph: Graph, run: Run, axis: int) -> Node:
    parts = [as_node(_rows_of(graph, run._replace(pattern=(one,)))) for one in run.pattern]
    axis = checked_axis(axis, parts[0].ndim - 1)
    rows = move_axis(OPS["concat"].build(*parts, axis=axis + 1), 0, axis)
    merged = rows.shape[axis] * rows.shape[axis + 1]
    return reshape(rows, (*rows.shape[:axis], merged, *rows.shape[axis + 2 :]))
