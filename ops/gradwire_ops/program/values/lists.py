"""A program's lists. What a loop appended at each of its steps is held as rows of tensors."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from gradwire_ops.catalog.declaring.operands import Value, Weak
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.primitives.views import reshape, select_ranges, slice_axis
from gradwire_ops.program.values.cells import Cell, Journal
from gradwire_ops.program.values.problems import Unusable

_SHARED = Unusable(
    "may be the same as a list that has since changed: give each name a copy, as with list(a)"
)


class Column(NamedTuple):
    """Within a `Run`, a value `like` this one for each step.

    `rows` is a node, except while a loop or a branch is being made.
    """

    rows: Any
    like: Value


class Run(NamedTuple):
    """The items of `pattern`, once for each of `steps`."""

    steps: int
    pattern: tuple[Any, ...]
    journal: Journal

    def item(self, position: int) -> Any:
        step, at = divmod(position, len(self.pattern))
        return self.rows_at(at, lambda rows: _row(rows, step))

    def rows_at(self, at: int, take: Callable[[Node], Node]) -> Any:
        """An item of the pattern, at the row that `take` takes."""

        def taken(x: Any) -> Any:
            return like(x.like, take(x.rows)) if isinstance(x, Column) else x

        return mapped(self.pattern[at], taken, self.journal)


class Content(NamedTuple):
    """The first `used` of `entries`, which later states of the list share, are `length` items."""

    entries: list[Any]
    used: int
    length: int
    has_runs: bool = False


class Items(Cell):
    """Its value is a `Content`, or is `Unusable`.

    Loops and branches copy lists that Python would share. Such lists are `kin`.
    """

    __slots__ = ("kin",)

    def __init__(self, journal: Journal, entries: Iterable[Any] = ()) -> None:
        super().__init__(journal, Content([], 0, 0))
        self.kin: set[Items] | None = None
        self.extend(entries)

    def standing_for(self, *sources: Any) -> "Items":
        for source in sources:
            if isinstance(source, Items) and (self.kin is None or source not in self.kin):
                few, many = sorted((self.kin or {self}, source.kin or {source}), key=len)
                many |= few
                for one in (*few, self, source):
                    one.kin = many
        return self

    def to_change(self) -> "Items":
        """Itself, for the program to change. Whether its kin change too is not known."""
        self.journal.spend(len(self.kin or ()))
        for other in self.kin or ():
            if other is not self:
                other.set(_SHARED)
        return self

    def content(self, depth: float = math.inf) -> Content:
        """`depth` is how far from the end the caller will look."""
        self.note_read(depth)
        if isinstance(self.value, Unusable):
            raise self.value.refusal("this list")
        content: Content = self.value
        return content

    def entries(self) -> list[Any]:
        """Items, and runs of them."""
        entries, used, *_ = self.content()
        self.journal.spend(used)
        return entries[:used]

    def extend(self, more: Iterable[Any]) -> None:
        if isinstance(self.value, Unusable):
            return
        entries, used, length, has_runs = self.value
        if len(entries) > used:
            self.journal.spend(used)
            entries = entries[:used]
        for entry in more:
            self.journal.spend(1)
            entries.append(entry)
            length, has_runs = length + _length(entry), has_runs or isinstance(entry, Run)
        self.set(Content(entries, len(entries), length, has_runs))

    def replace(self, entries: Iterable[Any]) -> None:
        self.set(Items(self.journal, entries).value)

    def item(self, index: int) -> Any:
        """`index` is in range."""
        entries, used, length, has_runs = self.content(-index if index < 0 else math.inf)
        position = index % length
        if not has_runs:
            return entries[position]
        self.journal.spend(used)
        for entry in entries[:used]:
            if position < _length(entry):
                break
            position -= _length(entry)
        return entry.item(position) if isinstance(entry, Run) else entry

    def expanded(self) -> list[Any]:
        self.journal.spend(self.content().length)
        return expanded(self.entries())


def expanded(entries: Iterable[Any]) -> list[Any]:
    return [
        item
        for entry in entries
        for item in (map(entry.item, range(_length(entry))) if isinstance(entry, Run) else [entry])
    ]


def sliced(items: Items, index: slice) -> Items:
    """A run of single items is sliced as its tensors are."""
    wanted, start = range(items.content().length)[index], 0
    forwards, parts = wanted if wanted.step > 0 else wanted[::-1], list[list[Any]]()
    for entry in items.entries():
        stop = start + _length(entry)
        own = forwards[bisect_left(forwards, start) : bisect_left(forwards, stop)]
        own = range(own.start - start, own.stop - start, own.step)[:: 1 if wanted.step > 0 else -1]
        if not isinstance(entry, Run):
            parts.append([entry] * len(own))
        elif len(entry.pattern) == 1 and own:
            parts.append(
                [mapped(entry, partial(_at_rows, own), items.journal)._replace(steps=len(own))]
            )
        else:
            items.journal.spend(len(own))
            parts.append(list(map(entry.item, own)))
        start = stop
    return Items(
        items.journal, (x for part in parts[:: 1 if wanted.step > 0 else -1] for x in part)
    )


def _at_rows(rows: range, value: Any) -> Any:
    if not isinstance(value, Column):
        return value
    return value._replace(rows=select_ranges(value.rows, [rows, *map(range, value.rows.shape[1:])]))


def is_sequence(value: object) -> bool:
    return type(value) in (tuple, Items)


def length_of(sequence: Any) -> int:
    return sequence.content().length if isinstance(sequence, Items) else len(sequence)


def items_of(sequence: Any) -> Sequence[Any]:
    return sequence.expanded() if isinstance(sequence, Items) else tuple(sequence)


def mapped(value: Any, function: Callable[[Any], Any], journal: Journal, since: int = 0) -> Any:
    """With `function` applied to all that is not a list or a tuple. What is unchanged is shared.

    Only lists born `since` are entered.
    """
    if isinstance(value, Run):
        pattern = mapped(value.pattern, function, journal, since)
        return value if pattern is value.pattern else value._replace(pattern=pattern)
    if not is_sequence(value):
        return function(value)
    if isinstance(value, Items) and (isinstance(value.value, Unusable) or value.born < since):
        return value
    before = value.value.entries[: value.value.used] if isinstance(value, Items) else value
    journal.spend(len(before))
    after = [mapped(entry, function, journal, since) for entry in before]
    if all(new is old for new, old in zip(after, before, strict=True)):
        return value
    return Items(journal, after).standing_for(value) if isinstance(value, Items) else tuple(after)


def like(value: Value, node: Node) -> Value:
    """A value of the same kind, on another node."""
    if isinstance(value, SparseNode):
        return value.with_carrier(node)
    return Weak(node) if isinstance(value, Weak) else node


def _row(rows: Node, step: int) -> Node:
    return reshape(slice_axis(rows, 0, step, step + 1), rows.shape[1:])


def _length(entry: Any) -> int:
    return entry.steps * len(entry.pattern) if isinstance(entry, Run) else 1
