"""Functions as values, and the variables that they close over."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gradwire_ops.program.steps import Definition
from gradwire_ops.program.values.cells import Cell, Journal


class Scope:
    """The variables of one call."""

    def __init__(
        self,
        journal: Journal,
        definition: Definition,
        outer: "Scope | None",
        more: Iterable[str] = (),
    ) -> None:
        self.definition, self.outer = definition, outer
        self.cells = {name: Cell(journal) for name in (*more, *definition.variables)}
        journal.spend(len(self.cells))

    def owner(self, name: str) -> "Scope | None":
        scope: Scope | None = self
        while scope is not None and name not in scope.cells:
            scope = scope.outer
        return scope


@dataclass(frozen=True, eq=False)
class Function:
    definition: Definition
    scope: Scope
    defaults: Mapping[str, Any]


class Builtin(NamedTuple):
    """An op, or another function that the language has."""

    name: str


@dataclass(frozen=True, eq=False)
class Mapped:
    """What `vmap` gives."""

    function: "Function | Builtin | Mapped"
    in_axes: Any
    out_axes: Any


def is_function(value: object) -> bool:
    return isinstance(value, Function | Builtin | Mapped)
