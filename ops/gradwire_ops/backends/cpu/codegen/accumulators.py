"""How a kernel's reductions are carried out: what the renderer and the launcher agree on."""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from gradwire_ops.backends.cpu.codegen.emitter import Emitter, Value
from gradwire_ops.backends.cpu.codegen.instructions import compute, literal
from gradwire_ops.backends.cpu.codegen.memory import to_memory
from gradwire_ops.plan.kernel import Instruction, Kernel, Sink
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import BOOL, FLOAT32, FLOAT64, UINT8, DType, extremes


class Route(Enum):
    """All but the first two go through a table, which is combined and converted afterwards."""

    STORE = auto()
    ROW_TO_OUTPUT = auto()  # Only the inner axis is reduced: each row gives a finished value.
    ROW_TO_TABLE = auto()  # The inner axis and others are.
    VECTOR_TO_TABLE = auto()  # Only outer axes are.
    SCATTER = auto()

    @property
    def in_registers(self) -> bool:
        return self in (Route.ROW_TO_OUTPUT, Route.ROW_TO_TABLE)

    @property
    def has_table(self) -> bool:
        return self not in (Route.STORE, Route.ROW_TO_OUTPUT)


class Accumulator:
    def __init__(self, kernel: Kernel, sink: Sink) -> None:
        self.sink = sink
        self.route = _route(kernel, sink)
        self.result_dtype = result = kernel.slots[sink.slot].dtype
        self.combine = "max" if (sink.combine, result) == ("sum", BOOL) else sink.combine
        wide = FLOAT64 if (self.combine, result) == ("sum", FLOAT32) else result
        self.dtype: DType = UINT8 if result == BOOL else wide

    def guard(self, code: Sequence[Instruction], varies: Sequence[bool]) -> int | None:
        """A condition that varies along the row, without which the value changes no total."""
        number, nothing = self.sink.value, self.neutral.astype(self.result_dtype).tobytes()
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
        return np.array({"max": lowest, "min": highest}.get(self.combine or "", 0), self.dtype)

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


def _route(kernel: Kernel, sink: Sink) -> Route:
    inner = kernel.rank - 1
    if sink.combine is None:
        return Route.STORE
    if sink.row is not None:
        return Route.SCATTER
    if inner not in sink.axes:
        return Route.VECTOR_TO_TABLE
    return Route.ROW_TO_OUTPUT if inner and sink.axes == (inner,) else Route.ROW_TO_TABLE
