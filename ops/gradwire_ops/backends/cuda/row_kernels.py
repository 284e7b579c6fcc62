"""Joins the launches that pass over the same rows into one, which reads each row once.

A team of threads holds a row in its registers, so a total over the row is one more instruction.
What is reduced over the rows is left in a table, with a line for each team, for a last launch.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from math import prod
from operator import mul

from gradwire_ops.backends.cuda.codegen.passes import ACCESSES, pruned
from gradwire_ops.backends.cuda.codegen.row_teams import LONGEST_ROW, RowTeams
from gradwire_ops.backends.cuda.codegen.source import Accumulation
from gradwire_ops.graph.node import Node
from gradwire_ops.interruption import checkpoint
from gradwire_ops.plan.kernel import (
    Access,
    Instruction,
    Kernel,
    Launch,
    Loop,
    Sink,
    Slot,
    Step,
    Stride,
)
from gradwire_ops.plan.loops import simplified_launch
from gradwire_ops.plan.scalars import Code
from gradwire_ops.primitives.leaves import UNSET
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import DType

# In instructions. Each is repeated for every element that a thread holds.
_LONGEST_RUN = 600


def with_row_kernels(steps: Sequence[Step], kept: Iterable[Node]) -> tuple[Step, ...]:
    """The buffers in `kept` are read after the steps."""
    readers = Counter([*kept, *(buffer for step in steps for buffer in set(step.reads))])
    readers.update(x for step in steps if _overwrites(step) for x in step.writes)
    joined: list[Step] = []
    at = 0
    while at < len(steps):
        checkpoint()
        step, run = steps[at], _longest_run(steps, at)
        if run is not None:
            within = Counter(buffer for launch in run.launches for buffer in launch.reads)
            written = (buffer for launch in run.launches for buffer in launch.writes)
            joined += run.joined({x for x in written if readers[x] > within[x]})
        elif isinstance(step, Loop):
            moved = (made.buffer for made, _ in step.moves)
            joined.append(replace(step, steps=with_row_kernels(step.steps, moved)))
        else:
            joined.append(step)
        at += 1 if run is None else len(run.launches)
    return tuple(joined)


def _overwrites(step: Step) -> bool:
    return isinstance(step, Launch) and step.overwrites


def _longest_run(steps: Sequence[Step], start: int) -> "_Run | None":
    """`None` unless that step totals its rows, and a later one can go on from the totals."""
    first = steps[start]
    if not isinstance(first, Launch) or first.kernel.rank == 1 or first.extents[-1] > LONGEST_ROW:
        return None
    if not any(sink.axes == (first.kernel.rank - 1,) for sink in first.kernel.sinks):
        return None
    launches: list[Launch] = []
    best = None
    for step in map(steps.__getitem__, range(start, len(steps))):
        if not isinstance(step, Launch) or step.overwrites:
            break
        launches.append(step)
        run = _Run.of(launches)
        if run is None:
            break
        if any(set(step.reads).intersection(earlier.writes) for earlier in launches[:-1]):
            best = run
    return best


class _Run:
    """Launches as loops over the same `extents`. One with a value a row ignores the last axis."""

    def __init__(self, launches: Sequence[Launch], extents: Shape) -> None:
        self.launches, self._extents = tuple(launches), extents
        self._columns = (len(extents) - 1,)

    @classmethod
    def of(cls, launches: Sequence[Launch]) -> "_Run | None":
        size, columns = prod(launches[0].extents), launches[0].extents[-1]
        edges = {1}
        for launch in launches:
            unit = size // prod(launch.extents)
            if unit not in (1, columns) or unit * prod(launch.extents) != size:
                return None
            edges.update(accumulate(reversed(launch.extents), mul, initial=unit))
        steps = list(pairwise(sorted(edges)))
        if steps[0][1] != columns or any(outer % inner for inner, outer in steps):
            return None
        run = cls(launches, tuple(outer // inner for inner, outer in reversed(steps)))
        is_short = sum(len(launch.kernel.code) for launch in launches) <= _LONGEST_RUN
        return run if is_short and run._keeps_to_rows() else None

    def joined(self, needed: Collection[Node]) -> Iterator[Launch]:
        """The kernel, which writes only what is `needed`, and those that finish its tables."""
        code, slots = Code(), dict[tuple[DType, Access], int]()
        known: dict[Access, int] = {}
        sinks: list[Sink] = []
        for launch in self.launches:
            accesses, values = self._accesses(launch), list[int]()
            for op, dtype, args, subject in launch.kernel.code:
                if op == "load" and accesses[subject][1] in known:
                    values.append(known[accesses[subject][1]])
                    continue
                place = (
                    slots.setdefault(accesses[subject], len(slots)) if op in ACCESSES else subject
                )
                values.append(code.emit(op, dtype, *(values[arg] for arg in args), subject=place))
            for slot, value, combine, axes, _ in launch.kernel.sinks:
                (dtype, access), value, axes = (
                    accesses[slot],
                    values[value],
                    self._axes(launch, axes),
                )
                if axes == self._columns:
                    value = code.emit("total", dtype, value, subject=combine)
                    combine, axes = None, ()
                known[access] = value
                if access.buffer in needed:
                    sinks.append(
                        Sink(slots.setdefault(accesses[slot], len(slots)), value, combine, axes)
                    )
        kernel = Kernel(
            len(self._extents),
            tuple(Slot(dtype, Stride.of(access.strides[-1])) for dtype, access in slots),
            tuple(code.instructions),
            tuple(sinks),
        )
        cost = sum(launch.cost for launch in self.launches)
        origins = frozenset().union(*(launch.origins for launch in self.launches))
        whole = Launch(kernel, self._extents, tuple(access for _, access in slots), cost, origins)
        return _with_tables(pruned(whole, sinks))

    def _keeps_to_rows(self) -> bool:
        """Whether each value is read only where it was made, and no total needs other teams."""
        every = tuple(range(len(self._extents)))
        made: set[Access] = set()
        written: set[Node | None] = set()
        for launch in self.launches:
            accesses = [access for _, access in self._accesses(launch)]
            for op, _, args, slot in launch.kernel.code:
                is_own = op in ACCESSES and accesses[slot].buffer in written
                if is_own and (args or accesses[slot] not in made):
                    return False
            for sink in launch.kernel.sinks:
                axes = self._axes(launch, sink.axes)
                if axes in ((), self._columns):
                    made.add(accesses[sink.slot])
                elif axes not in (every, every[:-1]):
                    return False
            written.update(launch.writes)
        return True

    def _sources(self, launch: Launch) -> list[tuple[int, int] | None]:
        """For each axis: the launch's own that it is part of, and its step along that."""
        has_columns = prod(launch.extents) == prod(self._extents)
        found: list[tuple[int, int] | None] = [] if has_columns else [None]
        own, step = len(launch.extents) - 1, 1
        for extent in reversed(self._extents if has_columns else self._extents[:-1]):
            found.append((own, step))
            step *= extent
            if step == launch.extents[own]:
                own, step = own - 1, 1
        return found[::-1]

    def _accesses(self, launch: Launch) -> list[tuple[DType, Access]]:
        sources = self._sources(launch)

        def restated(access: Access) -> Access:
            strides = (0 if x is None else access.strides[x[0]] * x[1] for x in sources)
            return access._replace(strides=tuple(strides))

        pairs = zip(launch.kernel.slots, launch.accesses, strict=True)
        return [(slot.dtype, restated(access)) for slot, access in pairs]

    def _axes(self, launch: Launch, own: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(at for at, x in enumerate(self._sources(launch)) if x and x[0] in own)


def _with_tables(launch: Launch) -> Iterator[Launch]:
    """A total for each column gets a cell for each. Any other gets one for each thread."""
    kernel, teams = launch.kernel, RowTeams.of(launch)
    slots, accesses = list(kernel.slots), list(launch.accesses)
    finishing: dict[tuple[int, bool], list[tuple[Sink, DType, Access]]] = {}
    for sink in kernel.sinks:
        if sink.combine:
            (output, *_), by_column = accesses[sink.slot], bool(accesses[sink.slot].strides[-1])
            assert output is not None
            dtype = Accumulation.of(sink.combine, slots[sink.slot].dtype).dtype
            width = launch.extents[-1] if by_column else teams.size
            table = Node(output.graph, UNSET, (), (), dtype, (teams.number, width))
            cells = Access(table, 0, (width, 1))
            finishing.setdefault((width, by_column), []).append((sink, dtype, cells))
            accesses[sink.slot] = Access(table, 0, (0,) * (kernel.rank - 1) + (by_column,), width)
            slots[sink.slot] = Slot(dtype, Stride.of(by_column))
    yield replace(launch, kernel=kernel._replace(slots=tuple(slots)), accesses=tuple(accesses))

    for (width, by_column), totals in finishing.items():
        places: list[tuple[DType, Access]] = []
        code: list[Instruction] = []
        sinks: list[Sink] = []
        for sink, dtype, cells in totals:
            result = launch.accesses[sink.slot]
            sinks.append(
                Sink(len(places) + 1, len(code), sink.combine, (0,) if by_column else (0, 1))
            )
            code.append(Instruction("load", dtype, subject=len(places)))
            target = result._replace(strides=(0, result.strides[-1]))
            places += [(dtype, cells), (kernel.slots[sink.slot].dtype, target)]
        yield simplified_launch((teams.number, width), places, code, sinks, len(code))
