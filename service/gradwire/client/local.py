"""The client's interface with no server: requests run in this process."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from gradwire.client.advice import WarningLog
from gradwire.client.convert import to_result, to_value
from gradwire.client.errors import public_errors
from gradwire.client.function import FunctionMaker, Subject
from gradwire.client.stored import (
    bundle_name,
    conditions_on,
    listed_ref,
    storable,
    storable_bundle,
    stored_name,
)
from gradwire.client.values import Result
from gradwire.core import listings, storing, targets
from gradwire.core.changes import Change, member_name
from gradwire.core.gathering import uses_store
from gradwire.core.ledger import MemoryStore
from gradwire.core.memory import MemoryBudget
from gradwire.core.pipeline import Pipeline
from gradwire.core.request import Ref, Reply, Request
from gradwire.core.sizes import MIB, usable_memory
from gradwire.core.store import DEFAULT_TENANT, Entry, Room
from gradwire.core.storing import read_ttl
from gradwire.core.ticket import Record, Ticket
from gradwire.wire.files.programs import load_programs
from gradwire_ops.catalog.registry import OPS
from gradwire_ops.forking import delaying_forks
from gradwire_ops.run.modes import check_mode
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.tensor.dense import Array, BareList
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import Tensor, to_host


class Local(FunctionMaker[Result]):
    """`Client`'s methods, results and errors, computed in this process. Threads may share it.

    `programs` is a folder of `NAME.gw` files, with their defaults. `max_memory` and `max_store` are
    in bytes, and default to a half and a quarter of the machine's memory. A forked child has a copy
    of the store, and no GPU that its parent had used.
    """

    def __init__(
        self,
        *,
        programs: str | PathLike[str] | None = None,
        threads: int | None = None,
        max_memory: int | None = None,
        max_store: int | None = None,
    ) -> None:
        if programs is not None and not Path(programs).is_dir():
            raise NotADirectoryError(f"programs must be a folder, and {programs} is not one")
        self._memory = MemoryBudget(usable_memory() // 2 if max_memory is None else max_memory)
        with delaying_forks(), public_errors():
            self._programs = {} if programs is None else load_programs(Path(programs))
            self._runtime = Runtime(threads=threads, max_memory=self._memory.limit)
        self._store = MemoryStore(Room(usable_memory() // 4 if max_store is None else max_store))
        self._pipeline = Pipeline(self._runtime, self._store)
        self._warnings = WarningLog()

    def put(
        self,
        name: str | Ref,
        tensor: Any,
        *,
        device: str = "auto",
        ttl: float | None = None,
        if_absent: bool = False,
    ) -> Ref:
        """Keep a copy of a tensor, for `ttl` seconds or until it is deleted.

        With `if_absent`, or a ref that has `if_version`, it may raise `ConflictError` instead.
        """
        key, conditions = stored_name(name), conditions_on(name, if_absent)
        change = Change(DEFAULT_TENANT, {key: storable(tensor)}, conditions)
        return self._put(change, device, ttl)[key].ref(key)

    def get(self, name: str | Ref) -> Any:
        """A stored tensor, as a NumPy array or a `SparseArray`."""
        with delaying_forks(), public_errors():
            found = self._store.snapshot(DEFAULT_TENANT).read({"name": stored_name(name)})
            for condition in conditions_on(name):
                condition.check(found.tensors["name"].version)
            return _copy_of(found.tensors["name"])

    def ref(self, name: str | Ref) -> Ref:
        """A stored tensor's dtype, shape and version just now, without its data."""
        with delaying_forks():
            listing = self._store.listing(DEFAULT_TENANT, stored_name(name))
        return listed_ref(stored_name(name), listing)

    def delete(self, name: str | Ref) -> None:
        change: Change[Entry] = Change(
            DEFAULT_TENANT, {}, conditions_on(name), deleted=stored_name(name)
        )
        with delaying_forks(), public_errors():
            self._store.commit(change)

    def put_bundle(
        self,
        name: str,
        tensors: Mapping[str, Any],
        *,
        device: str = "auto",
        ttl: float | None = None,
        if_absent: bool = False,
    ) -> dict[str, Ref]:
        """Keep all of these tensors or none, in place of the bundle's members, and give refs."""
        conditions = conditions_on(bundle_name(name), if_absent, of_bundle=True)
        change = Change(DEFAULT_TENANT, storable_bundle(tensors), conditions, bundle=name)
        entries = self._put(change, device, ttl)
        return {key: entry.ref(member_name(name, key)) for key, entry in entries.items()}

    def get_bundle(self, name: str) -> dict[str, Any]:
        """A bundle's members, as they all were at one moment."""
        with delaying_forks(), public_errors():
            found = self._store.snapshot(DEFAULT_TENANT).read({}, bundle_name(name))
            return {member: _copy_of(entry) for member, entry in found.members.items()}

    def delete_bundle(self, name: str) -> None:
        with delaying_forks(), public_errors():
            self._store.commit(Change(DEFAULT_TENANT, bundle=bundle_name(name)))

    def tensors(self) -> list[dict[str, Any]]:
        """What is stored."""
        with delaying_forks():
            return list(map(dict, self._store.listing(DEFAULT_TENANT)))

    def ops(self) -> list[dict[str, Any]]:
        """Every op, with its inputs, attributes, dtypes and modes."""
        # Through JSON, so that they are a server's to the letter, and the caller's to edit.
        described = msgspec.json.encode([listings.describe_op(op) for op in OPS.values()])
        return msgspec.json.decode(described, type=list[dict[str, Any]])

    def programs(self) -> list[dict[str, Any]]:
        """The programs that can be run by name."""
        return [dict(listings.describe_program(target)) for target in self._programs.values()]

    def info(self) -> dict[str, Any]:
        """The version, devices and limits."""
        with delaying_forks():
            limits = {"max_memory": self._memory.limit, "max_store": self._store.room.total}
            return dict(listings.describe_service(self._runtime, limits))

    def close(self) -> None:
        with delaying_forks():
            self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _put(self, change: Change[Tensor], device: str, ttl: float | None) -> Mapping[str, Entry]:
        # The caller's arrays are no request body, so only the store bounds their copies.
        budget = MemoryBudget(self._store.room.total)
        with delaying_forks(), public_errors(), Ticket(budget, Record()) as ticket:
            change = replace(change, ttl=read_ttl(ttl))
            return ticket.finish(storing.put(self._runtime, self._store, change, device))

    def _run(self, subject: Subject, mode: str, asked: Request) -> Result:
        with delaying_forks(), public_errors():
            target = targets.EVAL
            if subject.op is not None:
                target = targets.op_target(subject.op)
            elif subject.program_name is not None:
                target = targets.program_target(self._programs, subject.program_name)
            check_mode(mode)
            with (
                Ticket(self._memory, Record()) as ticket,
                closing(self._store.snapshot(DEFAULT_TENANT)) as snapshot,
            ):
                steps = self._pipeline.compute(ticket, snapshot, target, mode, asked, _AsItIs())
                reply, _ = ticket.finish(steps)
        return self._warnings.read(subject, to_result(reply, _Owner(asked, target).own))


def _copy_of(entry: Entry) -> Any:
    return to_value(to_host(entry.tensor), np.ndarray.copy)


class _AsItIs:
    """The delivery of a reply that needs no encoding."""

    def negotiate(self, sent: object, describes: bool) -> int:
        return 0

    def encode(self, reply: Reply) -> None:
        pass


class _Owner:
    """An output may be a view of an input, a stored tensor or another output. None may leave so."""

    def __init__(self, asked: Request, target: targets.Target) -> None:
        inputs = asked.inputs.values()
        self._touches_store = uses_store(asked) or bool(target.defaults)
        self._taken: list[Any] = []
        for value in inputs:
            if isinstance(value, Sparse):
                self._taken += [*value.pattern.fields.values(), value.values]
            else:
                self._taken.append(value.array if isinstance(value, BareList) else value)

    def own(self, array: Array) -> Array:
        arrays = (other for other in self._taken if isinstance(other, np.ndarray))
        if (
            array.nbytes < MIB  # Cheaper to copy than to reason about.
            or self._touches_store
            or not array.flags.carray
            or any(np.may_share_memory(array, other) for other in arrays)
        ):
            return np.array(array, order="C")
        self._taken.append(array)
        return array
