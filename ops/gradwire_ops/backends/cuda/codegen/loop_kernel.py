"""A loop kernel as CUDA C. A thread runs one row."""

from collections.abc import Iterator, Sequence

from gradwire_ops.backends.cuda.codegen.instructions import expression
from gradwire_ops.backends.cuda.codegen.source import (
    kernel_source,
    literal,
    memory_type,
    register_type,
    words_parameter,
)
from gradwire_ops.plan.kernel import Instruction

# Its words. `STOP_FLAG` is the address of an int32 on the host, or 0. The buffers' follow.
ROWS, STOP_FLAG, REPORT, BUFFERS = range(4)
# The flag is far away, so it is read only once in so many steps.
_STEPS_BETWEEN_LOOKS = 1024


def render_loop(code: Sequence[Instruction], buffers: int) -> str:
    return kernel_source("loops.cuh", words_parameter(BUFFERS + buffers), _lines(code))


def _lines(code: Sequence[Instruction]) -> Iterator[str]:
    yield "const i64 row = thread_number();"
    yield f"if (row >= a[{ROWS}]) return;"
    yield f"const volatile int* const stop = reinterpret_cast<const volatile int*>(a[{STOP_FLAG}]);"
    yield "u32 steps = 0;"
    if any(one.op == "check" for one in code):
        yield f"i64* const report = pointer<i64>(a[{REPORT}]) + row;"
        yield "report[0] = 0;"
    begins = []
    for number, (op, dtype, numbers, subject) in enumerate(code):
        args = [f"v{arg}" for arg in numbers]
        if op == "begin":
            begins.append(number)
            for at, first in enumerate(args, number + 2):
                yield f"{register_type(code[at].dtype)} v{at} = {first};"
            yield "#pragma unroll 1"
            yield f"for (i64 v{number + 1} = 0;; ++v{number + 1}) {{"
        elif op == "while":
            yield f"if ({' && '.join(f'v{begins[-1] + 1} >= {bound}' for bound in args)}) break;"
            yield f"if (stop && ++steps % {_STEPS_BETWEEN_LOOKS} == 0 && *stop) return;"
        elif op == "end":
            carried = list(enumerate(args, begins.pop() + 2))
            yield from (f"const auto next{at} = {last};" for at, last in carried)
            yield from (f"v{at} = next{at};" for at, _ in carried)
            yield "}"
        elif op == "check":
            yield f"if ({args[0]}) {{"
            yield f"report[0] = {subject + 1}; report[a[{ROWS}]] = {args[1]}; return;"
            yield "}"
        elif op == "store":
            yield f"{_element(code[number], args[1:])} = {args[0]};"
        elif op not in ("counter", "carried"):
            kind = register_type(dtype)
            yield f"const {kind} v{number} = {kind}({_value(code, code[number], args)});"


def _value(code: Sequence[Instruction], instruction: Instruction, args: Sequence[str]) -> str:
    op, dtype, numbers, subject = instruction
    if op in ("constant", "row"):
        return literal(subject, dtype) if op == "constant" else "row"
    if op == "load":
        return _element(instruction, args)
    return expression(op, args, code[numbers[-1]].dtype, dtype)


def _element(instruction: Instruction, index: Sequence[str]) -> str:
    place = instruction.subject
    position = " + ".join([f"{place.offset}ll", f"row * {place.row_stride}ll", *index])
    return f"pointer<{memory_type(instruction.dtype)}>(a[{BUFFERS + place.buffer}])[{position}]"
