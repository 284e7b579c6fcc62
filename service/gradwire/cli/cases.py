"""`gradwire cases`, and the options that choose test vectors."""

import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from gradwire.cli.failures import UsageError, reporting_failures
from gradwire.cli.files import read_text
from gradwire.cli.options import options_of, taking
from gradwire.cli.tables import print_line

if TYPE_CHECKING:
    from gradwire_ops.oracle.answers import Case
    from gradwire_ops.program.steps import Program
    from gradwire_ops.run.runtime import Runtime
    from gradwire_ops.tensor.dtypes import DType
    from gradwire_ops.tensor.values import Input

# With x too, so that 64x771 is refused as a shape and not as a missing file.
_SHAPE = re.compile(r"(\w+)=(?:(\w+):)?((?:\d[\d,x ]*)?)")
_INPUTS = (
    "Each input of --program: x=64,771, or with a dtype mask=bool:64, or eps= for one number. "
    "To fix its values, give a file, a list or a fraction: eps=1e-5."
)
_OP = typer.Option(
    "--op", metavar="NAME", help="Only this op; may be repeated.", show_default="all"
)
_DTYPE = typer.Option("--dtype", metavar="DTYPE", help="The inputs' dtype.")
_INPUT_SHAPE = typer.Option(metavar="N,...", help="Only this shape of an op's first input.")
_MAX_ELEMENTS = typer.Option(min=0, help="Where the sweep of sizes ends.", show_default="100000")
_PROGRAM = typer.Option(metavar="FILE", help="A program, in place of ops.")
_SET = typer.Option("--set", metavar="NAME=VALUE", help="A constant of --program; may be repeated.")


class Choice(NamedTuple):
    """The options, as they were written."""

    inputs: Annotated[list[str] | None, typer.Argument(metavar="NAME=SHAPE", help=_INPUTS)] = None
    op_names: Annotated[list[str] | None, _OP] = None
    dtype_name: Annotated[str, _DTYPE] = "float32"
    seed: Annotated[int, typer.Option(min=0, help="Draws other values.")] = 0
    input_shape: Annotated[str | None, _INPUT_SHAPE] = None
    max_elements: Annotated[int | None, _MAX_ELEMENTS] = None
    program: Annotated[Path | None, _PROGRAM] = None
    settings: Annotated[list[str] | None, _SET] = None


@taking(options_of(Choice))
def cases(
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Where each OP.json goes.")
    ] = Path("cases"),
    **choice: Any,
) -> None:
    """Write test vectors to files, one for each op."""
    from gradwire.wire.cases import encode_case, joined_cases
    from gradwire_ops.run.runtime import Runtime

    total = 0
    with reporting_failures(), closing(Runtime()) as runtime:
        subjects = chosen_cases(runtime, Choice(**choice))
        for name, made in subjects.items():
            encoded = list(map(encode_case, made))
            total += len(encoded)
            try:
                folder.mkdir(parents=True, exist_ok=True)
                with (folder / f"{name}.json").open("wb") as file:
                    file.writelines(joined_cases(encoded))
            except OSError as error:
                raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
    print_line(f"{total} cases in {folder / (name if len(subjects) == 1 else '*')}.json")


def chosen_cases(runtime: "Runtime", choice: Choice) -> dict[str, Iterator["Case"]]:
    """By the name of each op or program. With none named, every op that takes the options."""
    from gradwire.cli.inputs import read_request
    from gradwire.core.checking import read_dtype, read_shape
    from gradwire_ops.catalog.registry import OPS, find_op
    from gradwire_ops.oracle.answers import Means
    from gradwire_ops.oracle.cases import MOST_SWEPT, CaseOptions, op_cases, program_cases, takes
    from gradwire_ops.program.parse import parse_program

    means, dtype = Means(runtime), read_dtype(choice.dtype_name)
    if choice.program is not None:
        if choice.op_names or (choice.input_shape, choice.max_elements) != (None, None):
            raise UsageError(
                "--program takes its inputs' shapes, as in x=64,771, and no op's options"
            )
        program = parse_program(read_text(choice.program))
        inputs = _program_inputs(program, choice.inputs or [], dtype)
        attrs = read_request(None, "forward", [], [], choice.settings or ()).attrs
        return {choice.program.stem: program_cases(means, program, inputs, choice.seed, attrs)}
    if choice.settings:
        raise UsageError("--set needs --program")
    if choice.inputs:
        raise UsageError(f"{choice.inputs[0]} needs --program; for an op, use --input-shape")
    shape = None if choice.input_shape is None else read_shape(choice.input_shape, "input_shape")
    most = MOST_SWEPT if choice.max_elements is None else choice.max_elements
    options = CaseOptions(dtype, choice.seed, {}, shape, most)
    named = map(find_op, choice.op_names or ())
    ops = list(named) or [op for op in OPS.values() if takes(op, dtype, shape)]
    return {op.name: op_cases(means, op, options) for op in ops}


def _program_inputs(program: "Program", words: list[str], dtype: "DType") -> dict[str, "Input"]:
    from gradwire.cli.inputs import read_request
    from gradwire.core.checking import read_dtype, read_shape, without_refs
    from gradwire_ops.tensor.dense import ShapeOnly
    from gradwire_ops.tensor.dtypes import INT64

    shapes: dict[str, Input] = {}
    with_values = []
    for word in words:
        if not (written := _SHAPE.fullmatch(word)):
            with_values.append(word)
            continue
        name, own, extents = written.groups()
        if name in shapes:
            raise UsageError(f"{name} is given twice")
        usual = INT64 if name in program.index_inputs else dtype
        shapes[name] = ShapeOnly(read_dtype(own) if own else usual, read_shape(extents, name))
    given = without_refs(read_request(None, "forward", with_values, []).inputs)
    if repeated := shapes.keys() & given.keys():
        raise UsageError(f"{min(repeated)} is given twice")
    return shapes | given
