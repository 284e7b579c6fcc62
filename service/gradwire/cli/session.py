"""Where a command runs: in this process, or on the server that `--url` names."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from gradwire.cli.failures import UsageError

if TYPE_CHECKING:
    from gradwire.client.local import Local
    from gradwire.client.synchronous import Client

Url = Annotated[
    str | None,
    typer.Option(
        "--url", envvar="GRADWIRE_URL", help="Use this server.", show_default="this process"
    ),
]
ApiKey = Annotated[
    str | None, typer.Option("--api-key", envvar="GRADWIRE_API_KEY", help="The server's key.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]


@contextmanager
def session(url: str | None, api_key: str | None) -> Iterator["Client | Local"]:
    if not url:
        from gradwire.client.local import Local

        with Local() as local:
            yield local
        return

    from gradwire.cli.progress import TransferBars
    from gradwire.client.synchronous import Client

    bars = TransferBars()
    try:
        # The server's own deadline bounds the wait, and only its operator knows what that is.
        client = Client(url, api_key=api_key, timeout=None, progress=bars.show)
    except ValueError as error:
        raise UsageError(str(error)) from None
    with closing(bars), client:
        yield client
