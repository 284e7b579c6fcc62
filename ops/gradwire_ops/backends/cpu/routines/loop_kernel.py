"""A loop kernel as one native call, whose rows are shared among threads."""

from collections.abc import Sequence

from gradwire_ops.backends.cpu.codegen.loop_kernel import LoopSource
from gradwire_ops.backends.cpu.runtime.calls import Address, NativeCall
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.errors import RefusalError
from gradwire_ops.plan.chunks import CHUNK_WORK, threads_for
from gradwire_ops.plan.kernel import Instruction, LibraryCall
from gradwire_ops.plan.registers.kernel import Place, refusal_in
from gradwire_ops.plan.registers.memory import MOST_REGISTERS
from gradwire_ops.tensor.dense import Array

_WIDEST_VECTOR = 16
# In additions: one instruction, which often waits for the one before.
_INSTRUCTION_COST = 48


def run_loop_kernel(call: LibraryCall, workers: Workers) -> list[NativeCall]:
    node, (code, rows) = call.node, call.node.attrs.kernel
    vectors, cost = -(-rows // _WIDEST_VECTOR), node.attrs.instructions * _INSTRUCTION_COST
    span = min(-(-CHUNK_WORK // cost), vectors)
    chunks, work = -(-vectors // span), vectors * cost
    buffers = map(Address.of, (call.results[-1], *call.operands, *call.results[:-1]))

    def refusal(row: int, arrays: Sequence[Array]) -> RefusalError:
        found = refusal_in(node, arrays[-1], row)
        assert found is not None
        return found

    fields = rows, span * _WIDEST_VECTOR, *buffers
    threads = threads_for(work, chunks, workers.count)
    return [
        NativeCall(
            LoopSource(_for_any_count(code, rows), rows > 1), fields, work, chunks, threads, refusal
        )
    ]


def _for_any_count(code: Sequence[Instruction], rows: int) -> tuple[Instruction, ...]:
    """An offset beyond one row's elements has stepped over whole planes of rows."""

    def restated(one: Instruction) -> Instruction:
        if not (
            isinstance(one.subject, Place) and one.subject.row_stride and rows > MOST_REGISTERS
        ):
            return one
        planes, offset = divmod(one.subject.offset, rows)
        return one._replace(subject=one.subject._replace(offset=offset, planes=planes))

    return tuple(map(restated, code))
