"""The numbers in a table's cells, whichever mark they have before their decimals."""

import re
from collections.abc import Sequence

# Spaces and apostrophes group digits under either mark.
_GROUPING = " \u00a0\u202f'\u2019"
_WORDS = re.compile(r"[-+]?(?:nan|inf|infinity)", re.IGNORECASE)


def _pattern(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{grouping}{_GROUPING}]\d{{3}})+|\d+)"
    return re.compile(rf"[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eEdD][-+]?\d+)?", re.ASCII)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PYTHON = {
    mark: str.maketrans({mark: ".", "d": "e", "D": "e"} | dict.fromkeys(other + _GROUPING))
    for mark, other in (".,", ",.")
}


def tidied(cell: str) -> str:
    return cell.strip().replace("\u2212", "-")


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in (*_PATTERNS.values(), _WORDS))


def read_number(cell: str, mark: str) -> float | None:
    if _PATTERNS[mark].fullmatch(cell):
        return float(cell.translate(_TO_PYTHON[mark]))
    return float(cell) if _WORDS.fullmatch(cell) else None


def shown_mark(cells: Sequence[str]) -> str | None:
    """The decimal mark of the first number that can have only one: `1,234` can have either."""
    for cell in cells:
        if "," in cell or "." in cell:
            fitting = [mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(cell)]
            if len(fitting) == 1:
                return fitting[0]
    return None
