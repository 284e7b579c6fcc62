"""Reads and assigns the items of tensors and lists, and reads a tensor's attributes."""

from collections.abc import Sequence
from math import inf, prod
from typing import TYPE_CHECKING, Any

from gradwire_ops.catalog.declaring.operands import Weak, as_node, carrier_of, coerce
from gradwire_ops.errors import InvalidProgramError, ShapeMismatchError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.tables import read_row
from gradwire_ops.program.values.assignment import assigned, can_add, check_keeps_kind
from gradwire_ops.program.values.integers import is_integer
from gradwire_ops.program.values.lists import (
    Items,
    Run,
    is_sequence,
    items_of,
    length_of,
    sliced,
)
from gradwire_ops.program.values.problems import NotConstantError
from gradwire_ops.program.values.streams import Stream
from gradwire_ops.program.values.subscripts import (
    Indexing,
    check_index,
    from_the_start,
    moving_bound,
    select,
    subscript,
)
from gradwire_ops.program.values.tensors import as_dense, as_tensor
from gradwire_ops.tensor.dtypes import NAMES

if TYPE_CHECKING:
    from gradwire_ops.program.running.machine import Machine


def attribute(machine: "Machine", name: str, owner: Any) -> Any:
    x = as_tensor(machine.graph, owner)
    rank = len(x.shape)
    if name == "mT" and rank < 2:
        raise ShapeMismatchError(f".mT needs at least two axes, not the shape {list(x.shape)}")
    if name in ("T", "mT"):
        axes = None if name == "T" else (*range(rank - 2), rank - 1, rank - 2)
        return machine.apply("transpose", [x, axes])
    return {"shape": x.shape, "ndim": rank, "size": prod(x.shape), "dtype": NAMES[x.dtype]}[name]


def item_at(machine: "Machine", owner: Any, index: Any) -> Any:
    if isinstance(owner, Stream):
        owner = Items(machine.journal, machine.all_items(owner))
    if is_sequence(owner):
        if type(index) is int:
            return _listed(owner, index)
        if type(index) is slice:
            if (bound := moving_bound(index)) is not None:
                raise NotConstantError.of("a slice of a list needs constant bounds", bound)
            return sliced(owner, index) if isinstance(owner, Items) else owner[index]
        if isinstance(index, Weak) and is_integer(index) and machine.lineage.culprits(index.node):
            return _at_counter(machine, owner, index)
    return subscript(as_node(as_dense(machine.graph, owner)), index, _indexing(machine))


def with_item(
    machine: "Machine", owner: Any, indices: Sequence[Any], value: Any, operator: str | None
) -> Any:
    """A list is changed and given back; a tensor is replaced. `operator` is that of `a[i] += b`."""
    index, *inner = indices
    if type(owner) is tuple:
        raise InvalidProgramError("a tuple cannot change: use a list")
    if not isinstance(owner, Items) and not isinstance(owner, Node | Weak):
        as_dense(machine.graph, owner)
        raise InvalidProgramError("a number has no items to assign")
    if not isinstance(owner, Items) and operator in ("add", "subtract") and not inner:
        x = as_node(owner)
        part, change = select(x, index, _indexing(machine)), as_dense(machine.graph, value)
        if can_add(x, part, change):
            added = coerce(change, x.dtype)
            return assigned(x, part, added if operator == "add" else -added, adds=True)
    if inner:
        value = with_item(machine, item_at(machine, owner, index), inner, value, operator)
    elif operator:
        value = machine.operate(operator, [item_at(machine, owner, index), value])
    if isinstance(owner, Items):
        return _list_with(owner, index, value)
    x = as_node(owner)
    new = as_dense(machine.graph, value)
    if operator:
        check_keeps_kind(x, new)
    return assigned(x, select(x, index, _indexing(machine)), new)


def _indexing(machine: "Machine") -> Indexing:
    def may_unroll(node: Node) -> bool:
        return not machine.guards and bool(machine.lineage.culprits(node))

    return Indexing(machine.spans, machine.repeats > 1, may_unroll)


def _listed(owner: Any, index: int) -> Any:
    is_list = isinstance(owner, Items)
    length = owner.content(-index if index < 0 else inf).length if is_list else len(owner)
    check_index(index, length, f"a list of {length} items")
    return owner.item(index) if is_list else owner[index]


def _at_counter(machine: "Machine", owner: Any, index: Weak) -> Any:
    """Items of one kind are stacked, so that the loop need not be unrolled."""
    entries = owner.entries() if isinstance(owner, Items) else owner
    if len(entries) == 1 and isinstance(entries[0], Run) and len(entries[0].pattern) == 1:
        row = from_the_start(index.node, entries[0].steps, 0, machine.spans)
        return entries[0].rows_at(0, lambda rows: read_row(rows, row))
    firsts = [
        x for entry in entries for x in (_first_step(entry) if isinstance(entry, Run) else [entry])
    ]
    kinds = {_kind(item) for item in firsts}
    if len(kinds) != 1 or None in kinds:
        problem = "the items of this list differ in kind, so its index must be a constant"
        raise NotConstantError.of(problem, index.node)
    item = subscript(as_node(as_dense(machine.graph, owner)), index, _indexing(machine))
    return item if isinstance(firsts[0], Node | bool) else Weak(item)


def _first_step(run: Run) -> list[Any]:
    return list(map(run.item, range(len(run.pattern))))


def _kind(item: Any) -> Any:
    if isinstance(item, Node):
        return item.dtype, item.shape
    if type(item) is int:
        return "i" if abs(item) < 2**63 else None
    return item.dtype.kind if isinstance(item, Weak) else {float: "f", bool: "b"}.get(type(item))


def _list_with(items: Items, index: Any, value: Any) -> Items:
    if isinstance(index, Node | Weak):
        raise NotConstantError.of("a list is assigned at a constant index only", carrier_of(index))
    if type(index) is not int:
        raise InvalidProgramError("a list is assigned one item at a time, by an integer")
    check_index(index, length_of(items), f"a list of {length_of(items)} items")
    entries = list(items_of(items))
    entries[index] = value
    items.to_change().replace(entries)
    return items
