"""One GPU: its streams, its memory, and what happens when either fails."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

import numpy as np

from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.backends.cuda.codegen.source import MOST_WORDS
from gradwire_ops.backends.cuda.device.driver import (
    FORKED,
    DeviceMemory,
    Driver,
    FatalGpuError,
    OutOfGpuMemoryError,
)
from gradwire_ops.backends.cuda.device.pattern_cache import PatternCache
from gradwire_ops.backends.cuda.device.pool import Borrower, DevicePool, block_size
from gradwire_ops.backends.cuda.device.staging import Staging
from gradwire_ops.caching import BoundedCache
from gradwire_ops.errors import DeviceUnavailableError, OverloadedError
from gradwire_ops.forking import this_process
from gradwire_ops.interruption import checkpoint
from gradwire_ops.tensor.dense import Array, DeviceArray, Shape
from gradwire_ops.tensor.dtypes import DType


class _Lane(NamedTuple):
    stream: object
    staging: Staging


class Gpu:
    """`fault` is set by the error after which only a restart helps."""

    def __init__(
        self,
        name: str,
        driver: Driver,
        limit: int | None,
        workers: Workers,
        kernels: BoundedCache[object],
    ) -> None:
        self.name, self.driver, self.kernels = name, driver, kernels
        bound = driver.memory if limit is None else min(limit, driver.memory)
        self.pool = DevicePool(name, driver, bound)
        self.patterns = PatternCache()
        self.fault: str | None = None
        self._workers = workers
        self._idle_lanes: list[_Lane] = []
        self._process = this_process()

    @property
    def is_inherited(self) -> bool:
        """Whether it belongs to a process that this one was forked from."""
        return self._process != this_process()

    @contextmanager
    def session(self) -> Iterator["Session"]:
        """Lends the calling worker a stream. Whatever it queued has finished on leaving."""
        if self.is_inherited:
            raise DeviceUnavailableError(f"{self.name} is out of reach: {FORKED}", "device")
        if self.fault is not None:
            raise self._failed()
        try:
            lane = self._take_lane()
            session = Session(self, lane.staging)
            try:
                with self.driver.activate(lane.stream, session.allocate):
                    try:
                        yield session
                    finally:
                        lane.staging.finish()
            finally:
                session.finish()
                self._idle_lanes.append(lane)
        except FatalGpuError as error:
            self.fault = self.fault or f"{self.name}: {error}"
            raise self._failed() from error
        except OutOfGpuMemoryError as error:
            self.patterns.clear()
            self.pool.trim()
            raise OverloadedError(f"{self.name} is out of memory; try again") from error

    def keep(self, values: Array | DeviceArray) -> "GpuArray":
        """`values` on this GPU, holding no more memory than they need."""
        if not isinstance(values, GpuArray) or values.gpu is not self:
            host = values.to_host() if isinstance(values, DeviceArray) else values
            with self.session() as session:
                return GpuArray(self, session.upload(host), host.dtype, host.shape)
        if values.memory.nbytes <= block_size(values.nbytes):
            return values
        with self.session() as session:
            compact = session.duplicate(values.memory.address, values.nbytes)
            return GpuArray(self, compact, values.dtype, values.shape)

    def close(self) -> None:
        if self.is_inherited:
            return
        self.patterns.clear()
        self._idle_lanes.clear()
        self.pool.close()

    def _take_lane(self) -> _Lane:
        try:
            return self._idle_lanes.pop()
        except IndexError:
            return _Lane(self.driver.create_stream(), Staging(self.driver, self._workers))

    def _failed(self) -> OverloadedError:
        return OverloadedError(f"a GPU has failed, and the server needs a restart ({self.fault})")


class Session:
    """Work on one stream. Memory that it allocated may be let go while kernels still use it.

    Any other memory must outlive it: the caller keeps that alive, or hands it to `hold`.
    """

    def __init__(self, gpu: Gpu, staging: Staging) -> None:
        self.gpu, self.driver = gpu, gpu.driver
        self._staging = staging
        self._borrower = Borrower()
        self._held: dict[int, object] = {}

    def allocate(self, nbytes: int) -> DeviceMemory:
        try:
            return self.gpu.pool.take(nbytes, self._borrower)
        except OverloadedError:
            self.gpu.patterns.clear()
            return self.gpu.pool.take(nbytes, self._borrower)

    def upload(self, values: Array) -> DeviceMemory:
        memory = self.allocate(values.nbytes)
        if values.nbytes:
            self._staging.upload(memory.address, np.asarray(values, order="C"))
        return memory

    def download(self, target: Array, address: int) -> Array:
        if target.nbytes:
            self._staging.download(target, address)
        return target

    def duplicate(self, address: int, nbytes: int) -> DeviceMemory:
        memory = self.allocate(nbytes)
        if nbytes:
            self.driver.copy(memory.address, address, nbytes)
        return memory

    def launch(self, source: str, blocks: int, words: Sequence[int] | Array) -> None:
        key = self.gpu.name, source
        kernel = self.gpu.kernels.get(key)
        if kernel is None:
            checkpoint()
            kernel, nbytes = self.driver.compile(source)
            self.gpu.kernels.put(key, kernel, nbytes + len(source))
        self.hold(kernel)
        packed = np.asarray(words, np.int64)
        if len(packed) > MOST_WORDS:
            spilled = self.upload(packed)
            packed = np.array([spilled.address], np.int64)
        self.driver.launch(kernel, blocks, packed)

    def count(self, stored: Iterable[DeviceMemory]) -> None:
        """The work needs these too, so no amount of waiting would free them for it."""
        self._borrower.nbytes += sum({memory.address: memory.nbytes for memory in stored}.values())

    def hold(self, thing: object) -> None:
        self._held[id(thing)] = thing

    def finish(self) -> None:
        self._borrower.finished = True
        self._held.clear()


class GpuArray(DeviceArray):
    """It starts where its memory does, so it is aligned for the widest access."""

    def __init__(self, gpu: Gpu, memory: DeviceMemory, dtype: DType, shape: Shape) -> None:
        assert memory.nbytes >= prod(shape) * dtype.itemsize
        self.gpu, self.memory = gpu, memory
        self.device, self.dtype, self.shape = gpu.name, dtype, shape

    def to_host(self) -> Array:
        with self.gpu.session() as session:
            return session.download(np.empty(self.shape, self.dtype), self.memory.address)

    def __getitem__(self, first_rows: slice) -> "GpuArray":
        rows = range(self.shape[0])[first_rows]
        assert (rows.start, rows.step) == (0, 1)
        return GpuArray(self.gpu, self.memory, self.dtype, (len(rows), *self.shape[1:]))
