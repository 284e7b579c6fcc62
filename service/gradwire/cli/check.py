"""`gradwire check`."""

import sys
from collections import Counter
from contextlib import closing
from typing import Annotated

import typer

from gradwire.cli.cases import DtypeName, OpNames, Seed, chosen_ops
from gradwire.cli.failures import MISMATCH, UsageError, reporting_failures
from gradwire.cli.session import AsJson
from gradwire.cli.tables import print_line

_ADAPTER = "torch, jax, paddle, or your own: a Python file or module with a function `run`."


def check(
    name: Annotated[str, typer.Argument(metavar="ADAPTER", help=_ADAPTER)],
    op_names: OpNames = None,
    dtype_name: DtypeName = "float32",
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Run the test vectors through someone else's kernels."""
    from gradwire.checker import wording
    from gradwire.checker.findings import survey
    from gradwire.checker.judging import Verdict
    from gradwire.checker.process import AdapterError, AdapterProcess
    from gradwire.client.errors import public_errors
    from gradwire.wire.cases import encode_json
    from gradwire_ops.run.runtime import Runtime

    surveys = []
    with reporting_failures(), public_errors(), closing(Runtime()) as runtime:
        ops, dtype = chosen_ops(op_names, dtype_name)
        try:
            with AdapterProcess(name) as adapter:
                for op in ops:
                    surveys.append(survey(runtime, adapter, op, dtype, seed))
                    for line in () if as_json else wording.failure_lines(surveys[-1]):
                        print_line(line)
                    sys.stdout.flush()
        except AdapterError as error:
            raise UsageError(str(error)) from None

    counts = sum((found.counts for found in surveys), Counter[Verdict]())
    if as_json:
        print(encode_json(wording.document(adapter.version, counts, surveys)).decode())
    else:
        for line in wording.closing_lines(f"{adapter.version or name}, {dtype}", counts, surveys):
            print_line(line)
    if counts[Verdict.WRONG]:
        raise typer.Exit(MISMATCH)
