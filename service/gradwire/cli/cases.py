"""`gradwire cases`, and the options that choose test vectors."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gradwire.cli.failures import UsageError, reporting_failures
from gradwire.cli.tables import print_line

if TYPE_CHECKING:
    from gradwire_ops.catalog.declaration import Op
    from gradwire_ops.tensor.dtypes import DType

OpNames = Annotated[
    list[str] | None,
    typer.Option("--op", metavar="NAME", help="Only this op; may be repeated.", show_default="all"),
]
DtypeName = Annotated[str, typer.Option("--dtype", metavar="DTYPE", help="The inputs' dtype.")]
Seed = Annotated[int, typer.Option("--seed", min=0, help="Draws other values.")]


def cases(
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Where each OP.json goes.")
    ] = Path("cases"),
    op_names: OpNames = None,
    dtype_name: DtypeName = "float32",
    seed: Seed = 0,
) -> None:
    """Write test vectors to files, one for each op."""
    from gradwire.client.errors import public_errors
    from gradwire.wire.cases import encode_cases
    from gradwire_ops.run.runtime import Runtime
    from gradwire_ops.vectors.cases import make_cases

    total = 0
    with reporting_failures(), public_errors(), closing(Runtime()) as runtime:
        ops, dtype = chosen_ops(op_names, dtype_name)
        for op in ops:
            made = make_cases(runtime, op, dtype, seed, {})
            total += len(made)
            try:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"{op.name}.json").write_bytes(encode_cases(made))
            except OSError as error:
                raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
    print_line(f"{total} cases in {folder / (ops[0].name if len(ops) == 1 else '*')}.json")


def chosen_ops(names: list[str] | None, dtype_name: str) -> tuple[list["Op"], "DType"]:
    """With no names, every op that takes the dtype."""
    from gradwire.core.checking import read_dtype
    from gradwire_ops.catalog.registry import OPS, find_op
    from gradwire_ops.vectors.cases import takes

    dtype = read_dtype(dtype_name)
    if names:
        return list(dict.fromkeys(map(find_op, names))), dtype
    return [op for op in OPS.values() if takes(op, dtype)], dtype
