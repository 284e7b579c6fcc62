"""Plain tables. Every cell is text: nothing in one is read as markup."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from gradwire.cli.failures import printable

_UNWRAPPED = 10_000


def print_rows(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=None, pad_edge=False, header_style="bold")
    for row in rows:
        table.add_row(*(Text("" if cell is None else printable(str(cell))) for cell in row))
    console = Console()
    if console.is_terminal:
        console.print(table)
        return
    # One unpadded line a row, for grep.
    console.width = _UNWRAPPED
    for line in console.render_lines(table, pad=False):
        print_line("".join(segment.text for segment in line).rstrip())


def print_line(text: str = "") -> None:
    print(printable(text))
