"""Which of a program's names are inputs, and which of those end up as indices."""

from collections.abc import Collection, Sequence
from functools import reduce
from operator import or_
from typing import Any

from gradwire_ops.catalog.registry import OPS_AND_ALIASES
from gradwire_ops.program.steps import Action, Block, Definition, Item, Step, Target, Unpacking
from gradwire_ops.program.text.reserved import CONSTANTS


class Inputs:
    """Runs the program's own steps on sets of inputs, held as bit masks, in place of values.

    A function reads its outer names where it is first mentioned. Indices are not followed into it.
    `certain` are the inputs that every run reaches.
    """

    def __init__(self, main: Block) -> None:
        self.certain: set[str] = set()
        self.unless_assigned: dict[str, None] = {}
        self._bits: dict[str, int] = {}
        self._values: dict[str, int] = {}
        self._surely_assigned: set[str] = set()
        self._unmentioned: dict[str, list[Definition]] = {}
        self._hidden_ops: set[str] = set()
        self._indexing = 0
        self._run(main, is_certain=True)
        for name in list(self._unmentioned):
            self._mention(name)

    @property
    def names(self) -> Collection[str]:
        return self._bits.keys()

    @property
    def indices(self) -> frozenset[str]:
        return frozenset(name for name, bit in self._bits.items() if bit & self._indexing)

    def _run(self, block: Block, is_certain: bool = False) -> list[Any]:
        stack: list[Any] = []
        for step in block:
            operands = [stack.pop() for _ in range(step.arity)][::-1]
            if step.action is Action.LOAD:
                stack.append(self._read(step.subject, is_certain))
            elif step.action is Action.DEFINE:
                stack.append(step.subject)
            elif step.action is Action.TUPLE:
                stack.append(tuple(map(self._mask, operands)))
            elif step.action is Action.STORE:
                for target in step.subject:
                    self._store(target, operands[0])
            elif step.gives_value:
                stack.append(self._computed(step, list(map(self._mask, operands))))
            else:
                list(map(self._mask, operands))
                self._statement(step)
                is_certain = is_certain and not step.may_reach(Action.RETURN)
        return stack

    def _statement(self, step: Step) -> None:
        if step.action is Action.UPDATE:
            self._store(step.subject[0], 0)
        if step.action not in (Action.IF, Action.FOR):
            return
        before, sides = self._surely_assigned, []
        for block in step.subject if step.action is Action.IF else (step.subject.body, ()):
            self._surely_assigned = set(before)
            if step.action is Action.FOR and block:
                self._store(step.subject.target, 0)
            self._run(block)
            sides.append(self._surely_assigned)
        self._surely_assigned = sides[0] & sides[1]

    def _computed(self, step: Step, operands: list[int]) -> int:
        action, subject, arity, _ = step
        if action is Action.FUNCTION:
            self._mention(subject)
        elif action is Action.SUBSCRIPT:
            self._indexing |= operands.pop()
        elif action in (Action.CALL, Action.OPERATOR):
            name, keywords = subject[:2] if action is Action.CALL else (subject, ())
            self._mention(name)
            name = {"extend": "add"}.get(name, name) if name not in self._hidden_ops else None
            position = _indices_position(name, keywords, arity)
            self._indexing |= 0 if position is None else operands.pop(position)
            operands = operands if _passes_integers(name) else []
        elif action is Action.SLICE or (action is Action.ATTRIBUTE and subject != "T"):
            operands = []
        return reduce(or_, operands, 0)

    def _store(self, target: Target, value: Any) -> None:
        if isinstance(target, Unpacking):
            fits = isinstance(value, tuple) and len(value) == len(target.targets)
            for at, part in enumerate(target.targets):
                self._store(part, value[at] if fits else 0)
        elif isinstance(target, Item):
            self._read(target.name)
            for index in target.indices:
                found = self._mask(self._run(index)[0])
                self._indexing |= found
        else:
            if isinstance(value, Definition):
                self._unmentioned.setdefault(target, []).append(value)
                self._hidden_ops.add(target)
            self._values[target] = 0 if isinstance(value, Definition) else self._mask(value)
            self._surely_assigned.add(target)

    def _read(self, name: str, is_certain: bool = False) -> int:
        self._mention(name)
        if name in self._values:
            if name not in self._surely_assigned and name not in CONSTANTS:
                self.unless_assigned[name] = None
            return self._values[name]
        if name in CONSTANTS:
            return 0
        self.certain.update([name] if is_certain else [])
        return self._bits.setdefault(name, 1 << len(self._bits))

    def _mask(self, value: Any) -> int:
        if isinstance(value, Definition):
            self._enter(value)
            return 0
        return int(reduce(or_, value, 0) if isinstance(value, tuple) else value)

    def _mention(self, name: str) -> None:
        for definition in self._unmentioned.pop(name, ()):
            self._enter(definition)

    def _enter(self, first: Definition) -> None:
        pending = [first]
        while pending:
            definition = pending.pop()
            for name in (*definition.reads, *definition.calls):
                pending += self._unmentioned.pop(name, ())
            for name in definition.reads:
                self._read(name)


def _indices_position(function: str | None, keywords: Sequence[str], arity: int) -> int | None:
    positional = arity - len(keywords)
    op = OPS_AND_ALIASES.get(function or "")
    for position, operand in enumerate(op.inputs if op else ()):
        if operand.role == "indices" and operand.name in keywords:
            return positional + keywords.index(operand.name)
        if operand.role == "indices" and position < positional:
            return position
    return None


def _passes_integers(function: str | None) -> bool:
    """Whether the result can be an integer only if the operands are."""
    op = OPS_AND_ALIASES.get(function or "")
    return function == "positive" or (op is not None and op.differentiable and op.name != "astype")
