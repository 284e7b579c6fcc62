"""One tenant's names in a store, and what a change would do to them."""

import math
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from gradwire.core.changes import Change, Condition, bundle_version, members_by_stored_name
from gradwire.core.errors import ConflictError, UnknownTensorError
from gradwire_ops.errors import quoted, unknown_name
from gradwire_ops.tensor.values import TensorSpec

_MOST_NAMES_COMPARED = 64


class Described(Protocol):
    """A tensor, or what stands for one that is kept elsewhere."""

    @property
    def spec(self) -> TensorSpec: ...

    @property
    def device(self) -> str: ...

    @property
    def version(self) -> str: ...


E = TypeVar("E", bound=Described)


class Slot(NamedTuple, Generic[E]):
    """What stands under one name. In a `bundle`, it is known as `member`."""

    entry: E
    charge: int
    ttl: float | None = None
    expires: float = math.inf
    bundle: str | None = None
    member: str = ""


class Footprint(NamedTuple):
    """The names that a change writes, each with its key among the entries, and that it removes."""

    written: Mapping[str, str]
    removed: list[str]


class Shelf(Generic[E]):
    """It is not thread-safe. A bundle exists while it has a member."""

    def __init__(self) -> None:
        self.slots: dict[str, Slot[E]] = {}
        self.bundles: dict[str, set[str]] = {}
        self.used = 0

    def footprint(self, change: Change[Any]) -> Footprint:
        """Refuses a change whose conditions fail, or that deletes what is not there."""
        for condition in change.conditions:
            condition.check(self._version(condition))
        if change.deleted is not None:
            if change.deleted not in self.slots:
                raise self.unknown_tensor(change.deleted, "name")
            return Footprint({}, [change.deleted])
        if change.bundle is None:
            return Footprint({name: name for name in change.entries}, [])
        if not change.entries and change.bundle not in self.bundles:
            raise self.unknown_bundle(change.bundle)
        written = members_by_stored_name(change.bundle, change.entries)
        for name in written.keys() & self.slots.keys():
            if (owner := self.slots[name].bundle) not in (None, change.bundle):
                raise ConflictError(
                    f"the member {quoted(written[name])} would be stored as {quoted(name)}, which "
                    f"belongs to the bundle {quoted(owner)}; choose another name for this one"
                )
        return Footprint(written, [*self.bundles.get(change.bundle, set()).difference(written)])

    def charged(self, names: Iterable[str]) -> int:
        return sum(self.slots[name].charge for name in names if name in self.slots)

    def set(self, name: str, slot: Slot[E] | None) -> Slot[E] | None:
        """Returns what stood there."""
        if old := self.slots.pop(name, None):
            self.used -= old.charge
            if old.bundle is not None:
                self.bundles[old.bundle].remove(name)
                if not self.bundles[old.bundle]:
                    del self.bundles[old.bundle]
        if slot:
            self.slots[name] = slot
            self.used += slot.charge
            if slot.bundle is not None:
                self.bundles.setdefault(slot.bundle, set()).add(name)
        return old

    def unknown_tensor(self, name: str, field: str) -> UnknownTensorError:
        if name in self.bundles:
            return UnknownTensorError(f"{quoted(name)} is a bundle, not one tensor", field)
        return UnknownTensorError(_unknown("stored tensor", name, self.slots), field)

    def unknown_bundle(self, name: str) -> UnknownTensorError:
        if name in self.slots:
            return UnknownTensorError(f"{quoted(name)} is one tensor, not a bundle", "bundle")
        return UnknownTensorError(_unknown("bundle", name, self.bundles), "bundle")

    def _version(self, condition: Condition) -> str | None:
        if not condition.of_bundle:
            slot = self.slots.get(condition.name)
            return None if slot is None else slot.entry.version
        names = self.bundles.get(condition.name)
        return bundle_version(self.slots[n].entry.version for n in names) if names else None


def _unknown(kind: str, name: str, known: dict[str, Any]) -> str:
    newest = (other for other in reversed(known) if other != name)
    return unknown_name(kind, name, islice(newest, _MOST_NAMES_COMPARED))
