"""Whatever a program can change, and the journal by which a branch or a step is taken back."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Final

from gradwire_ops.errors import TooLargeError
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.interruption import checkpoint

UNASSIGNED: Final[Any] = object()
# Steps of the machine, and items of lists. Unrolling and calls can repeat them without any node.
MOST_EFFORT = 600_000


@dataclass
class Trial:
    """What some code did before it was taken back: the cells that it changed, and its nodes.

    `reads` says how far from its end each list was read.
    """

    start: int
    made: set[Node]
    changes: dict["Cell", Any] = field(default_factory=dict)
    reads: dict["Cell", float] = field(default_factory=dict)


class Journal:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.cells, self.effort = graph, 0, 0
        self.trial: Trial | None = None

    def spend(self, effort: int) -> None:
        checkpoint()
        self.effort += effort
        self.foresee(0)

    def foresee(self, effort: int) -> None:
        """Refuses at once what is sure to be refused."""
        if self.effort + effort > MOST_EFFORT:
            raise TooLargeError(
                f"tracing takes more than {MOST_EFFORT:,} steps: calls, lists or an unrolled "
                "loop grow too far"
            )

    @contextmanager
    def trying(self) -> Iterator[Trial]:
        """Afterwards older cells are as they were, and the trial holds what they had become."""
        outside = self.trial
        with self.graph.recording() as made:
            trial = self.trial = Trial(self.cells, made)
            try:
                yield trial
            finally:
                self.trial = outside
                for cell, before in trial.changes.items():
                    trial.changes[cell], cell.value = cell.value, before
                for cell, depth in trial.reads.items():
                    cell.note_read(depth)


class Cell:
    """A variable, a flag or a list."""

    __slots__ = ("born", "journal", "value")

    def __init__(self, journal: Journal, value: Any = UNASSIGNED) -> None:
        self.journal, self.value, self.born = journal, value, journal.cells
        journal.cells += 1

    def set(self, value: Any) -> None:
        trial = self.journal.trial
        if trial is not None and self.born < trial.start:
            trial.changes.setdefault(self, self.value)
        self.value = value

    def note_read(self, depth: float) -> None:
        if (trial := self.journal.trial) is not None:
            trial.reads[self] = max(depth, trial.reads.get(self, 0))
