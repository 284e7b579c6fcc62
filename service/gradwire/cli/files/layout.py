"""Where a table's cells are: its delimiter, and what is title, header and data."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import filterfalse, islice, pairwise, takewhile
from typing import NamedTuple

from gradwire.cli.files.numerals import is_number, tidied
from gradwire.core.errors import MalformedBodyError
from gradwire_ops.errors import quoted

# Of two that fit, the earlier: `1,5;2,5` has decimal commas.
_DELIMITERS = "\t;,| "
_SAMPLED_ROWS = 200
_DECLARATION = re.compile(r'"?sep=(.)"?\s*', re.DOTALL)
# What people write in place of a number.
_NO_NUMBER = re.compile(r"(?i)#.+|n/?a|null|none|missing|[-?.\u2013]+|[<>~\u2264\u2265]=? ?[\d.,]+")
_SURE_COMMENT = re.compile(r" *#(?: |$)")
_ERROR_VALUE = re.compile(r"#(?:N/A|NV|[A-Z/0]+[!?])")
_SUMMARY = re.compile(r"(?i)(?:(?:grand|sub) ?)?(?:totals?|sum|summe|gesamt|mean|average):?")
_NO_DECIMALS_BEFORE = re.compile(r"[-+]?\d+,\d+(?:[eE][-+]?\d+)?|[-+]?\d+")


class Row(NamedTuple):
    """`cells` ends with the last that is not empty. `span` also counts the empty ones after it."""

    line: int
    cells: list[str]
    span: int

    @property
    def has_number(self) -> bool:
        return any(map(is_number, self.cells))


class Layout(NamedTuple):
    delimiter: str
    header: list[str] | None
    rows: list[Row]


def lay_out(text: str) -> Layout:
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text.removesuffix("\x1a"))
    declared = _DECLARATION.fullmatch(lines[0]) if lines else None
    if declared:  # Excel's way of saying so.
        lines[0] = "\n"
    delimiter = declared[1] if declared else max(_DELIMITERS, key=lambda x: _fit(lines, x))
    rows = list(_rows(lines, delimiter))
    width = _usual_width([row for row in rows if not row.cells[0].startswith("#")])
    is_comment = partial(_is_comment, lines=lines, width=width)
    comments, rows = [*takewhile(is_comment, rows)], [*filterfalse(is_comment, rows)]
    _check_quotes(rows, delimiter)
    titles = _count_titles(rows, width)
    if not declared and delimiter == "," and titles:
        _check_not_one_column(rows[titles - 1], rows[titles:])
    header, body = _split_header(rows[titles:], comments[-1:] if not titles else [], width)
    if not body:
        raise MalformedBodyError("the table has no rows of numbers")
    if header is None and titles and rows[titles - 1].span == width - 1 > (delimiter != " "):
        raise MalformedBodyError(
            f"line {rows[titles - 1].line} has one cell fewer than the rows below it. If it is "
            "the header, name every column; if it is a title, put # before it"
        )
    named = (
        len(header)
        if header
        else max((len(r.cells) for r in body if r.span == width), default=width)
    )
    for row in body:  # Its cells may have moved, so no column could be trusted.
        if row.span != width and not len(row.cells) <= named <= row.span:
            cells = f"{row.span} cell{'s' * (row.span != 1)}"
            raise MalformedBodyError(f"line {row.line} has {cells}, and other rows have {width}")
    _check_no_total(body)
    return Layout(delimiter, header, body)


def _rows(lines: list[str], delimiter: str) -> Iterator[Row]:
    """All that are not blank."""
    spaced = delimiter == " "
    source = (line.replace('"', "") if _SURE_COMMENT.match(line) else line for line in lines)
    source = (" ".join(line.split()) + "\n" for line in source) if spaced else source
    reader, line = csv.reader(source, delimiter=delimiter, skipinitialspace=True), 1
    try:
        for written in reader:
            cells = list(map(tidied, written))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(line, cells, len(written))
            line = reader.line_num + 1
    except csv.Error as error:
        raise MalformedBodyError(f"line {line} cannot be read as a row: {error}") from None


def _fit(lines: list[str], delimiter: str) -> int:
    """How many of the first rows it cuts into one number of cells, some of them numbers."""
    try:
        rows = [
            *islice((r for r in _rows(lines, delimiter) if r.cells[0][:1] != "#"), _SAMPLED_ROWS)
        ]
    except MalformedBodyError:
        return -1
    numeric = [row for row in rows if row.has_number]
    width = _usual_width(numeric)
    return sum(row.span == width for row in rows) if width > 1 else 0


def _usual_width(rows: list[Row]) -> int:
    spans = Counter(row.span for row in rows[:_SAMPLED_ROWS] if row.has_number)
    return max(spans, key=lambda span: (spans[span], span), default=1)


def _is_comment(row: Row, lines: list[str], width: int) -> bool:
    """A header `#`, a label `#12` and a spreadsheet's `#N/A` start like one, and fit the table."""
    first = row.cells[0]
    if not first.startswith("#") or _ERROR_VALUE.fullmatch(first):
        return False
    fits = row.span == width > 1 and (row.has_number or first == "#")
    return not fits or _SURE_COMMENT.match(lines[row.line - 1]) is not None


def _check_quotes(rows: list[Row], delimiter: str) -> None:
    for row in rows:
        later = (
            line
            for cell in row.cells
            if "\n" in cell or "\r" in cell
            for line in cell.splitlines()[1:]
        )
        for cells in (line.split(delimiter) for line in later):
            if len(cells) >= row.span and any(is_number(tidied(cell)) for cell in cells):
                raise MalformedBodyError(
                    f'line {row.line} opens a quote (") that takes in the rows below it; close it'
                )


def _count_titles(rows: list[Row], width: int) -> int:
    """A title starts with words, and stops short of the table's last column or is set apart."""
    filled = max((len(row.cells) for row in rows[:_SAMPLED_ROWS] if row.span == width), default=1)
    for count, (row, below) in enumerate(pairwise(rows)):
        is_words = not below.has_number and not any(map(_NO_NUMBER.fullmatch, below.cells))
        is_apart = below.line > row.line + 1 or (filled == 1 and " " in row.cells[0])
        is_misfit = len(row.cells) < filled or row.span > width
        if row.has_number:
            is_title = is_words and (is_misfit or is_apart) and not is_number(row.cells[0])
        else:
            may_be_header = not is_words and len(row.cells) > 1 and row.span == width
            is_title = (is_misfit and not may_be_header) or (is_words and is_apart)
        if not is_title or all(map(_NO_NUMBER.fullmatch, row.cells)):
            return count
    return max(len(rows) - 1, 0)


def _split_header(
    rows: list[Row], comments: list[Row], width: int
) -> tuple[list[str] | None, list[Row]]:
    if rows and not rows[0].has_number and not all(map(_NO_NUMBER.fullmatch, rows[0].cells)):
        return rows[0].cells, rows[1:]
    for comment in comments:  # As `numpy.savetxt` writes a header.
        first = comment.cells[0].lstrip("# ")
        names = [first, *comment.cells[1:]] if first else comment.cells[1:]
        if len(names) == width:
            return names, rows
    return None, rows


def _check_no_total(rows: list[Row]) -> None:
    """Its label is likely in a column that is unused, and it would then pass for data."""
    *others, last = rows
    for label in filter(_SUMMARY.fullmatch, last.cells):
        if others and not any(label in row.cells for row in others):
            raise MalformedBodyError(
                f"line {last.line}, {quoted(label)}, seems to sum up the others; "
                "delete it, or if it is data give it another label"
            )


def _check_not_one_column(title: Row, rows: list[Row]) -> None:
    joined = (",".join(row.cells) for row in rows)
    if title.span == 1 and all(map(_NO_DECIMALS_BEFORE.fullmatch, joined)):
        raise MalformedBodyError(
            f"line {rows[0].line}, {quoted(','.join(rows[0].cells))}, may be one number with a "
            "decimal comma, or two. To say which, make the first line sep=; or sep=,"
        )
