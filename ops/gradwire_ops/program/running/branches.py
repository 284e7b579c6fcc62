"""A branch on values: both sides are traced, and what either changes is then chosen."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gradwire_ops.catalog.declaring.operands import carrier_of
from gradwire_ops.control.branch import Side, choose
from gradwire_ops.graph.node import Node
from gradwire_ops.program.running.frames import Provisional, settled
from gradwire_ops.program.running.merging import (
    Hole,
    MismatchError,
    alike,
    combined,
    filled,
    is_same,
)
from gradwire_ops.program.values.cells import UNASSIGNED, Cell, Trial
from gradwire_ops.program.values.integers import Span, is_integer
from gradwire_ops.program.values.lists import Column, Items, mapped
from gradwire_ops.program.values.problems import NotConstantError, Unusable
from gradwire_ops.program.values.tensors import is_tensor

if TYPE_CHECKING:
    from gradwire_ops.program.running.machine import Machine


def branch(
    machine: "Machine", condition: Node, yes: Callable[[], object], no: Callable[[], object]
) -> None:
    origin, sides = machine.graph.origin, []
    machine.guards += 1
    try:
        for side in (yes, no):
            with machine.journal.trying() as trial:
                side()
            sides.append(trial)
    finally:
        machine.guards -= 1
    machine.graph.origin = origin
    _Merger(machine, condition, sides).merge()


def unless_left(machine: "Machine", rest: Callable[[], object]) -> None:
    """Runs `rest` on the paths that have not met `continue`, `break` or `return`."""
    frame = machine.frame
    skipping = frame.skipping.value

    def leave() -> None:
        for flag in frame.flags:
            if flag.value is skipping:
                flag.set(True)

    def stay() -> None:
        frame.go_on()
        rest()

    if isinstance(skipping, Node):
        branch(machine, skipping, leave, stay)
    elif not skipping:
        rest()


class _Merger:
    def __init__(self, machine: "Machine", condition: Node, sides: list[Trial]) -> None:
        self._machine, self._condition, self._sides = machine, condition, sides
        self._journal, self._frame = machine.journal, machine.frame
        self._pairs: list[tuple[Node, Node]] = []

    def merge(self) -> None:
        cells = dict.fromkeys(cell for side in self._sides for cell in side.changes)
        plans, before = {}, list[Node]()
        with self._machine.graph.recording() as conversions:
            for cell in cells:
                plans[cell] = (
                    self._for_list(cell) if isinstance(cell, Items) else self._for_variable(cell)
                )
                before += (self._replaced(cell, *pair) for pair in self._pairs[len(before) :])
        yes, no = (
            Side([pair[at] for pair in self._pairs], side.made | conversions)
            for at, side in enumerate(self._sides)
        )
        nodes = choose(self._condition, yes, no, before)
        for node, pair in zip(nodes, self._pairs, strict=True):
            self._note(node, pair)
        for cell, plan in plans.items():
            if isinstance(plan, Provisional):
                cell.set(plan._replace(value=filled(self._journal, plan.value, nodes)))
            elif isinstance(cell, Items) and isinstance(plan, Items):
                cell.set(filled(self._journal, plan, nodes).value)
            else:
                cell.set(filled(self._journal, plan, nodes))

    def _note(self, node: Node, pair: tuple[Node, Node]) -> None:
        machine = self._machine
        if node not in pair and node is not self._condition:
            machine.lineage.sources.setdefault(node, (self._condition, *pair))
            machine.lineage.versions[node] = pair
            machine.widths.follow(pair, node)
        if is_integer(node):
            machine.spans.known[node] = Span.of(*(end for x in pair for end in machine.spans.of(x)))

    def _held(self, cell: Cell) -> list[Any]:
        return [side.changes.get(cell, cell.value) for side in self._sides]

    def _for_list(self, cell: Items) -> Any:
        held = self._held(cell)
        for content in held:
            if isinstance(content, Unusable):
                return content
        if held[0].length != held[1].length:
            return Unusable("has a length that depends on values", self._condition)
        first, second = (Items(self._journal, x.entries[: x.used]) for x in held)
        return self._both(first, second)

    def _for_variable(self, cell: Cell) -> Any:
        held, frame = self._held(cell), self._frame
        values = list(map(settled, held))
        plan = self._both(*values)
        if not isinstance(plan, Unusable):
            pairs = zip(held, values, strict=True)
            partly = [x for x, value in pairs if isinstance(x, Provisional) and value is x.value]
            return partly[0]._replace(value=plan) if partly else plan
        if cell is frame.result and not any(value is UNASSIGNED for value in values):
            return plan
        for going, gone in (0, 1), (1, 0):
            if isinstance(values[going], Unusable) and values[gone] is UNASSIGNED:
                return values[going]
            if values[going] is UNASSIGNED or isinstance(values[going], Unusable):
                continue
            has_returned = self._held(frame.returned)[gone] is True and frame.depth
            if cell is frame.result or (has_returned and not isinstance(held[going], Provisional)):
                return self._alone(values[going], going)
            if self._held(frame.skipping)[gone] is True:
                return Provisional(self._alone(values[going], going), frame.stretch, plan)
        return plan

    def _both(self, first: Any, second: Any) -> Any:
        if first is second:
            return first
        for value in (first, second):
            if isinstance(value, Unusable):
                return value
            if value is UNASSIGNED:
                return Unusable("is assigned on only some paths", self._condition)
        count = len(self._pairs)
        try:
            return combined(self._journal, first, second, self._pair, self._sides)
        except MismatchError as mismatch:
            problem = Unusable(str(mismatch), self._condition)
        except NotConstantError as error:  # It holds a list that cannot be used.
            problem = Unusable("holds a list that depends on values", error.node)
        del self._pairs[count:]
        return problem

    def _pair(self, first: Any, second: Any) -> Any:
        if is_same(first, second):
            return first
        x, y = alike(self._machine.graph, first, second)
        self._pairs.append((carrier_of(x), carrier_of(y)))
        return Hole(len(self._pairs) - 1, x)

    def _alone(self, value: Any, side: int) -> Any:
        """A value that is never used if the other side is taken."""

        def exported(x: Any) -> Any:
            if isinstance(x, Column):
                return x._replace(rows=exported(x.rows))
            if not is_tensor(x) or carrier_of(x) not in self._sides[side].made:
                return x
            node = carrier_of(x)
            self._pairs.append((node.filled(0), node) if side else (node, node.filled(0)))
            return Hole(len(self._pairs) - 1, x)

        return mapped(value, exported, self._journal, self._sides[side].start)

    def _replaced(self, cell: Cell, node: Node, _: Node) -> Node:
        old = settled(cell.value) if not isinstance(cell, Items) else None
        is_like = isinstance(old, Node) and (old.dtype, old.shape) == (node.dtype, node.shape)
        return old if is_like and isinstance(old, Node) else node.filled(0)
