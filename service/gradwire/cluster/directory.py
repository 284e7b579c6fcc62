"""The one actor that knows every stored tensor's name, and owns its data in Ray's object store.

Ray frees an object when the process that made it dies. So a replica only lends its data, and what
is kept is a copy made at the directory's request.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from gradwire.core.changes import Change, Condition
from gradwire.core.documents import StoredEntry
from gradwire.core.errors import ConflictError
from gradwire.core.ledger import Ledger
from gradwire.core.packing import Packed
from gradwire.core.store import Found, Room
from gradwire_ops.errors import OverloadedError
from gradwire_ops.tensor.values import TensorSpec

_NAME, _NAMESPACE = "directory", "gradwire"


@dataclass(frozen=True, eq=False)
class Parcel:
    """One version of a tensor. `data` refers to it in the object store.

    On its way to the directory, a small one holds the packed tensor itself.
    """

    version: str
    spec: TensorSpec
    device: str
    data: Any


@dataclass(frozen=True)
class Writer:
    """Limits come with each write, since the directory outlives a change of flags."""

    node_id: str
    room: Room
    patience: float


def _copy(packed: Packed) -> tuple[Packed, None]:
    """The second result can be awaited without fetching the first."""
    return packed, None


class Directory:
    """Methods run on one event loop, so whatever lies between two `await`s is atomic."""

    def __init__(self) -> None:
        self._ledger: Ledger[Parcel] = Ledger(Room(0))
        self._current: WeakValueDictionary[str, Parcel] = WeakValueDictionary()
        # No retries: to repeat the task, Ray would have to keep its argument for ever.
        self._copy = ray.remote(num_cpus=0, num_returns=2, max_retries=0)(_copy)

    async def read(
        self, tenant: str, names: Mapping[str, str], bundle: str | None
    ) -> Found[Parcel]:
        return self._ledger.snapshot(tenant).read(names, bundle)

    async def check(self, writer: Writer, change: Change[int]) -> None:
        self._ledger.room = writer.room
        self._ledger.check(change)

    async def commit(self, writer: Writer, change: Change[Parcel]) -> None:
        self._ledger.commit(change.holding(await self._adopt(writer, change.entries)))

    async def forget(self, tenant: str, name: str, version: str) -> None:
        """Delete a tensor whose data is lost, unless it has been replaced since."""
        with suppress(ConflictError):
            self._ledger.commit(Change(tenant, {}, (Condition(name, (version,)),), deleted=name))

    async def listing(self, tenant: str, name: str | None) -> list[StoredEntry]:
        return self._ledger.listing(tenant, name)

    async def survey(self, versions: list[str]) -> tuple[int, list[str]]:
        """The bytes in use, and which of `versions` were replaced or deleted, or have expired."""
        self._ledger.drop_expired()
        return self._ledger.used, [version for version in versions if version not in self._current]

    async def _adopt(self, writer: Writer, parcels: Mapping[str, Parcel]) -> dict[str, Parcel]:
        try:
            async with asyncio.timeout(writer.patience):
                owned = {name: await self._own(writer, parcel) for name, parcel in parcels.items()}
        except (TimeoutError, ray.exceptions.RayError) as error:
            raise OverloadedError(
                f"Ray's object store did not take the data ({type(error).__name__}), so nothing "
                "was stored; try again shortly"
            ) from None
        self._ledger.room = writer.room
        return owned

    async def _own(self, writer: Writer, parcel: Parcel) -> Parcel:
        if isinstance(parcel.data, ray.ObjectRef):
            # Copied where it already is, so that the store grows with the cluster.
            near = NodeAffinitySchedulingStrategy(writer.node_id, soft=True)
            data, copied = self._copy.options(scheduling_strategy=near).remote(parcel.data)
            await copied
        else:
            data = ray.put(parcel.data)
        owned = self._current[parcel.version] = replace(parcel, data=data)
        return owned


def open_directory() -> Any:
    """A handle on the cluster's directory, which is started if there is none yet."""
    return (
        ray.remote(Directory)
        .options(
            name=_NAME,
            namespace=_NAMESPACE,
            get_if_exists=True,
            lifetime="detached",
            max_restarts=-1,
            num_cpus=0,
            # The cluster ends with its head node anyway, so no other node's death costs the names.
            resources={"node:__internal_head__": 0.001},
        )
        .remote()
    )


def close_directory() -> None:
    """Frees every stored tensor."""
    with suppress(ValueError):  # There is none.
        ray.kill(ray.get_actor(_NAME, _NAMESPACE))
