"""Every failure as one line on standard error, and an exit status that says what kind it was."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

MISMATCH = 1
USAGE = 2
REFUSED = 3
UNAVAILABLE = 4
FAULT = 5


class UsageError(Exception):
    """The command line is wrong, or a file that it names cannot be used."""


def printable(text: str) -> str:
    """Text from a file or a server, kept to one line and unable to steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(text.splitlines()))


def complain(message: str) -> None:
    typer.echo(f"gradwire: {printable(message)}", err=True)


@contextmanager
def reporting_failures() -> Iterator[None]:
    from gradwire.client.errors import Error, ServerError, UnavailableError, public_errors

    try:
        with public_errors():
            yield
    except UsageError as error:
        complain(str(error))
        raise typer.Exit(USAGE) from None
    except Error as error:
        complain(str(error))
        statuses = {UnavailableError: UNAVAILABLE, ServerError: FAULT}
        raise typer.Exit(statuses.get(type(error), REFUSED)) from None
