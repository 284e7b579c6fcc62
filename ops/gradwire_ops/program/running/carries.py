"""What a traced loop passes from step to step, which is found by tracing the step."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gradwire_ops.catalog.declaring.operands import Value, carrier_of
from gradwire_ops.primitives.leaves import variable
from gradwire_ops.program.running.merging import (
    Hole,
    MismatchError,
    alike,
    combined,
    is_number_like,
    is_numeric,
)
from gradwire_ops.program.values.cells import Journal
from gradwire_ops.program.values.lists import Items, items_of, like, mapped
from gradwire_ops.program.values.tensors import as_tensor


class UnstableError(Exception):
    """A step leaves things in another form than it found them. Its words say how."""


@dataclass
class Carry:
    """One tensor or number: before the loop, at the start of a step, and at its end."""

    init: Any
    start: Value
    last: Value


class Carried:
    """A value that a loop carries. `form` is that value, with a hole for each of its `carries`.

    Lists within it are carried only if `with_lists`; else they must stay the same lists.
    """

    def __init__(self, journal: Journal, value: Any, with_lists: bool) -> None:
        self._journal, self.value, self.with_lists = journal, value, with_lists
        self.carries: list[Carry] = []
        self.form = self._holed(value)

    def begin(self) -> Any:
        """The value at the start of a step, on new parameters."""
        for carry in self.carries:
            init = as_tensor(self._journal.graph, carry.init)
            carry.start = like(init, variable(init.graph, init.dtype, carrier_of(init).shape))
        return self.filled(carry.start for carry in self.carries)

    def filled(self, values: Iterator[Value]) -> Any:
        known = list(values)
        return mapped(
            self.form, lambda x: known[x.number] if isinstance(x, Hole) else x, self._journal
        )

    def end(self, value: Any) -> bool:
        """Takes the value at the end of a step. Says whether that step was traced as it must be."""
        graph, remaining, is_settled = self._journal.graph, iter(self.carries), True

        def conform(start: Any, last: Any) -> None:
            nonlocal is_settled
            carry = next(remaining)
            was_number = is_number_like(carry.init)
            wider, carry.last = alike(graph, carry.init if was_number else start, last)
            if _kind(wider) != _kind(start) and was_number:
                carry.init, is_settled = wider, False
            elif _kind(wider) != _kind(start) or not _takes_kind(last, start):
                dtype = as_tensor(graph, last).dtype
                raise MismatchError(f"changes its dtype, from {start.dtype} to {dtype}")

        combined(self._journal, self.filled(x.start for x in self.carries), value, conform)
        if next(remaining, None) is not None:
            raise MismatchError("holds a list that is also changed in place")
        return is_settled

    def _holed(self, value: Any) -> Any:
        self._journal.spend(1)
        if is_numeric(value):
            tensor = as_tensor(self._journal.graph, value)
            self.carries.append(Carry(value, tensor, tensor))
            return Hole(len(self.carries) - 1, tensor)
        if type(value) is tuple:
            return tuple(map(self._holed, value))
        if isinstance(value, Items) and self.with_lists:
            return Items(self._journal, map(self._holed, items_of(value))).standing_for(value)
        return value


def _kind(value: Value) -> tuple[Any, ...]:
    return type(value), value.dtype, value.shape


def _takes_kind(last: Any, start: Value) -> bool:
    return is_number_like(last) or last.dtype == start.dtype
