"""Everything that one application shares between its requests."""

import asyncio
import gc
import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, TypeVar

from gradwire.core.documents import Info
from gradwire.core.identity import instance
from gradwire.core.ledger import MemoryStore
from gradwire.core.listings import describe_service
from gradwire.core.memory import MemoryBudget
from gradwire.core.pipeline import Pipeline
from gradwire.core.store import Store
from gradwire.disk.folder import FolderError
from gradwire.disk.store import DurableStore
from gradwire.server import log
from gradwire.server.admission.lanes import Lanes
from gradwire.server.admission.memory import MemoryGate
from gradwire.server.admission.waiting import WaitingRoom
from gradwire.server.middleware.access import AccessRules
from gradwire.server.settings import Settings, SettingsError
from gradwire.wire import Limits
from gradwire.wire.files.programs import load_programs
from gradwire_ops.backends.cpu.runtime.workers import usable_cores
from gradwire_ops.errors import RefusalError
from gradwire_ops.forking import delaying_forks
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.tensor.dense import MAX_RANK

T = TypeVar("T")

_TIDY_SECONDS = 1
_LIMITING_FLAGS = (
    "max_memory",
    "max_gpu_memory",
    "max_store",
    "max_tenant_store",
    "max_queue",
    "deadline",
    "io_timeout",
)


class State:
    """Its housekeeping is a thread, since a mounted application is never told of its start."""

    def __init__(self, settings: Settings, store: Store | None = None) -> None:
        self.settings = settings
        self.access = AccessRules(settings)
        try:
            self.programs = load_programs(settings.programs) if settings.programs else {}
            self.runtime = Runtime(
                threads=settings.threads,
                own_blas=True,
                max_gpu_memory=settings.max_gpu_memory,
                require_gpu=settings.require_gpu,
                max_memory=settings.max_memory,
            )
        except RefusalError as error:
            raise SettingsError(error.detail) from error
        json_limit = min(Limits().max_json_body, settings.max_body)
        self.limits = Limits(max_body=settings.max_body, max_json_body=json_limit)
        self.memory = MemoryBudget(settings.max_memory)
        self.store = store or self._open_store()
        self.pipeline = Pipeline(self.runtime, self.store)
        room = WaitingRoom(settings.max_queue)
        self.gate = MemoryGate(self.memory, room)
        self.lanes = Lanes(
            settings.threads or usable_cores(), room, WaitingRoom(settings.max_queue)
        )
        self.draining = False
        self._closed = False
        self.runtime.warm_up()
        self._tidied_in = ""
        self.start_housekeeping()

    def info(self) -> Info:
        of_bodies = asdict(self.limits) | {"max_rank": MAX_RANK}
        flags = {name: getattr(self.settings, name) for name in _LIMITING_FLAGS}
        return describe_service(self.runtime, of_bodies | flags)

    def announce(self, event: str, fields: dict[str, Any]) -> None:
        """The start-up line."""
        line = {**fields, "instance": instance(), **self.info()}
        if self.runtime.gpu_absence is not None:
            line["no_gpu"] = self.runtime.gpu_absence
        log.write(event, line)

    async def use_store(self, use: Callable[[], T]) -> T:
        """For callers on the event loop, which a remote store must not hold up."""
        return await asyncio.to_thread(use) if self.store.remote else use()

    def start_housekeeping(self) -> None:
        """Unless this process has. A forked worker has none of its parent's threads."""
        if self._tidied_in != instance():
            self._tidied_in = instance()
            threading.Thread(target=self._keep_tidy, name="gradwire-tidy", daemon=True).start()

    def close(self) -> None:
        """End the housekeeping. The other threads end once nothing refers to their pools."""
        self._closed = True
        self.store.close()

    def _open_store(self) -> Store:
        folder, room = self.settings.store_dir, self.settings.store_room
        if folder is None:
            return MemoryStore(room)
        if not room.total:
            raise SettingsError("--store-dir contradicts --max-store 0; drop one")
        try:
            return DurableStore(folder, room, self.runtime.keep)
        except FolderError as error:
            raise SettingsError(str(error)) from None

    def _keep_tidy(self) -> None:
        lingered = False
        while not self._closed:
            with delaying_forks():
                self.store.drop_expired()
                self.memory.cache_bytes = sum(s.nbytes for s in self.runtime.cache_stats().values())
                self.memory.drop_unused_blocks()
            # A buffer caught in a reference cycle would hold its part of the budget until the
            # collector next ran, which on a server with everyone waiting is never.
            if lingered and self.memory.lingering:
                gc.collect()
            lingered = self.memory.lingering > 0
            time.sleep(_TIDY_SECONDS)
