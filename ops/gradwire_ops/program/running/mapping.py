"""`vmap`: a function is traced for one row, and its graph is then restated for all."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from gradwire_ops.catalog.declaring.operands import as_node, checked_axis
from gradwire_ops.control.sharing import shared
from gradwire_ops.errors import InvalidProgramError, ShapeMismatchError, UnsupportedDtypeError
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.leaves import variable
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.primitives.views import broadcast, move_axis
from gradwire_ops.program.running.merging import Hole, filled
from gradwire_ops.program.values.functions import Mapped
from gradwire_ops.program.values.lists import Items, is_sequence, items_of, length_of
from gradwire_ops.program.values.problems import Unusable
from gradwire_ops.program.values.tensors import as_dense, describe
from gradwire_ops.tensor.dense import MAX_RANK
from gradwire_ops.transforms.batch import batch_where_needed

if TYPE_CHECKING:
    from gradwire_ops.program.running.machine import Machine


def call_mapped(
    machine: "Machine", mapped: Mapped, arguments: Sequence[Any], keywords: Sequence[str]
) -> Any:
    """As in JAX, arguments that are given by keyword are mapped over their first axis."""
    graph, origin, positional = machine.graph, machine.graph.origin, len(arguments) - len(keywords)
    batches: dict[Node, Node] = {}

    def one_row(value: Any, axis: int | None) -> Any:
        if axis is None:
            return value
        whole = _dense(machine, value, "an argument")
        rows = move_axis(whole, checked_axis(axis, whole.ndim, "in_axes"), 0)
        row = variable(graph, rows.dtype, rows.shape[1:])
        batches[row], machine.lineage.sources[row] = rows, (rows,)
        machine.widths.follow([whole], row)
        return row

    given = _by_axes(machine, tuple(arguments[:positional]), mapped.in_axes, "in_axes", one_row)
    given += _by_axes(machine, tuple(arguments[positional:]), 0, "in_axes", one_row)
    lengths = list(dict.fromkeys(rows.shape[0] for rows in batches.values()))
    if not lengths:
        raise InvalidProgramError("vmap needs at least one argument whose axis is not None")
    if len(lengths) > 1:
        found = " and ".join(map(str, lengths[:4]))
        raise ShapeMismatchError(f"vmap needs its mapped axes to have one length, not {found}")

    results: list[tuple[Node, int | None]] = []

    def collect(value: Any, axis: int | None) -> Any:
        if value is None:
            return None
        results.append((_dense(machine, value, "a result"), axis))
        return Hole(len(results) - 1, results[-1][0])

    with machine.journal.trying() as trial:
        returned = machine.invoke(mapped.function, given, keywords)
        graph.origin = origin
        form = _by_axes(machine, returned, mapped.out_axes, "out_axes", collect)
    for cell in trial.changes:
        cell.set(Unusable("was changed under vmap: return the values instead"))
    body = Body(tuple(batches), tuple(shared([node for node, _ in results], trial.made)))
    placed = []
    for rows, (row, axis) in zip(
        batch_where_needed(body, [*batches.values()]), results, strict=True
    ):
        placed.append(_placed(rows, row, axis, lengths[0]))
        machine.widths.follow([row], placed[-1])
    return filled(machine.journal, form, placed)


def _dense(machine: "Machine", value: Any, role: str) -> Node:
    if isinstance(value, SparseNode):
        raise UnsupportedDtypeError(
            f"{role} that vmap maps cannot be sparse: close over it, or use to_dense"
        )
    return as_node(as_dense(machine.graph, value))


def _by_axes(
    machine: "Machine", value: Any, axes: Any, role: str, each: Callable[[Any, int | None], Any]
) -> Any:
    """A list or tuple stands for its items, each of which may have an axis of its own."""
    machine.journal.spend(1)
    if not is_sequence(axes) and axes is not None and type(axes) is not int:
        raise InvalidProgramError(f"{role} takes integers and None, not {describe(axes)}")
    if is_sequence(axes) and not (is_sequence(value) and length_of(value) == length_of(axes)):
        found = f"{length_of(value)} values" if is_sequence(value) else describe(value)
        raise InvalidProgramError(f"{role} has {length_of(axes)} items, but is for {found}")
    if not is_sequence(value) or (axes is None and role == "in_axes" and type(value) is Items):
        return each(value, axes)
    spread = items_of(axes) if is_sequence(axes) else [axes] * length_of(value)
    pairs = zip(items_of(value), spread, strict=True)
    items = [_by_axes(machine, item, axis, role, each) for item, axis in pairs]
    return Items(machine.journal, items) if isinstance(value, Items) else tuple(items)


def _placed(rows: Node, row: Node, axis: int | None, length: int) -> Node:
    if axis is None:
        if rows.ndim > row.ndim:
            raise ShapeMismatchError("out_axes is None for a result that differs from row to row")
        return rows
    if row.ndim >= MAX_RANK:
        raise ShapeMismatchError(f"the result of vmap would have a rank above {MAX_RANK}")
    whole = broadcast(rows, (length, *row.shape))
    return move_axis(whole, 0, checked_axis(axis, whole.ndim, "out_axes"))
