"""How a kernel's reductions are carried out: what the renderer and the launcher agree on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.instructions import compute, literal
from gradwire_ops.backends.cpu.codegen.memory import to_memory
from gradwire_ops.backends.cpu.codegen.values import Value
from gradwire_ops.plan.kernel import Instruction, Sink
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import BOOL, FLOAT32, FLOAT64, UINT8, DType, extremes


class Total(NamedTuple):
    """A running `sum`, `max` or `min`, which is held in `dtype` until it is finished."""

    combine: str
    dtype: DType
    result_dtype: DType

    @classmethod
    def of(cls, sink: Sink, result: DType) -> "Total":
        assert sink.combine is not None
        if result == BOOL:
            return cls("max" if sink.combine == "sum" else sink.combine, UINT8, BOOL)
        is_wider = (sink.combine, result) == ("sum", FLOAT32)
        return cls(sink.combine, FLOAT64 if is_wider else result, result)

    def guard(self, number: int, code: Sequence[Instruction], varies: Sequence[bool]) -> int | None:
        """A condition that varies along the row, without which value `number` adds nothing."""
        nothing = self.neutral.astype(self.result_dtype).tobytes()
        while varies[number]:
            op, dtype, args, _ = code[number]
            if dtype == BOOL and self.combine != "min":
                return next(a for a in args if varies[a]) if op == "and" else number
            idle = [code[arg].op == "constant" and code[arg].subject == nothing for arg in args]
            if op == "where" and idle[2] and varies[args[0]]:
                return args[0]
            if op == "where" and (idle[1] or idle[2]):
                number = args[2 if idle[1] else 1]
            elif op == "cast" and code[args[0]].dtype == BOOL and self.combine == "sum":
                number = args[0]
            else:
                break
        return None

    @property
    def neutral(self) -> Array:
        lowest, highest = extremes(self.result_dtype)
        return np.array({"max": lowest, "min": highest}.get(self.combine, 0), self.dtype)

    def start(self, e: Emitter) -> Value:
        return e.splat(literal(self.neutral.tobytes(), self.dtype))

    def widened(self, e: Emitter, value: Value) -> Value:
        if self.result_dtype == BOOL:
            return to_memory(e, value)
        return compute(e, "cast", [value], self.result_dtype, self.dtype)

    def narrowed(self, e: Emitter, total: Value) -> Value:
        if self.result_dtype == BOOL:
            return total
        return compute(e, "cast", [total], self.dtype, self.result_dtype)

    def combined(self, e: Emitter, total: Value, value: Value) -> Value:
        if self.combine == "sum":
            return compute(e, "add", [total, value], self.dtype, self.dtype)
        pair = [total, value] if self.combine == "max" else [value, total]
        better = e.select(compute(e, "less", pair, self.dtype, BOOL), value, total)
        return (
            e.select(e.binary("fcmp uno", value, value), value, better)
            if value.is_float
            else better
        )

    def across_lanes(self, e: Emitter, vector: Value) -> Value:
        return e.across_lanes(vector, lambda total, value: self.combined(e, total, value))
