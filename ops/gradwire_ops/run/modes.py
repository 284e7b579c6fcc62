"""The modes, and what the names of a request's tensors mean in each."""

from collections.abc import Collection, Iterable, Sequence
from enum import Enum
from typing import NamedTuple

from gradwire_ops.catalog.declaring.declaration import MODES
from gradwire_ops.errors import InvalidRequestError, UnknownModeError, quoted, unknown_name

# An op has these if it has `grad`.
MATRIX_MODES = ("jacobian", "hessian")
ALL_MODES = MODES + MATRIX_MODES
LAYOUTS = ("dense", "csr")


class Role(Enum):
    """What a tensor is to the one it is named after. The values are for messages."""

    VALUE = "the value of"
    SEED = "the incoming gradient of"
    GRADIENT = "the gradient of"
    DIRECTION = "the incoming gradient of the gradient of"
    SEED_GRADIENT = "the gradient of the incoming gradient of"
    TANGENT = "the tangent of"
    JACOBIAN = "the Jacobian of"
    HESSIAN = "the Hessian"


class Meaning(NamedTuple):
    role: Role
    subject: str

    @property
    def name(self) -> str:
        return _SPELLINGS[self.role].format(self.subject)

    def __str__(self) -> str:
        return f"{self.role.value} {quoted(self.subject)}" if self.subject else self.role.value


_SPELLINGS = {
    Role.VALUE: "{}",
    Role.SEED: "grad_{}",
    Role.GRADIENT: "grad_{}",
    Role.DIRECTION: "grad_{}_grad",
    Role.SEED_GRADIENT: "grad_{}_grad",
    Role.TANGENT: "tangent_{}",
    Role.JACOBIAN: "jacobian_{}",
    Role.HESSIAN: "hessian",
}


def check_mode(mode: str) -> None:
    if mode not in ALL_MODES:
        raise UnknownModeError(unknown_name("mode", mode, ALL_MODES))


def check_options(mode: str, wrt: Sequence[str] | None, layout: str | None) -> None:
    if wrt is not None and mode in ("forward", "jvp"):
        raise InvalidRequestError(
            f"wrt has no meaning in {mode} mode: it is for grad, double-grad, jacobian and hessian",
            "wrt",
        )
    if wrt is not None and (not wrt or len(set(wrt)) < len(wrt)):
        raise InvalidRequestError("wrt must name at least one input, each once", "wrt")
    if layout is not None and layout not in LAYOUTS:
        raise InvalidRequestError(unknown_name("layout", layout, LAYOUTS), "layout")
    if layout is not None and mode not in MATRIX_MODES:
        raise InvalidRequestError(
            f"layout has no meaning in {mode} mode: it is for jacobian and hessian", "layout"
        )


def derivatives_taken(mode: str, inputs: Iterable[str], results: Iterable[str]) -> list[Meaning]:
    """What a request may send beside the inputs themselves."""
    if mode == "jvp":
        return _each(Role.TANGENT, inputs)
    seeds = [] if mode in ("forward", "jacobian") else _each(Role.SEED, results)
    return seeds + _each(Role.DIRECTION, inputs) if mode == "double-grad" else seeds


def default_outputs(
    mode: str, inputs: Iterable[str], results: Sequence[str], differentiable: Collection[str]
) -> list[Meaning]:
    """`inputs` are the differentiable ones, and `differentiable` such results."""
    if mode in ("forward", "jvp"):
        return _each(Role.VALUE, results) + _each(
            Role.TANGENT, differentiable if mode == "jvp" else ()
        )
    if mode == "jacobian":
        return _each(Role.VALUE, results) + _each(Role.JACOBIAN, differentiable)
    if mode == "hessian":
        return [Meaning(Role.HESSIAN, "")]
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
