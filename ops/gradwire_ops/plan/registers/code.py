"""A loop kernel's code as it is written. What is known already is worked out on the way."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from gradwire_ops.plan.kernel import Instruction
from gradwire_ops.plan.registers.kernel import EFFECTS
from gradwire_ops.plan.registers.rows import require
from gradwire_ops.plan.scalars import Code
from gradwire_ops.tensor.dtypes import BOOL, FLOATS, HALVES, INT64, DType

# These are exact, so NumPy gives what the processor would.
_FOLDED = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "negative")},
    **{name: getattr(np, name) for name in ("less", "less_equal", "equal", "not_equal")},
    **{name: getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor", "not")},
}
# Before what is not needed is taken out.
_MOST_WRITTEN = 12_000


class LoopCode(Code):
    def known(self, number: int) -> Any:
        """A NumPy scalar, or `None`."""
        op, dtype, _, bits = self.instructions[number]
        return np.frombuffer(bits, dtype)[0] if op == "constant" else None

    def number(self, value: object, dtype: DType = INT64) -> int:
        return self.constant(value, dtype)[0]

    def emit(self, op: str, dtype: DType, *args: int, subject: object = None) -> int:
        require(len(self.instructions) < _MOST_WRITTEN)
        if op in EFFECTS or op == "load":
            self.instructions.append(Instruction(op, dtype, args, subject))
            return len(self.instructions) - 1
        simpler = self._simpler(op, dtype, args) if args else None
        return super().emit(op, dtype, *args, subject=subject) if simpler is None else simpler

    @contextmanager
    def inner(self) -> Iterator[None]:
        """What is computed within a loop is not at hand after it."""
        outside = dict(self._numbers)
        yield
        self._numbers = outside

    def finished(self) -> list[Instruction]:
        """Without what nothing needs."""
        live = {at for at, one in enumerate(self.instructions) if one.op in EFFECTS}
        for at in reversed(range(len(self.instructions))):
            if at in live:
                live.update(self.instructions[at].args)
        numbers = {old: new for new, old in enumerate(sorted(live))}
        kept = map(self.instructions.__getitem__, numbers)
        return [one._replace(args=tuple(numbers[arg] for arg in one.args)) for one in kept]

    def _simpler(self, op: str, dtype: DType, args: Sequence[int]) -> int | None:
        known = list(map(self.known, args))
        if op == "where":
            return self._where(dtype, known[0], *args)
        if all(value is not None for value in known):
            if op in _FOLDED:
                with np.errstate(all="ignore"):
                    return self.number(_FOLDED[op](*known), dtype)
            is_widening = dtype not in HALVES and np.can_cast(known[0].dtype, dtype)
            return self.number(known[0], dtype) if op == "cast" and is_widening else None
        if op in ("and", "or") and args[0] == args[1]:
            return args[0]
        for value, own, other in zip(known, args, args[::-1], strict=True):
            if value is None:
                continue
            if op in ("and", "or") and dtype == BOOL:
                return own if value == (op == "or") else other
            if (op == "multiply" and value == 1) or (
                op == "add" and dtype not in FLOATS and not value
            ):
                return other
        return None

    def _where(
        self, dtype: DType, known: Any, condition: int, chosen: int, other: int
    ) -> int | None:
        if known is not None or chosen == other:
            return chosen if known else other
        for side, number in enumerate((chosen, other), 1):
            op, _, args, _ = self.instructions[number]
            if op == "where" and args[0] == condition:
                pair = (args[1], other) if side == 1 else (chosen, args[2])
                return self.emit("where", dtype, condition, *pair)
        return None
