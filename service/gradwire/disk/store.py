"""The store in memory, with every change on the disk before anyone sees it."""

import math
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from gradwire.core.errors import StoreFullError
from gradwire.core.ledger import Edits, MemoryStore
from gradwire.core.shelf import Slot
from gradwire.core.sizes import format_size
from gradwire.core.store import Entry, Room, charge_for
from gradwire.disk.folder import (
    DATABASE_FILE,
    FolderError,
    damaged,
    explaining,
    open_database,
    transaction,
)
from gradwire.disk.records import Description, checksum_of, put_together, taken_apart
from gradwire_ops.errors import RefusalError, quoted
from gradwire_ops.forking import this_process
from gradwire_ops.tensor.values import Tensor, to_host


class _Row(NamedTuple):
    """SQLite checks the structure of its pages and not what is in them, hence the checksums."""

    tenant: str
    name: str
    version: str
    expires: float | None
    description: str
    data_checksum: int

    @property
    def checksum(self) -> int:
        return checksum_of([msgspec.msgpack.encode(self)])


class DurableStore(MemoryStore):
    """Reads never touch the disk. Raises `FolderError` if the folder cannot be served whole.

    `move(tensor, device)` returns a tensor to the GPU on which it was stored.
    """

    durable = True

    def __init__(
        self,
        folder: Path,
        room: Room,
        move: Callable[[Tensor, str], Tensor],
        clock: Callable[[], float] = time.time,  # A monotonic one starts anew with the machine.
    ) -> None:
        super().__init__(room, clock)
        self._file = folder / DATABASE_FILE
        self._owner = this_process()
        self._database = open_database(folder)
        try:
            with explaining(self._file):
                self._load(move)
        except BaseException:
            self._database.close()
            raise

    def close(self) -> None:
        if self._owner == this_process():
            with self._writing:
                self._database.close()

    def _load(self, move: Callable[[Tensor, str], Tensor]) -> None:
        rows = [self._verified(*row) for row in self._database.execute("SELECT * FROM tensors")]
        unowned = "SELECT 1 FROM pieces WHERE version NOT IN (SELECT version FROM tensors)"
        if self._database.execute(unowned).fetchone():
            raise damaged(self._file, "it holds data that belongs to no tensor")
        now = self._clock()
        live = [(row, about) for row, about in rows if (row.expires or math.inf) > now]
        if (held := sum(charge_for(about.spec) for _, about in live)) > self.room.total:
            raise FolderError(
                f"the tensors in {self._file.parent} take {format_size(held)}, and --max-store is "
                f"{format_size(self.room.total)}; raise it, since all of them are held in memory"
            )
        for row, about in live:
            tensor = self._tensor(row, about)
            if about.device != "cpu":
                with suppress(RefusalError):  # That GPU is gone or full, so it stays on the host.
                    tensor = move(tensor, about.device)
            lifetime = about.ttl, row.expires or math.inf
            entry, charge = Entry(tensor, row.version), charge_for(about.spec)
            self._set(
                row.tenant, row.name, Slot(entry, charge, *lifetime, about.bundle, about.member)
            )

    def _verified(self, *columns: object) -> tuple[_Row, Description]:
        row = _Row._make(columns[:-1])
        if row.checksum != columns[-1]:
            raise self._damaged(row, "its description does not match its checksum")
        return row, msgspec.json.decode(row.description, type=Description)

    def _tensor(self, row: _Row, about: Description) -> Tensor:
        query = "SELECT data FROM pieces WHERE version = ? ORDER BY number"
        pieces = (data for (data,) in self._database.execute(query, [row.version]))
        try:
            return put_together(about, pieces, row.data_checksum)
        except (ValueError, TypeError):
            raise self._damaged(row, "its data does not match its size and checksum") from None

    def _damaged(self, row: _Row, cause: str) -> FolderError:
        return damaged(self._file, f"{quoted(row.name)} of tenant {quoted(row.tenant)}: {cause}")

    def _record(self, tenant: str, edits: Edits[Entry]) -> None:
        if self._owner != this_process():  # The lock did not come along, so both could write.
            raise StoreFullError(
                "this process was forked from the one that owns --store-dir, and cannot write to "
                "it; create the application in the one worker that serves it"
            )
        run = self._database.execute
        try:
            with transaction(self._database):
                run("DELETE FROM tensors WHERE expires <= ?", [self._clock()])
                # Before the old data goes: pages freed in a transaction are copied to be reused.
                rows = [self._write_data(tenant, name, s) for name, s in edits.items() if s]
                for name in edits:
                    run("DELETE FROM tensors WHERE tenant = ? AND name = ?", [tenant, name])
                for row in rows:
                    run("INSERT INTO tensors VALUES (?, ?, ?, ?, ?, ?, ?)", [*row, row.checksum])
        except sqlite3.DatabaseError as error:
            raise StoreFullError(
                f"the disk of --store-dir refused this write ({error}), and the stored tensors "
                "are as they were; delete some, or make room on that disk"
            ) from None

    def _write_data(self, tenant: str, name: str, slot: Slot[Entry]) -> _Row:
        entry, insert = slot.entry, "INSERT INTO pieces VALUES (?, ?, ?)"
        host = to_host(entry.tensor)
        about, pieces = taken_apart(host, entry.device, slot.ttl, slot.bundle, slot.member)
        self._database.executemany(insert, ((entry.version, *each) for each in enumerate(pieces)))
        expires = None if slot.ttl is None else float(slot.expires)
        description = msgspec.json.encode(about).decode()
        return _Row(tenant, name, entry.version, expires, description, checksum_of(pieces))
