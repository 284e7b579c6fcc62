"""Source text to a Python syntax tree, within limits. Nothing is ever compiled or executed."""

import ast
import re
import textwrap
import warnings
from collections.abc import Sequence
from threading import Lock

from gradwire_ops.errors import InvalidProgramError, quoted
from gradwire_ops.program.text.reserved import why_reserved, without_keywords

MAX_BYTES = 512 * 1024
MAX_BRACKETS = 100

_BRACKET = re.compile(r"""#[^\n]*|"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?|([(\[{])|([)\]}])""")
_NAME = re.compile(rb"\s*([\w\x80-\xff]+)")
_UNREADABLE = re.compile(r"[\0\ud800-\udfff]")
# Python's parser keeps its recursion depth, and `warnings` its filters, for the whole process.
_PARSER_LOCK = Lock()


def origin(line: int, column: int) -> str:
    return f"line {line}, column {column}"


def position_of(place: str) -> tuple[int, int]:
    """The line and column of an `origin`."""
    line, column = re.findall(r"\d+", place)[:2]
    return int(line), int(column)


def lines_of(text: str) -> list[str]:
    return re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))


class Source:
    """A program's tree, and the way back from its nodes to the text as it was sent."""

    def __init__(self, text: str) -> None:
        size = len(text.encode(errors="replace"))
        if size > MAX_BYTES:
            raise InvalidProgramError(
                f"the program has {size:,} bytes; the limit is {MAX_BYTES:,}", "program"
            )
        self._indented = lines_of(text)
        text = "\n".join(self._indented)
        _check_characters(text)
        self._lines = textwrap.dedent(text).split("\n")
        self._encoded = [line.encode() for line in self._lines]
        self._columns = list(map(_columns, self._lines))
        self.statements = self._parse()

    def origin(self, node: ast.expr | ast.stmt) -> str:
        return self._origin(node.lineno, self._columns[node.lineno - 1][node.col_offset] + 1)

    def name(self, node: ast.Name | ast.arg | ast.keyword | ast.FunctionDef) -> str:
        """As it was written: the tree holds a normalised form, in which µ has become μ."""
        line = self._encoded[node.lineno - 1]
        written = _NAME.match(line, node.col_offset + 3 * isinstance(node, ast.FunctionDef))
        return written[1].decode() if written else getattr(node, "name", "")

    def quote(self, node: ast.expr | ast.stmt) -> str:
        """The first line of a node's text, for a message."""
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        return quoted(self._encoded[node.lineno - 1][node.col_offset : end].decode())

    def refuse(self, node: ast.expr | ast.stmt, problem: str) -> InvalidProgramError:
        return InvalidProgramError(problem).at(self.origin(node))

    def too_deep(self) -> InvalidProgramError:
        longest = max(range(len(self._lines)), key=lambda at: len(self._lines[at]))
        return InvalidProgramError(
            "the expression is nested too deeply; split it into several assignments"
        ).at(origin(longest + 1, 1))

    def _origin(self, line: int, column: int) -> str:
        at = min(max(line, 1), len(self._lines)) - 1
        return origin(line, column + len(self._indented[at]) - len(self._lines[at]))

    def _parse(self) -> list[ast.stmt]:
        text = "\n".join(self._lines)
        try:
            return _tree(text).body
        except SyntaxError as error:
            self._check_keywords(text)
            place = self._origin(error.lineno or 1, max(error.offset or 1, 1))
            # Python's own words here advise a change to the interpreter's settings.
            too_long = "integer string conversion" in error.msg
            problem = "this integer is too large" if too_long else error.msg
            raise InvalidProgramError(problem).at(place) from None
        except (MemoryError, RecursionError, ValueError):
            raise self.too_deep() from None

    def _check_keywords(self, text: str) -> None:
        """Refuses a text that would have parsed, had its keywords been names."""
        renamed, keywords = without_keywords(text)
        if keywords:
            try:
                _tree(renamed)
            except (SyntaxError, MemoryError, RecursionError, ValueError):
                return
            place = self._origin(*_line_and_column(text, keywords[0].start()))
            raise InvalidProgramError(why_reserved(keywords[0][0])).at(place) from None


def _columns(line: str) -> Sequence[int]:
    """The character that each byte belongs to, since the tree counts columns in bytes."""
    if line.isascii():
        return range(len(line))
    return [column for column, character in enumerate(line) for _ in character.encode()]


def _tree(text: str) -> ast.Module:
    with _PARSER_LOCK, warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


def _line_and_column(text: str, offset: int) -> tuple[int, int]:
    return text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)


def _check_characters(text: str) -> None:
    def refuse(offset: int, problem: str) -> InvalidProgramError:
        return InvalidProgramError(problem).at(origin(*_line_and_column(text, offset)))

    if unreadable := _UNREADABLE.search(text):
        raise refuse(unreadable.start(), f"the character {unreadable[0]!r} cannot be used")
    depth = 0
    for match in _BRACKET.finditer(text):
        depth += bool(match[1]) - bool(match[2])
        if depth > MAX_BRACKETS:
            raise refuse(match.start(), f"brackets are nested more than {MAX_BRACKETS} deep")
