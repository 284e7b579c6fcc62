"""The store as a replica sees it: names from the directory, data from Ray's object store."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, ObjectLostError, RayError, RayTaskError

from gradwire.cluster.directory import Parcel, Writer, open_directory
from gradwire.core.changes import Change, member_name
from gradwire.core.documents import StoredEntry
from gradwire.core.errors import UnknownTensorError
from gradwire.core.packing import pack, unpack
from gradwire.core.sizes import KIB
from gradwire.core.store import Entry, Found, Room, Snapshot, charge_for
from gradwire_ops.caching import BoundedCache
from gradwire_ops.errors import DeviceUnavailableError, OverloadedError, RefusalError, quoted
from gradwire_ops.tensor.values import Tensor, to_host

# Below this, sending a tensor to the directory costs less than running a task to copy it.
_SENT_BY_VALUE = 256 * KIB
_MOST_CACHED = 4096  # Every second, the directory is asked about each.


class RayStore:
    """Every method but `snapshot` and `drop_expired` waits for other processes.

    Each read asks the directory which version is current, so no replica can serve a stale one.
    `move(tensor, device)` brings a tensor that was stored on a GPU to this replica's.
    """

    remote = True
    durable = False

    def __init__(self, room: Room, patience: float, move: Callable[[Tensor, str], Tensor]) -> None:
        self.room = room
        self.used = 0  # As of the last survey.
        self._patience = patience
        self._move = move
        self._directory = open_directory()
        self._writer = Writer(ray.get_runtime_context().get_node_id(), room, patience)
        self._cache: BoundedCache[Entry] = BoundedCache(room.total)  # By version, so never wrong.
        self._surveyor = ThreadPoolExecutor(1, "gradwire-survey")
        self._surveying: Future[None] | None = None
        ray.get(self._directory.survey.remote([]))  # Not ready until the directory is.

    def snapshot(self, tenant: str) -> Snapshot:
        return _LateSnapshot(self, tenant)

    def read(
        self,
        tenant: str,
        names: Mapping[str, str],
        bundle: str | None,
        wanted: Callable[[str], bool],
    ) -> Found[Entry]:
        parcels: Found[Parcel] = self._ask("read", tenant, names, bundle)
        found = Found[Entry]({}, {}, [])
        for field, parcel in parcels.tensors.items():
            found.tensors[field] = self._entry(parcel, tenant, names[field], field)
        for member, parcel in parcels.members.items():
            if wanted(member):
                name = member_name(bundle or "", member)
                found.members[member] = self._entry(parcel, tenant, name, "bundle")
            else:
                found.others.append(member)
        return found

    def check(self, change: Change[int]) -> None:
        self._ask("check", self._writer, change)

    def commit(self, change: Change[Entry]) -> None:
        parcels = {key: _wrap(entry) for key, entry in change.entries.items()}
        self._tell("commit", self._writer, change.holding(parcels))
        for key, parcel in parcels.items():
            self._remember(parcel, change.entries[key].tensor)

    def listing(self, tenant: str, name: str | None = None) -> list[StoredEntry]:
        listing: list[StoredEntry] = self._ask("listing", tenant, name)
        return listing

    def close(self) -> None:
        pass

    def drop_expired(self) -> None:
        if self._surveying is None or self._surveying.done():
            self._surveying = self._surveyor.submit(self._survey)

    def _survey(self) -> None:
        self.used, gone = self._ask("survey", self._cache.keys())
        self._cache.discard(gone)

    def _remember(self, parcel: Parcel, tensor: Tensor) -> None:
        # A large tensor on the host is better mapped from the object store than held twice.
        if parcel.device != "cpu" or parcel.spec.nbytes < _SENT_BY_VALUE:
            self._cached(parcel, tensor)

    def _entry(self, parcel: Parcel, tenant: str, name: str, field: str) -> Entry:
        if cached := self._cache.get(parcel.version):
            return cached
        try:
            tensor: Tensor = unpack(ray.get(parcel.data, timeout=self._patience), parcel.spec)
        except ObjectLostError:
            self._ask("forget", tenant, name, parcel.version)
            raise UnknownTensorError(
                f"stored tensor {quoted(name)} was lost with the node that held it; store it again",
                field,
            ) from None
        except RayError as error:
            raise _unavailable(error) from None
        if parcel.device != "cpu":
            with suppress(DeviceUnavailableError):
                tensor = self._move(tensor, "gpu")
        return self._cached(parcel, tensor)

    def _cached(self, parcel: Parcel, tensor: Tensor) -> Entry:
        nbytes = max(charge_for(parcel.spec), self.room.total // _MOST_CACHED)
        return self._cache.put(parcel.version, Entry(tensor, parcel.version), nbytes)

    def _ask(self, method: str, *arguments: object) -> Any:
        return self._call(method, arguments, self._patience)

    def _tell(self, method: str, *arguments: object) -> None:
        # The directory keeps the time. If we gave up first, a refused write might still happen.
        self._call(method, arguments, None)

    def _call(self, method: str, arguments: tuple[object, ...], timeout: float | None) -> Any:
        try:
            return ray.get(getattr(self._directory, method).remote(*arguments), timeout=timeout)
        except RayTaskError as error:
            if isinstance(error.cause, RefusalError):
                raise error.cause from None
            raise
        except RayError as error:
            raise _unavailable(error) from None


@dataclass(frozen=True, slots=True)
class _LateSnapshot:
    """Its moment is that of `read`, so that a request with no refs costs no round trip."""

    store: RayStore
    tenant: str

    def read(
        self,
        names: Mapping[str, str],
        bundle: str | None = None,
        wanted: Callable[[str], bool] = bool,
    ) -> Found[Entry]:
        return self.store.read(self.tenant, names, bundle, wanted)

    def close(self) -> None:
        pass


def _wrap(entry: Entry) -> Parcel:
    spec, packed = entry.spec, pack(to_host(entry.tensor))
    try:
        data = packed if spec.nbytes < _SENT_BY_VALUE else ray.put(packed)
    except RayError as error:
        raise _unavailable(error) from None
    return Parcel(entry.version, spec, entry.device, data)


def _unavailable(error: Exception) -> OverloadedError:
    cause = "no answer in time" if isinstance(error, GetTimeoutError) else type(error).__name__
    return OverloadedError(f"the cluster's store is unavailable ({cause}); try again shortly")
