"""Stored tensors: what any store offers, and what they all share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, TypeVar

from gradwire.core.changes import Change, new_version
from gradwire.core.documents import StoredEntry
from gradwire.core.request import Ref
from gradwire.core.sizes import KIB
from gradwire_ops.tensor.sparse import ANALYSIS_SHARE
from gradwire_ops.tensor.values import Tensor, TensorSpec, device_of, spec_of

T = TypeVar("T")

DEFAULT_TENANT = "default"

_SMALLEST_CHARGE = KIB  # Bookkeeping is not free, so even empty tensors fill the store.


@dataclass(frozen=True, eq=False)
class Entry:
    """One version of a stored tensor. Whoever uses the tensor holds this, so it stays counted."""

    tensor: Tensor
    version: str = field(default_factory=new_version)

    @property
    def spec(self) -> TensorSpec:
        return spec_of(self.tensor)

    @property
    def device(self) -> str:
        return device_of(self.tensor)

    def ref(self, name: str) -> Ref:
        return Ref(name, self.tensor.dtype, self.tensor.shape, self.version)


class Found(NamedTuple, Generic[T]):
    """What a read gives. Of a bundle, it has the `members` that were wanted, and names `others`."""

    tensors: dict[str, T]
    members: dict[str, T]
    others: list[str]


class Room(NamedTuple):
    """The most bytes that a store holds, in all and for each tenant."""

    total: int
    per_tenant: int | None = None


class Snapshot(Protocol):
    """One tenant's tensors as they were at one moment."""

    def read(
        self,
        names: Mapping[str, str],
        bundle: str | None = None,
        wanted: Callable[[str], bool] = bool,
    ) -> Found[Entry]:
        """The tensors under `names`' values, by its keys. Reading closes the snapshot.

        A missing one raises `UnknownTensorError`, with its key as the field.
        """

    def close(self) -> None: ...


class Store(Protocol):
    """Thread-safe. Tensors handed to it are immutable, and share memory with no request."""

    room: Room
    # If so, all but `used`, `snapshot` and `drop_expired` may block, and stay off the event loop.
    remote: bool
    # If so, `commit` waits for a disk.
    durable: bool

    @property
    def used(self) -> int: ...

    def snapshot(self, tenant: str) -> Snapshot: ...

    def check(self, change: Change[int]) -> None:
        """Raise what `commit` would just now, for tensors of these charges."""

    def commit(self, change: Change[Entry]) -> None: ...

    def listing(self, tenant: str, name: str | None = None) -> list[StoredEntry]: ...

    def drop_expired(self) -> None: ...

    def close(self) -> None: ...


def charge_for(spec: TensorSpec) -> int:
    """A sparse tensor is also charged for the analyses of its indices that it may keep."""
    index_bytes = 0
    if spec.layout != "dense":
        values = TensorSpec(spec.dtype, (spec.max_nnz, *spec.shape[spec.sparse_dim :]))
        index_bytes = spec.nbytes - values.nbytes
    return max(spec.nbytes + ANALYSIS_SHARE * index_bytes, _SMALLEST_CHARGE)
