"""The `gradwire` command. Each subcommand imports what it needs only when it runs."""

import sys
from typing import Annotated

import typer

from gradwire import __version__
from gradwire.cli.cases import cases
from gradwire.cli.check import check
from gradwire.cli.compute import evaluate, run
from gradwire.cli.convert import convert
from gradwire.cli.doctor import doctor
from gradwire.cli.explain import explain
from gradwire.cli.failures import USAGE, complain
from gradwire.cli.listings import info, ops
from gradwire.cli.serve import serve
from gradwire.cli.transfer import get, put

# A pretty traceback would print local variables, and those hold keys and tensors.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command(context_settings={"auto_envvar_prefix": "GRADWIRE"})(serve)
app.command()(run)
app.command("eval")(evaluate)
app.command()(explain)
app.command()(put)
app.command()(get)
app.command()(convert)
app.command()(ops)
app.command()(info)
app.command()(doctor)
app.command()(check)
app.command()(cases)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"gradwire {__version__}")
        raise typer.Exit


@app.callback()
def _gradwire(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Tensor ops and their derivatives, over HTTP."""


def main() -> None:
    try:
        status = app(prog_name="gradwire", standalone_mode=False)
    except typer.TyperException as error:  # Typer would draw a box around it.
        status = USAGE
        if len(sys.argv) > 1:  # With no arguments the help has been shown, and is enough.
            complain(error.format_message())
    sys.exit(status)
