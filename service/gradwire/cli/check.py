"""`gradwire check`."""

import sys
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gradwire.cli import cases
from gradwire.cli.failures import MISMATCH, UsageError, reporting_failures
from gradwire.cli.files import read_text
from gradwire.cli.options import options_of, taking
from gradwire.cli.session import AsJson
from gradwire.cli.tables import print_line

if TYPE_CHECKING:
    from gradwire.checker.acceptance import Known

_ADAPTER = "torch, jax, paddle, or your own: a Python file or module with a function `run`."
_KNOWN = "Accepted failures: a heading on each line, or a .json file from --json."


class Severity(StrEnum):
    PRECISION = "precision"
    WRONG = "wrong"


@taking(options_of(cases.Choice))
def check(
    name: Annotated[str, typer.Argument(metavar="ADAPTER", help=_ADAPTER)],
    fail_on: Annotated[
        Severity, typer.Option("--fail-on", help="The least severity that fails the run.")
    ] = Severity.PRECISION,
    known: Annotated[Path | None, typer.Option("--known", metavar="FILE", help=_KNOWN)] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Run the test vectors through someone else's kernels."""
    from gradwire.checker import wording
    from gradwire.checker.acceptance import Acceptance
    from gradwire.checker.findings import survey
    from gradwire.checker.judging import Judge
    from gradwire.checker.process import AdapterError, AdapterProcess
    from gradwire.wire.cases import encode_json
    from gradwire_ops.run.runtime import Runtime

    surveys, choice = [], cases.Choice(**options)
    with reporting_failures(), closing(Runtime()) as runtime:
        acceptance = Acceptance(_read_known(known) if known else (), fail_on is Severity.WRONG)
        subjects = cases.chosen_cases(runtime, choice)
        try:
            with AdapterProcess(name) as adapter:
                for subject, made in subjects.items():
                    surveys.append(survey(Judge(runtime, adapter, subject), made))
                    for line in () if as_json else wording.failure_lines(surveys[-1], acceptance):
                        print_line(line)
                    sys.stdout.flush()
        except AdapterError as error:
            raise UsageError(str(error)) from None

    if as_json:
        print(encode_json(wording.document(adapter.version, surveys, acceptance)).decode())
    else:
        title = f"{adapter.version or name}, {choice.dtype_name}"
        for line in wording.closing_lines(title, surveys, acceptance):
            print_line(line)
    if wording.has_failed(surveys, acceptance):
        raise typer.Exit(MISMATCH)


def _read_known(file: Path) -> tuple["Known", ...]:
    from gradwire.checker.acceptance import known_from_lines, known_from_report
    from gradwire_ops.errors import RefusalError

    read = known_from_report if file.suffix.lower() == ".json" else known_from_lines
    try:
        return read(read_text(file))
    except RefusalError as error:
        raise UsageError(f"{file}: {error.detail}") from None
