"""The lines of a program as they are written, and the names that they use."""

import re
from collections.abc import Collection, Iterable
from itertools import count
from typing import NamedTuple

from gradwire.core.members import input_name

INDENT = "    "

# So that, after a bundle's name, a weight's can still name a stored tensor.
_LONGEST_NAME = 96
_WORD = re.compile(r"[^\x00-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\x7f]+")


class Names:
    """Every name that the file gives passes through here, and comes out an unused identifier."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self._numbers: dict[str, count[int]] = {}

    def fresh(self, wish: object) -> str:
        stem = name = input_name(str(wish)[-_LONGEST_NAME:])
        while name in self._taken:
            name = f"{stem}_{next(self._numbers.setdefault(stem, count(2)))}"
        self._taken.add(name)
        return name


class _Statement(NamedTuple):
    assigned: Collection[str]
    lines: list[str]


class Listing:
    """One block of statements. Each name is assigned by only one."""

    def __init__(self) -> None:
        self._statements: list[_Statement] = []

    def assign(self, names: Collection[str], expression: str) -> None:
        self.add(names, [f"{', '.join(names)} = {expression}"])

    def add(self, assigned: Collection[str], lines: list[str]) -> None:
        self._statements.append(_Statement(assigned, lines))

    def leading_to(self, last: list[str]) -> list[str]:
        """The statements that the lines `last` need, and then those."""
        needed, kept = words_in(last), [last]
        for assigned, lines in reversed(self._statements):
            if not needed.isdisjoint(assigned):
                needed |= words_in(lines)
                kept.append(lines)
        return [line for lines in reversed(kept) for line in lines]


def words_in(lines: Iterable[str]) -> set[str]:
    return {word for line in lines for word in _WORD.findall(line.partition("#")[0])}


def indented(lines: Iterable[str]) -> list[str]:
    return [INDENT + line for line in lines]
