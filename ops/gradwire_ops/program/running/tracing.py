"""Traces a loop's step, again until what it carries is settled, and makes the loop of it."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from gradwire_ops.catalog.declaring.operands import Weak, carrier_of
from gradwire_ops.control.closing import Draft
from gradwire_ops.control.loop import close
from gradwire_ops.errors import InvalidProgramError, quoted
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.leaves import variable
from gradwire_ops.program.running import merging
from gradwire_ops.program.running.appending import Appender
from gradwire_ops.program.running.carries import Carried, Carry, UnstableError
from gradwire_ops.program.running.derivatives import check_steps_apart
from gradwire_ops.program.running.frames import Watched, settled
from gradwire_ops.program.running.growth import check_growth
from gradwire_ops.program.running.merging import Hole, MismatchError
from gradwire_ops.program.steps import Repetition
from gradwire_ops.program.values.cells import UNASSIGNED, Cell, Trial
from gradwire_ops.program.values.integers import Span
from gradwire_ops.program.values.lists import Column, Items, expanded, like, mapped
from gradwire_ops.program.values.problems import NotConstantError, Unusable
from gradwire_ops.program.values.streams import Stream
from gradwire_ops.program.values.tensors import as_tensor, is_plain, is_tensor
from gradwire_ops.tensor.dtypes import INT64

if TYPE_CHECKING:
    from gradwire_ops.program.running.machine import Machine

MOST_STEPS = 10**10
_MOST_PASSES = 12
# A list that grows can be read this far from its end: those items are carried.
_LONGEST_TAIL = 16


class TracedLoop:
    """The steps of `stream` after the first `done`."""

    def __init__(
        self, machine: "Machine", loop: Repetition, stream: Stream, place: str, done: int
    ) -> None:
        self._machine, self._journal, self._graph = machine, machine.journal, machine.graph
        self._stream, self._place, self._done = stream, place, done
        self._limit, self._origin = stream.limit - done, machine.graph.origin
        cells = machine.frame.scope.cells
        self._names = {cells[name]: name for name in loop.assigned if name in cells}
        self._first_born = machine.journal.cells
        self._variables: dict[Cell, Carried] = {}
        self._tails: dict[Items, Carried] = {}
        # Each column: before the loop, at the start of a step, and at its end.
        self._rows: list[tuple[Node, Node, Node]] = []

    def run(self, take_step: Callable[[Weak], None]) -> None:
        machine, steps_before = self._machine, self._machine.loop_steps
        for cell in self._names:
            value = settled(cell.value)
            if value is not UNASSIGNED and not isinstance(value, Unusable):
                self._variables[cell] = Carried(self._journal, value, with_lists=False)
        for _ in range(_MOST_PASSES):
            machine.loop_steps = steps_before
            counter, trial, starts = self._trace(take_step)
            copies = _copies(trial)
            with self._graph.recording() as conversions:
                is_settled = self._conform(trial, starts)
            if is_settled:
                trial.made |= conversions
                self._finish(counter, trial, copies)
                return
        raise UnstableError("its numbers take their dtypes and shapes only after many steps")

    def _trace(self, take_step: Callable[[Weak], None]) -> tuple[Node, Trial, dict[Cell, Watched]]:
        machine, outside = self._machine, (self._machine.repeats, self._machine.guards)
        counter = variable(self._graph, INT64)
        machine.repeats *= self._limit
        machine.spans.known[counter] = Span(0, self._limit - 1)
        machine.lineage.loops[counter] = self._place
        starts = {cell: Watched(carried.begin()) for cell, carried in self._variables.items()}
        tails = {items: carried.begin() for items, carried in self._tails.items()}
        for carry in self._carries():
            start, init = carrier_of(carry.start), carrier_of(as_tensor(self._graph, carry.init))
            machine.lineage.sources[start], machine.lineage.loops[start] = (init,), self._place
            machine.widths.follow([init], carry.start)
        try:
            machine.loop_steps += machine.repeats
            if machine.loop_steps > MOST_STEPS:
                raise InvalidProgramError(
                    f"the loops take up to {machine.loop_steps:,} steps in all; "
                    f"the limit is {MOST_STEPS:,}"
                )
            machine.guards = outside[1] * (outside[0] > 1)
            with self._journal.trying() as trial:
                for cell, watched in starts.items():
                    cell.set(watched)
                for items, tail in tails.items():
                    before = _peek(items)
                    items.replace([*before[: len(before) - len(tail)], *tail])
                take_step(Weak(counter + self._done if self._done else counter))
        finally:
            machine.repeats, machine.guards = outside
        self._graph.origin = self._origin
        return counter, trial, starts

    def _conform(self, trial: Trial, starts: dict[Cell, Watched]) -> bool:
        """Whether the step was traced as it must be. If not, it will be the next time."""
        is_settled = True
        for cell, start in starts.items():
            if not start.is_read:  # Every step assigns it first, or none does.
                del self._variables[cell]
                if trial.changes[cell] is start:
                    del trial.changes[cell]
                continue
            carried, last = self._variables[cell], settled(trial.changes[cell])
            lists = self._lists_in(last)
            if not carried.with_lists and lists != self._lists_in(start.value):
                if not {*self._lists_in(carried.value), *lists}.isdisjoint(trial.changes):
                    raise UnstableError(f"{quoted(self._names[cell])} is changed and also replaced")
                self._variables[cell] = Carried(self._journal, carried.value, with_lists=True)
                is_settled = False
            else:
                is_settled &= _ends(carried, last, quoted(self._names[cell]))
        for items, content in trial.changes.items():
            if isinstance(items, Items) and not isinstance(items.value, Unusable):
                is_settled &= self._conform_list(items, content, trial.reads.get(items, 0))
        return is_settled

    def _conform_list(self, items: Items, content: Any, depth: float) -> bool:
        """One that keeps its length is carried whole. Of one that grows, the end that is read."""
        length = items.value.length
        if isinstance(content, Unusable) or content.length > length:
            if depth > (0 if isinstance(content, Unusable) else min(_LONGEST_TAIL, length)):
                raise UnstableError("it reads a list that it also appends to")
            length = int(depth)
        if not length:
            return True
        if items not in self._tails or len(self._tails[items].value) != length:
            self._tails[items] = Carried(self._journal, tuple(_peek(items)[-length:]), True)
            return False
        last = expanded(content.entries[max(0, content.used - length) : content.used])[-length:]
        return _ends(self._tails[items], tuple(last), "an item of a list")

    def _finish(self, counter: Node, trial: Trial, copies: int) -> None:
        machine, frame, stream = self._machine, self._machine.frame, self._stream
        carries = list(self._carries())
        inits = [carrier_of(as_tensor(self._graph, carry.init)) for carry in carries]
        starts, lasts = (
            [carrier_of(getattr(x, end)) for x in carries] for end in ("start", "last")
        )
        check_growth(machine, self._limit, carries)
        check_steps_apart(machine, self._place, inits, starts, lasts)
        self._rows = list(zip(inits, starts, lasts, strict=True))
        appender = Appender(self._journal, counter, self._limit, self._rows)
        broken, bound = trial.changes[frame.broken], variable(self._graph, INT64)
        count = (
            machine.operate("subtract", [stream.count, self._done]) if self._done else stream.count
        )
        first_bound = carrier_of(as_tensor(self._graph, count))
        is_sure = machine.spans.of(count).low > 0
        first_bound = first_bound if is_sure else where(first_bound < 0, 0, first_bound)
        chooser = broken if isinstance(broken, Node) else first_bound
        with self._graph.recording() as more:
            stops = carrier_of(as_tensor(self._graph, broken))
            next_bound = bound if broken is False else where(stops, counter + 1, bound)
            plans = {
                cell: self._plan_list(cell, held, appender, chooser, broken is False)
                if isinstance(cell, Items)
                else self._plan_variable(cell, settled(held), counter, chooser, is_sure)
                for cell, held in trial.changes.items()
                if cell not in self._variables and cell not in (frame.skipping, frame.broken)
            }
        if _copies(trial) > copies:
            raise UnstableError("a list that it changes is also kept elsewhere")
        inits, starts, lasts = ([row[at] for row in self._rows] for at in range(3))
        draft = Draft(counter, [bound, *starts], [next_bound, *lasts], trial.made | more)
        _, *results = close(draft, [first_bound, *inits], self._limit)
        for result, init, last in zip(results, inits, lasts, strict=True):
            if result not in (init, last):
                machine.lineage.sources[result] = init, last, first_bound, next_bound
                machine.lineage.loops[result] = self._place
                machine.lineage.versions[result] = (last,) if is_sure else (init, last)
                machine.widths.follow([init, last], result)
        self._publish(plans, results, appender)

    def _publish(self, plans: dict[Cell, Any], results: list[Node], appender: Appender) -> None:
        remaining = iter(results)
        for cell, carried in [*self._variables.items(), *self._tails.items()]:
            value = carried.filled(like(x.start, next(remaining)) for x in carried.carries)
            if not isinstance(cell, Items):
                cell.set(value)
            elif plans[cell] is None:
                cell.replace(value)
        for cell, plan in plans.items():
            if not isinstance(cell, Items):
                cell.set(merging.filled(self._journal, plan, results))
            elif isinstance(plan, Unusable):
                cell.set(plan)
            elif plan is not None:
                cell.extend([appender.finished(plan, results)])

    def _plan_variable(
        self, cell: Cell, last: Any, counter: Node, chooser: Node, is_sure: bool
    ) -> Any:
        """For one that no step reads before assigning it."""
        frame, before = self._machine.frame, settled(cell.value)
        if last is UNASSIGNED or isinstance(last, Unusable):
            return last
        if cell is frame.returned and not is_sure:
            return merging.combined(self._journal, before, last, self._maybe_replaced)
        try:
            if is_sure or cell is frame.result:
                return mapped(last, self._exported, self._journal, self._first_born)
            if before is not UNASSIGNED and not isinstance(before, Unusable):
                return merging.combined(self._journal, before, last, self._maybe_replaced)
        except MismatchError as mismatch:
            return Unusable(str(mismatch), counter if is_sure else chooser)
        except NotConstantError as error:
            return Unusable("holds a list that depends on values", error.node)
        return Unusable("is assigned only in a loop that may take no step", chooser)

    def _exported(self, value: Any) -> Any:
        if isinstance(value, Column):
            return value._replace(rows=self._added(value.rows, value.rows.filled(0)))
        if not is_tensor(value) and not is_plain(value):
            raise MismatchError("was made within a step of a loop")
        return self._added(value, carrier_of(value).filled(0)) if is_tensor(value) else value

    def _maybe_replaced(self, before: Any, last: Any) -> Any:
        if merging.is_same(before, last):
            return before
        init, value = merging.alike(self._graph, before, last)
        return self._added(value, carrier_of(init))

    def _added(self, value: Any, init: Node) -> Hole:
        self._rows.append((init, variable(self._graph, init.dtype, init.shape), carrier_of(value)))
        return Hole(len(self._rows) - 1, value)

    def _plan_list(
        self, items: Items, content: Any, appender: Appender, chooser: Node, never_breaks: bool
    ) -> Any:
        """What each step appends, with a hole for each table of rows. `None` if that is nothing."""
        if isinstance(content, Unusable) or isinstance(items.value, Unusable):
            return content
        grown = content.length - items.value.length
        if not grown:
            return None
        if not never_breaks or isinstance(self._stream.count, Weak):
            return Unusable("has a length that depends on values", chooser)
        old = len(_peek(items)) if items in self._tails else items.value.used
        return appender.planned(content.entries[old : content.used])

    def _carries(self) -> Iterator[Carry]:
        for carried in (*self._variables.values(), *self._tails.values()):
            yield from carried.carries

    def _lists_in(self, value: Any) -> list[Items]:
        self._journal.spend(1)
        if type(value) is tuple:
            return [items for part in value for items in self._lists_in(part)]
        return [value] if isinstance(value, Items) else []


def _copies(trial: Trial) -> int:
    """Of the lists that a step changes. One made after the step would miss the change."""
    return sum(len(cell.kin or ()) for cell in trial.changes if isinstance(cell, Items))


def _ends(carried: Carried, last: Any, subject: str) -> bool:
    if isinstance(last, Unusable):
        raise UnstableError(f"{subject} {last.problem}")
    try:
        return carried.end(last)
    except MismatchError as mismatch:
        raise UnstableError(f"{subject} {mismatch}") from None


def _peek(items: Items) -> list[Any]:
    """Its items, without that counting as a read."""
    items.journal.spend(items.value.length)
    return expanded(items.value.entries[: items.value.used])
