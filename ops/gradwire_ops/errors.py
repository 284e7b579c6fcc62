"""The reasons for which a computation is refused, and helpers for wording them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import ClassVar, Literal, Self, TypeAlias, get_args

from gradwire_ops.suggestions import nearest_name

Reason: TypeAlias = Literal["singular", "not_positive_definite", "no_convergence"]
REASONS: tuple[Reason, ...] = get_args(Reason)

_LONGEST_QUOTE = 80
_MOST_LISTED = 16


class RefusalError(Exception):
    """A request that cannot be served. `code` is the problem code that clients see.

    One that values caused has a `reason`, and the `index` of the first such place in the batch.
    """

    code: ClassVar[str]
    reason: Reason | None = None
    index: tuple[int, ...] | None = None
    is_placed = False

    def __init__(self, detail: str, field: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.field = field

    def __str__(self) -> str:
        return self.detail

    def at(self, origin: str) -> Self:
        """The same refusal, located in a program, unless it has a place or `origin` is empty."""
        if self.is_placed or not origin:
            return self
        located = copy(self)
        located.detail, located.field = placed(origin, self.detail), "program"
        located.args, located.is_placed = (located.detail,), True
        return located

    def because(self, reason: Reason, index: Iterable[int]) -> Self:
        self.reason, self.index = reason, tuple(map(int, index))
        return self


class UnknownOpError(RefusalError):
    code = "unknown_op"


class UnknownModeError(RefusalError):
    code = "unknown_mode"


class InvalidRequestError(RefusalError):
    code = "invalid_request"


class InvalidOutputError(InvalidRequestError):
    """One output cannot be given. Several fields can ask for an output, so it carries the name."""

    output = ""

    @classmethod
    def of(cls, output: str, detail: str) -> Self:
        error = cls(detail, "outputs")
        error.output = output
        return error


class InvalidTensorError(RefusalError):
    code = "invalid_tensor"


class InvalidProgramError(RefusalError):
    code = "invalid_program"


class TooLargeError(InvalidProgramError):
    """A program grows past a limit as it is traced."""


class ShapeMismatchError(RefusalError):
    code = "shape_mismatch"


class UncountedError(ShapeMismatchError):
    """A shape rests on how many entries a derived sparse pattern has. `culprit` is its node."""

    culprit: object = None


class UnsupportedDtypeError(RefusalError):
    code = "unsupported_dtype"


class IndexDtypeError(UnsupportedDtypeError):
    """An index is not an integer. `culprit` is its node."""

    culprit: object = None


class NotDifferentiableError(RefusalError):
    code = "not_differentiable"


class DeviceUnavailableError(RefusalError):
    code = "device_unavailable"


class OverBudgetError(RefusalError):
    code = "over_budget"


class OverloadedError(RefusalError):
    code = "overloaded"


class StoppedError(Exception):
    """The caller raised the stop flag, and the work was abandoned."""


def placed(origin: str, words: str) -> str:
    """An origin is a line and a column. Within a function, "; " and its callers follow."""
    place, _, callers = origin.partition("; ")
    return f"{place}: {words} ({callers})" if callers else f"{place}: {words}"


def quoted(value: object) -> str:
    """A user's value as it may appear in a message: escaped, and cut short."""
    try:
        text = repr(value[: _LONGEST_QUOTE + 1] if isinstance(value, str | bytes) else value)
    except (ValueError, RecursionError):  # An integer of thousands of digits; a very deep list.
        return f"a huge {type(value).__name__}"
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> str:
    """Words for a name that is not among `valid`, with the one that was likely meant, if any."""
    names = list(valid)
    message = f"unknown {kind} {quoted(name)}"
    if not names:
        return f"{message}: there are none here"
    nearest = nearest_name(name, names)
    if nearest is not None:
        message += f"; did you mean {quoted(nearest)}?"
    if len(names) <= _MOST_LISTED and names != [nearest]:
        message += f"{'.' if nearest is None else ''} Valid: {', '.join(map(quoted, names))}"
    return message


def blame(error: RefusalError, field: str | None) -> None:
    """Name the field at fault, unless a reader further in already has."""
    if error.field is None and field is not None:
        error.field = field
        error.detail = f"{field}: {error.detail}"


@contextmanager
def blaming(field: str | None) -> Iterator[None]:
    """Within it, a refusal is blamed on `field`."""
    try:
        yield
    except RefusalError as error:
        blame(error, field)
        raise
