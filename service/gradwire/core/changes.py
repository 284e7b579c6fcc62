"""A change to the store, and the conditions on which it is made."""

import hashlib
import re
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from gradwire.core.errors import ConflictError, PreconditionError
from gradwire_ops.errors import InvalidRequestError, quoted

T = TypeVar("T")
U = TypeVar("U")

LONGEST_NAME = 128
NAME_PATTERN = rf"[A-Za-z0-9_][A-Za-z0-9_.-]{{0,{LONGEST_NAME - 1}}}"
ANY_VERSION = "*"

_NAME = re.compile(NAME_PATTERN)
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_.-]")
_VERSION_BYTES = 12


@dataclass(frozen=True, slots=True)
class Condition:
    """The version of a tensor, or of a bundle, must be among `versions`, or if `negated` not.

    `field` is the request's field that asked. With none, a header did.
    """

    name: str
    versions: tuple[str, ...]
    negated: bool = False
    of_bundle: bool = False
    field: str | None = None

    def check(self, current: str | None) -> None:
        accepts_any = self.field is None and ANY_VERSION in self.versions
        if (current is not None and (accepts_any or current in self.versions)) == self.negated:
            raise self.refusal(current)

    def refusal(self, current: str | None) -> ConflictError:
        if current is None:
            found = "does not exist"
        elif self.negated:
            found = f"already exists, at version {current!r}"
        else:
            found = f"is at version {current!r}, not {quoted(', '.join(self.versions))}"
        subject = f"{'bundle' if self.of_bundle else 'stored tensor'} {quoted(self.name)}"
        kind = PreconditionError if self.field is None else ConflictError
        return kind(f"{subject} {found}, so this request changed nothing", self.field)


@dataclass(frozen=True, slots=True)
class Change(Generic[T]):
    """What one tenant's request does to the store, all or none.

    With a `bundle`, `entries` are its members by their own names, and replace all that it had:
    so none deletes it. If the change `renews`, each entry starts afresh the time to live of the
    tensor that it replaces.
    """

    tenant: str
    entries: Mapping[str, T] = field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()
    ttl: float | None = None
    renews: bool = False
    bundle: str | None = None
    deleted: str | None = None

    def holding(self, entries: Mapping[str, U]) -> "Change[U]":
        rest = self.conditions, self.ttl, self.renews, self.bundle, self.deleted
        return Change(self.tenant, entries, *rest)


def new_version() -> str:
    """Random, so that no restart, other server or restored backup can repeat one."""
    return secrets.token_hex(_VERSION_BYTES)


def bundle_version(versions: Iterable[str]) -> str:
    """It changes whenever a member is replaced, is deleted or expires."""
    joined = " ".join(sorted(versions)).encode()
    return hashlib.blake2b(joined, digest_size=_VERSION_BYTES).hexdigest()


def check_name(name: str, field: str | None = None, kind: str = "stored tensor") -> None:
    if not _NAME.fullmatch(name):
        raise InvalidRequestError(
            f"{quoted(name)} cannot name a {kind}: use 1 to {LONGEST_NAME} letters, digits, '_', "
            "'.' and '-', starting with a letter, a digit or '_'",
            field,
        )


def member_name(bundle: str, member: str) -> str:
    """The name of the stored tensor that a member is."""
    return f"{bundle}.{_NOT_IN_A_NAME.sub('_', member)}"


def members_by_stored_name(bundle: str, members: Iterable[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for member in members:
        name = member_name(bundle, member)
        if not member or len(name) > LONGEST_NAME:
            raise InvalidRequestError(
                f"the member {quoted(member)} needs a name that, with the bundle's and a dot "
                f"before it, has at most {LONGEST_NAME} characters"
            )
        if named.setdefault(name, member) != member:
            raise InvalidRequestError(
                f"the members {quoted(named[name])} and {quoted(member)} would both be stored "
                f"as {quoted(name)}; rename one"
            )
    return named
