"""Refusals that tracing a loop differently may still avoid, and values that only lead to one."""

from typing import NamedTuple

from gradwire_ops.errors import InvalidProgramError
from gradwire_ops.graph.node import Node


class NotConstantError(InvalidProgramError):
    """Something must be known while tracing, but depends on `node`. Unrolling may settle it."""

    node: Node | None = None
    loops: frozenset[str] = frozenset()

    @classmethod
    def of(cls, detail: str, node: Node | None) -> "NotConstantError":
        error = cls(detail)
        error.node = node
        return error


class UnassignedError(InvalidProgramError):
    """A name is read that has no value."""

    name, is_local = "", False


class Unusable(NamedTuple):
    """What a variable or a list holds when the paths to it disagree. `node` chose among them."""

    problem: str
    node: Node | None = None

    def refusal(self, subject: str) -> NotConstantError:
        return NotConstantError.of(f"{subject} {self.problem}", self.node)
