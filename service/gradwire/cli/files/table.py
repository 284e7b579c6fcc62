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
from gradwire.wire.elements import EXACT_IN_A_FLOAT
from gradwire_ops.errors import InvalidTensorError, quoted
from gradwire_ops.tensor.dense import Array, BareList

# A bare list travels as items, and a server takes only so many.
_MOST_INDICES = 1 << 20


class Table:
    """Its numbers are float64. A cell is looked at only if its column is used."""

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
        return _usable_as_indices(numbers.ravel() if 1 in numbers.shape else numbers)

    def members(self) -> dict[str, Member]:
        """Each column by its name in the header. With no header, the table is one tensor."""
        if self._header is None:
            return {UNNAMED: Member(self.tensor, 0)}
        return {name: Member(partial(self._named, name), 0) for name in self._header if name}

    def _named(self, name: str) -> Argument:
        at, *twins = (at for at in range(self._width) if self._name(at) == name)
        if twins:
            raise InvalidTensorError(f"columns {at + 1} and {twins[0] + 1} have the same name")
        return _usable_as_indices(self._numbers(at))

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
        """The column's own numbers decide, then the other columns', and then the delimiter."""
        if not self._has_commas:
            return "."
        if mark := shown_mark(cells) or self._shown_mark:
            return mark
        doubtful = next(
            (n for n, cell in enumerate(cells) if "," in cell and is_number(cell)), None
        )
        if doubtful is None or self._delimiter == ";":
            return "," if self._delimiter == ";" else "."
        raise self._refusal(
            doubtful,
            at,
            f"the comma in {quoted(cells[doubtful])} may mark decimals or thousands; "
            "save the table with decimal points, and without grouping",
        )

    @cached_property
    def _has_commas(self) -> bool:
        return any("," in cell and is_number(cell) for row in self._rows for cell in row.cells)

    @cached_property
    def _shown_mark(self) -> str | None:
        return shown_mark(*(row.cells for row in self._rows))

    def _refusal(self, index: int, at: int, fault: str) -> InvalidTensorError:
        name = f" ({quoted(self._name(at))})" if self._name(at) else ""
        return InvalidTensorError(f"line {self._rows[index].line}, column {at + 1}{name}: {fault}")


def _fault(cell: str, mark: str) -> str:
    if not cell:
        return "the cell is empty; for a missing value, write nan"
    if is_number(cell):
        return f"{quoted(cell)} does not have the decimal mark of the numbers above it, {mark!r}"
    return f"{quoted(cell)} is not a number"


def _usable_as_indices(numbers: Array) -> Argument:
    """As a bare list is: float64, unless a program indexes with it."""
    is_whole = (numbers == np.trunc(numbers)) & (np.abs(numbers) < EXACT_IN_A_FLOAT)
    return BareList(numbers) if numbers.size <= _MOST_INDICES and is_whole.all() else numbers
