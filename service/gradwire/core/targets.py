"""What a request can be addressed to: an op, a named program, or a program of its own."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gradwire.core.errors import UnknownProgramError
from gradwire.core.store import NAME_PATTERN
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.catalog.registry import find_op
from gradwire_ops.errors import InvalidProgramError, unknown_name
from gradwire_ops.program.parse import Program, parse_program


@dataclass(frozen=True, slots=True)
class Target:
    """`name` is what `meta.op` reports. With neither op nor program, the request brings one."""

    name: str
    op: Op | None = None
    program: Program | None = None


EVAL = Target("eval")


def op_target(name: str) -> Target:
    op = find_op(name)
    return Target(op.name, op)


def program_target(programs: Mapping[str, Program], name: str) -> Target:
    if name not in programs:
        raise UnknownProgramError(unknown_name("program", name, programs))
    return Target(name, program=programs[name])


def load_programs(folder: Path) -> dict[str, Program]:
    """Every `NAME.gw` in `folder`. One bad file fails them all, with its path in the message."""
    programs = {}
    for path in sorted(folder.glob("*.gw")):
        if path.name.startswith("."):  # Editors and archivers leave such files behind.
            continue
        if not re.fullmatch(NAME_PATTERN, path.stem):
            raise InvalidProgramError(f"{path}: a program's name must match {NAME_PATTERN}")
        try:
            programs[path.stem] = parse_program(path.read_text("utf-8-sig"))
        except (InvalidProgramError, OSError, UnicodeDecodeError) as error:
            raise InvalidProgramError(f"{path}: {error}") from error
    return programs
