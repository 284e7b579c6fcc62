"""What a request can be addressed to: an op, a named program, or a program of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gradwire.core.errors import UnknownProgramError
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.catalog.registry import find_op
from gradwire_ops.errors import unknown_name
from gradwire_ops.program.parse import Program
from gradwire_ops.tensor.values import Tensor


@dataclass(frozen=True, slots=True)
class Target:
    """`name` is what `meta.op` reports. With neither op nor program, the request brings one.

    `defaults` are the inputs that a request may leave out.
    """

    name: str
    op: Op | None = None
    program: Program | None = None
    defaults: Mapping[str, Tensor] = field(default_factory=dict)


EVAL = Target("eval")


def op_target(name: str) -> Target:
    op = find_op(name)
    return Target(op.name, op)


def program_target(programs: Mapping[str, Target], name: str) -> Target:
    if name not in programs:
        raise UnknownProgramError(unknown_name("program", name, programs))
    return programs[name]
