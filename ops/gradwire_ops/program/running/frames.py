"""The state of one call: its variables, and whether it has left the statements that follow."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from gradwire_ops.errors import quoted
from gradwire_ops.program.values.cells import UNASSIGNED, Cell, Journal
from gradwire_ops.program.values.functions import Scope
from gradwire_ops.program.values.problems import Unusable


@dataclass
class Stretch:
    """One step of a loop, or one call."""

    is_over: bool = False


class Provisional(NamedTuple):
    """A value that only the paths still going have. When `stretch` is over, others join them."""

    value: Any
    stretch: Stretch
    otherwise: Unusable


@dataclass
class Watched:
    """A carry's value at the start of a step, which notes whether it is ever needed."""

    value: Any
    is_read: bool = False


def settled(held: Any) -> Any:
    """What a variable holds, without its wrapping."""
    if isinstance(held, Watched):
        held.is_read = True
        return held.value
    if isinstance(held, Provisional):
        return held.otherwise if held.stretch.is_over else held.value
    return held


def usable(name: str, held: Any) -> Any:
    value = settled(held)
    if isinstance(value, Unusable):
        raise value.refusal(quoted(name) if name.isidentifier() else "this value")
    return value


class Frame:
    """Each flag is a `bool`, or a node if it depends on values.

    `skipping` follows any of `continue`, `break` and `return`, and `broken` the last two.
    `callers` are the lines that led here, the nearest first.
    """

    def __init__(
        self, journal: Journal, scope: Scope, callers: tuple[int, ...], depth: int
    ) -> None:
        self.scope, self.callers, self.depth = scope, callers, depth
        self.flags = self.skipping, self.broken, self.returned = [
            Cell(journal, False) for _ in range(3)
        ]
        self.result, self.stretch = Cell(journal), Stretch()

    def go_on(self) -> None:
        """On the paths that have not left."""
        for flag in self.flags:
            flag.set(False)
        self.result.set(UNASSIGNED)
