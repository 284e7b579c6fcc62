"""A generated `cumsum` of floats. It adds in NumPy's order and in float64, so the bits agree."""

from math import prod
from typing import NamedTuple

from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.instructions import compute
from gradwire_ops.backends.cpu.codegen.memory import first_lanes, load, memory_type, store
from gradwire_ops.backends.cpu.codegen.values import Value, constant, integer
from gradwire_ops.backends.cpu.routines.items import FIRST_FIELD, each_item, over_items
from gradwire_ops.backends.cpu.runtime.calls import Address, NativeCall
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.plan.kernel import LibraryCall
from gradwire_ops.tensor.dtypes import FLOAT32, FLOAT64, DType

# In additions of a vector's lanes, since each step waits for the one before.
_STEP_COST = 32
_LENGTH, _WIDTH, _INPUT, _OUTPUT = range(FIRST_FIELD, FIRST_FIELD + 4)


class CumsumRoutine(NamedTuple):
    """Along the middle axis of [outer, length, width]. A strip is that many columns of a matrix."""

    dtype: DType
    strip: int

    def write(self, e: Emitter) -> None:
        element, zero = memory_type(self.dtype), integer(0)
        length, width = e.argument(_LENGTH), e.argument(_WIDTH)
        source, output = e.argument(_INPUT, "ptr"), e.argument(_OUTPUT, "ptr")
        across = e.binary("udiv", e.binary("add", width, self.strip - 1), self.strip)
        lanes, columns = e.lanes if self.strip > 1 else 0, range(0, self.strip, e.lanes)

        def step(at: Value, mask: Value | None, total: Value) -> Value:
            value = load(e, e.advance(source, element, at), element, lanes, mask)
            total = e.binary("fadd", total, compute(e, "cast", [value], self.dtype, FLOAT64))
            narrow = compute(e, "cast", [total], FLOAT64, self.dtype)
            store(e, e.advance(output, element, at), narrow, mask)
            return total

        with each_item(e) as strip:
            top = e.binary("mul", e.binary("udiv", strip, across), length)
            left = e.binary("mul", e.binary("urem", strip, across), self.strip)
            lefts = [e.binary("add", left, column) for column in columns]
            rooms = [e.intrinsic("smax", e.binary("sub", width, at), zero) for at in lefts]
            masks = [first_lanes(e, room) if lanes else None for room in rooms]
            # -0 is the one number that changes nothing when added to.
            nothing = [constant(-0.0, "double", lanes)] * len(columns)
            with e.loop(top, e.binary("add", top, length), 1, nothing) as row:
                start = e.binary("mul", row.index, width)
                places = [e.binary("add", start, at) for at in lefts]
                row.carried = list(map(step, places, masks, row.carried))


def running_sums(call: LibraryCall, workers: Workers) -> list[NativeCall] | None:
    node, (values,) = call.node, call.operands
    if not node.dtype == values.buffer.dtype in (FLOAT32, FLOAT64):
        return None
    (axis,), shape = node.attrs.axes, node.shape
    length, width = shape[axis], prod(shape[axis + 1 :])
    strip = 1 if width == 1 else 16 if width < 64 else 64
    strips, cost = prod(shape[:axis]) * -(-width // strip), length * max(_STEP_COST, 8 * strip)
    fields = length, width, Address.of(values), Address(node)
    return [over_items(CumsumRoutine(node.dtype, strip), strips, cost, fields, workers.count)]
