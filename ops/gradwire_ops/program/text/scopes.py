"""What is learnt of a function's names while its text is read."""

from dataclasses import dataclass, field
from typing import Any

from gradwire_ops.program.steps import Block, Definition


@dataclass
class Names:
    """`reads` and `calls` give the place of each name's first use. `loops` are those now open."""

    outer: "Names | None" = None
    variables: dict[str, None] = field(default_factory=dict)
    functions: set[str] = field(default_factory=set)
    reads: dict[str, str] = field(default_factory=dict)
    calls: dict[str, str] = field(default_factory=dict)
    targets: set[str] = field(default_factory=set)
    loops: list[dict[str, None]] = field(default_factory=list)

    def assign(self, name: str) -> str:
        self.variables[name] = None
        self.change(name)
        return name

    def change(self, name: str) -> None:
        for assigned in self.loops:
            assigned[name] = None

    def is_function(self, name: str) -> bool:
        return name in self.functions or (self.outer is not None and self.outer.is_function(name))

    def finished(self, name: str, body: Block, **signature: Any) -> Definition:
        """What it does not assign is left to the function around it."""
        reads, calls = (
            {key: place for key, place in used.items() if key not in self.variables}
            for used in (self.reads, self.calls)
        )
        if self.outer is not None:
            for ours, theirs in (reads, self.outer.reads), (calls, self.outer.calls):
                theirs.update({key: place for key, place in ours.items() if key not in theirs})
            self.outer.targets |= self.targets.difference(self.variables)
        variables, targets = tuple(self.variables), frozenset(self.targets)
        signature |= {"calls": frozenset(calls), "functions": frozenset(self.functions)}
        return Definition(name, body, variables, targets, reads=tuple(reads), **signature)
