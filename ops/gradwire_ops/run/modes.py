"""The four modes, and what the names of a request's tensors mean in each."""

from collections.abc import Collection, Iterable, Sequence
from enum import Enum
from typing import NamedTuple

from gradwire_ops.catalog.declaring.declaration import MODES
from gradwire_ops.errors import InvalidRequestError, UnknownModeError, quoted, unknown_name


class Role(Enum):
    """What a tensor is to the one it is named after. The values are for messages."""

    VALUE = "the value of"
    SEED = "the incoming gradient of"
    GRADIENT = "the gradient of"
    DIRECTION = "the incoming gradient of the gradient of"
    SEED_GRADIENT = "the gradient of the incoming gradient of"
    TANGENT = "the tangent of"


class Meaning(NamedTuple):
    role: Role
    subject: str

    @property
    def name(self) -> str:
        return _SPELLINGS[self.role].format(self.subject)

    def __str__(self) -> str:
        return f"{self.role.value} {quoted(self.subject)}"


_SPELLINGS = {
    Role.VALUE: "{}",
    Role.SEED: "grad_{}",
    Role.GRADIENT: "grad_{}",
    Role.DIRECTION: "grad_{}_grad",
    Role.SEED_GRADIENT: "grad_{}_grad",
    Role.TANGENT: "tangent_{}",
}


def check_mode(mode: str) -> None:
    if mode not in MODES:
        raise UnknownModeError(unknown_name("mode", mode, MODES))


def derivatives_taken(mode: str, inputs: Iterable[str], results: Iterable[str]) -> list[Meaning]:
    """What a request may send beside the inputs themselves."""
    if mode == "jvp":
        return _each(Role.TANGENT, inputs)
    seeds = [] if mode == "forward" else _each(Role.SEED, results)
    return seeds + _each(Role.DIRECTION, inputs) if mode == "double-grad" else seeds


def default_outputs(
    mode: str, inputs: Iterable[str], results: Sequence[str], differentiable: Collection[str]
) -> list[Meaning]:
    """`inputs` are the differentiable ones, and `differentiable` such results."""
    if mode in ("forward", "jvp"):
        return _each(Role.VALUE, results) + _each(
            Role.TANGENT, differentiable if mode == "jvp" else ()
        )
    second = differentiable if mode == "double-grad" else ()
    return _each(Role.GRADIENT, inputs) + _each(Role.SEED_GRADIENT, second)


def by_name(mode: str, values: Iterable[str], derivatives: Iterable[Meaning]) -> dict[str, Meaning]:
    """Refuses a name that would have two meanings."""
    names: dict[str, Meaning] = {}
    for meaning in (*_each(Role.VALUE, values), *derivatives):
        if names.setdefault(meaning.name, meaning) != meaning:
            raise InvalidRequestError(
                f"in {mode} mode {quoted(meaning.name)} would be both {names[meaning.name]} and "
                f"{meaning}: rename one in the program",
                "program",
            )
    return names


def _each(role: Role, subjects: Iterable[str]) -> list[Meaning]:
    return [Meaning(role, subject) for subject in subjects]
