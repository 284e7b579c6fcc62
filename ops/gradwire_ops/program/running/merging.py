"""Brings two values to one form, so that a branch can choose or a loop can carry either."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple

from gradwire_ops.catalog.declaring.operands import Value, Weak, carrier_of, coerce, common_dtype
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.primitives.views import broadcast
from gradwire_ops.program.values.cells import Journal, Trial
from gradwire_ops.program.values.lists import (
    Column,
    Items,
    is_sequence,
    items_of,
    length_of,
    like,
    mapped,
)
from gradwire_ops.program.values.tensors import as_tensor, describe, is_tensor


class MismatchError(Exception):
    """Its words complete "this name ..."."""


class Hole(NamedTuple):
    """Within a value, the place of the node with that number."""

    number: int
    like: Value


def is_numeric(value: object) -> bool:
    return is_tensor(value) or isinstance(value, int | float | complex)


def is_number_like(value: object) -> bool:
    """Such a value takes the dtype and the shape of what it meets."""
    return isinstance(value, Weak | int | float | complex)


def alike(graph: Graph, first: Any, second: Any) -> tuple[Value, Value]:
    """Both in one dtype and shape."""
    values = x, y = as_tensor(graph, first), as_tensor(graph, second)
    dtype = common_dtype(values)
    if isinstance(x, SparseNode) or isinstance(y, SparseNode):
        forms = {(v.pattern, v.occupied) if isinstance(v, SparseNode) else None for v in values}
        if len(forms) > 1:
            raise MismatchError("is not sparse with the same entries on every path")
        return like(x, cast(carrier_of(x), dtype)), like(y, cast(carrier_of(y), dtype))
    shapes = {
        v.shape
        for v, given in zip(values, (first, second), strict=True)
        if not is_number_like(given)
    }
    if len(shapes) > 1:
        raise MismatchError(f"has the shape {list(x.shape)} or {list(y.shape)}, by the path taken")
    shape = next(iter(shapes), x.shape)
    a, b = (broadcast(coerce(value, dtype), shape) for value in (x, y))
    return (Weak(a), Weak(b)) if isinstance(x, Weak) and isinstance(y, Weak) else (a, b)


def combined(
    journal: Journal,
    first: Any,
    second: Any,
    pair: Callable[[Any, Any], Any],
    sides: Sequence[Trial] = (),
) -> Any:
    """Their common structure, with what `pair` gives for each two tensors or numbers.

    With `sides`, each of the two is read as its side of a branch left it.
    """
    journal.spend(1)
    if is_numeric(first) and is_numeric(second):
        return pair(first, second)
    if (first is second and type(first) is not tuple) or (type(first) is str and first == second):
        return first
    if not (is_sequence(first) and is_sequence(second)):
        raise MismatchError(f"is {describe(first)} or {describe(second)}, by the path taken")
    x, y = map(_as_left_by, sides, (first, second)) if sides else (first, second)
    if length_of(x) != length_of(y):
        raise MismatchError("has a length that depends on the path taken")
    pairs = zip(items_of(x), items_of(y), strict=True)
    items = [combined(journal, one, other, pair, sides) for one, other in pairs]
    return (
        Items(journal, items).standing_for(first, second)
        if isinstance(first, Items)
        else tuple(items)
    )


def _as_left_by(side: Trial, sequence: Any) -> Any:
    if not isinstance(sequence, Items) or sequence not in side.changes:
        return sequence
    sequence.note_read(inf)
    changed = Items(sequence.journal)
    changed.set(side.changes[sequence])
    return changed


def is_same(first: Any, second: Any) -> bool:
    """As numbers 0.0 equals -0.0 and 1 equals True; as text they differ."""
    if is_tensor(first) or is_tensor(second):
        return first is second
    return repr(first) == repr(second)


def filled(journal: Journal, value: Any, nodes: Sequence[Node]) -> Any:
    def fill(x: Any) -> Any:
        if isinstance(x, Column):
            return x._replace(rows=fill(x.rows)) if isinstance(x.rows, Hole) else x
        return like(x.like, nodes[x.number]) if isinstance(x, Hole) else x

    return mapped(value, fill, journal)
