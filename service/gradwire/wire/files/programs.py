"""A folder of programs: each `NAME.gw`, with the defaults in `NAME.safetensors` beside it."""

import json
import re
import sys
from pathlib import Path

import numpy as np

from gradwire.core.changes import NAME_PATTERN
from gradwire.core.members import by_input_name
from gradwire.core.targets import Target
from gradwire.wire.budget import Limits, Reading, reserve_nothing
from gradwire.wire.files import safetensors
from gradwire.wire.storable import with_data
from gradwire_ops.errors import InvalidProgramError, RefusalError, blaming
from gradwire_ops.program.parse import Program, parse_program
from gradwire_ops.tensor.values import Tensor

_LIMITS = Limits(max_body=sys.maxsize)


def load_programs(folder: Path) -> dict[str, Target]:
    """One bad file fails them all, with its path in the message."""
    targets, file = {}, folder
    try:
        # Editors and archivers leave names behind that start with a dot.
        files = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        sources, weights = (_by_stem(files, suffix) for suffix in (".gw", ".safetensors"))
        for name, (file, *twins) in sources.items():
            if not re.fullmatch(NAME_PATTERN, name):
                raise InvalidProgramError(f"a program's name must match {NAME_PATTERN}")
            if twins := twins or weights.get(name, [])[1:]:
                raise InvalidProgramError(f"{twins[0].name} has a twin that differs only in case")
            program, defaults = parse_program(text_of(file.read_bytes())), {}
            if name in weights:
                defaults = _defaults(file := weights[name][0], program)
            targets[name] = Target(name, program=program, defaults=defaults)
    except RefusalError as error:
        raise InvalidProgramError(f"{file}: {error.detail}") from error
    except OSError as error:
        raise InvalidProgramError(f"{file}: {error.strerror}") from error
    return targets


def text_of(file: bytes) -> str:
    """UTF-8, or whatever encoding a byte-order mark names."""
    try:
        return file.decode(json.detect_encoding(file))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InvalidProgramError(
            f"line {line} is not UTF-8 text; save the file as UTF-8"
        ) from None


def _by_stem(files: list[Path], suffix: str) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for file in files:
        if file.suffix.lower() == suffix:
            found.setdefault(file.stem, []).append(file)
    return found


def _defaults(file: Path, program: Program) -> dict[str, Tensor]:
    data = np.fromfile(file, np.uint8)
    data.flags.writeable = False
    members = safetensors.members(data.data, Reading(_LIMITS, reserve_nothing))
    named, defaults = by_input_name(members), dict[str, Tensor]()
    for name in (*program.inputs, *program.unless_assigned):
        if name in named:
            with blaming(named[name]):
                defaults[name] = with_data(members[named[name]].read())
    return defaults
