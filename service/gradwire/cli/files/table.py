"""A table in text: CSV, TSV, or what `numpy.savetxt` writes."""

import json
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from gradwire.cli.files.layout import lay_out
from gradwire.cli.files.numerals import is_number, read_number, shown_mark
from gradwire.client.advice import LOGGER
from gradwire.core.members import UNNAMED
from gradwire.core.request import Argument, Member
from gradwire_ops.errors import InvalidTensorError, quoted
from gradwire_ops.tensor.dense import Array, BareList


class Table:
    """Its numbers are bare lists. A cell is looked at only if its column is used."""

    def __init__(self, file: bytes) -> None:
        # Numbers are ASCII, so a title or a label in an old code page does no harm.
        text = file.decode(json.detect_encoding(file), "replace")
        self._delimiter, self._header, self._rows = lay_out(text)
        self._width = max(len(self._header or ()), *(len(row.cells) for row in self._rows))

    def tensor(self) -> Argument:
        """All of its numbers, as a vector if there is one row or one column."""
        columns = [at for at in range(self._width) if self._name(at) or any(self._column(at))]
        if self._header and not self._name(columns[0]) and all(map(self._name, columns[1:])):
            LOGGER.warning(
                "column %d has no name, so it is left out as row labels", columns.pop(0) + 1
            )
        numbers = np.stack([self._numbers(at) for at in columns], axis=1)
        return BareList(numbers.ravel() if 1 in numbers.shape else numbers)

    def members(self) -> dict[str, Member]:
        """Each column by its name in the header. With no header, the table is one tensor."""
        if self._header is None:
            return {UNNAMED: Member(self.tensor, 0)}
        places: dict[str, list[int]] = {}
        for at, name in enumerate(self._header):
            places.setdefault(name, []).append(at)
        return {name: Member(partial(self._named, *places[name]), 0) for name in places if name}

    def _named(self, at: int, *twins: int) -> Argument:
        if twins:
            raise InvalidTensorError(f"columns {at + 1} and {twins[0] + 1} have the same name")
        return BareList(self._numbers(at))

    def _name(self, at: int) -> str:
        return self._header[at] if self._header and at < len(self._header) else ""

    def _column(self, at: int) -> list[str]:
        return [row.cells[at] if at < len(row.cells) else "" for row in self._rows]

    def _numbers(self, at: int) -> Array:
        cells = self._column(at)
        mark = self._mark(at, cells)
        if mark == "." and (joined := "".join(cells)).isascii() and "_" not in joined:
            with suppress(ValueError):  # The loop below finds which cell it was.
                return np.array(cells, np.float64)
        numbers = np.empty(len(cells))
        for index, cell in enumerate(cells):
            if (number := read_number(cell, mark)) is None:
                raise self._refusal(index, at, _fault(cell, mark))
            numbers[index] = number
        return numbers

    def _mark(self, at: int, cells: list[str]) -> str:
        """The column's own numbers decide, or else the delimiter and the others, if they agree."""
        if not self._has_commas:
            return "."
        if mark := shown_mark(cells):
            return mark
        differing = (n for n, x in enumerate(cells) if read_number(x, ".") != read_number(x, ","))
        doubtful = next(
            (n for n in differing if is_number(cells[n]) and cells[n][-1].isdigit()), None
        )
        if doubtful is None:
            return "."
        marks = self._shown_marks | ({","} if self._delimiter == ";" else set())
        if "," not in cells[doubtful] and (self._delimiter == "," or "," not in marks):
            return "."
        if len(marks) == 1 and ("," in cells[doubtful] or self._delimiter == ";"):
            return marks.pop()
        raise self._refusal(
            doubtful,
            at,
            f"the mark in {quoted(cells[doubtful])} may stand for decimals or thousands; "
            "save the table with decimal points, and without grouping",
        )

    @cached_property
    def _has_commas(self) -> bool:
        return any("," in cell and is_number(cell) for row in self._rows for cell in row.cells)

    @cached_property
    def _shown_marks(self) -> set[str]:
        return set(filter(None, (shown_mark(self._column(at)) for at in range(self._width))))

    def _refusal(self, index: int, at: int, fault: str) -> InvalidTensorError:
        name = f" ({quoted(self._name(at))})" if self._name(at) else ""
        return InvalidTensorError(f"line {self._rows[index].line}, column {at + 1}{name}: {fault}")


def _fault(cell: str, mark: str) -> str:
    if not cell:
        return "the cell is empty; for a missing value, write nan"
    if is_number(cell):
        return f"{quoted(cell)} does not have the decimal mark of the numbers above it, {mark!r}"
    return f"{quoted(cell)} is not a number"
