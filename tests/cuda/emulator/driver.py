"""A GPU made of host memory. Like a real one, it does queued work only when it is waited for."""

import ctypes
import threading
from collections import deque
from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np

from gradwire_ops.backends.cuda.device.driver import FatalGpuError
from tests.cuda.emulator import compiler
from tests.cuda.emulator.solvers import EmulatedSolvers

_GUARD = 256
# As floats these bytes are huge, and as indices far out of range.
_POISON = 0x7B


class EmulatedGpu:
    """`uploads` lists the size of each copy from the host. Setting `fault` breaks it."""

    xp = np
    solvers = EmulatedSolvers()
    libraries = staticmethod(nullcontext)
    description = "emulated"

    def __init__(self, memory=2**30):
        self.memory = memory
        self.fault = None
        self.sources = {}
        self.streams = []
        self.uploads = []
        self._allocations = {}
        self._thread = threading.local()

    @property
    def allocated(self):
        return sum(nbytes for _, nbytes in list(self._allocations.values()))

    def create_stream(self):
        self.streams.append((deque(), threading.RLock()))
        return self.streams[-1]

    def free(self, address):
        for stream in self.streams:
            self._drain(stream)
        block, nbytes = self._allocations.pop(address)
        start = address - block.ctypes.data
        assert (block[:start] == _POISON).all(), "a kernel wrote before its buffer"
        assert (block[start + nbytes :] == _POISON).all(), "a kernel wrote past its buffer"

    @contextmanager
    def activate(self, stream, allocate):
        self._thread.stream, self._thread.allocate = stream, allocate
        try:
            yield
        finally:
            del self._thread.stream, self._thread.allocate

    def malloc(self, nbytes):
        if self.allocated + nbytes > self.memory:
            return None
        block = np.full(nbytes + 3 * _GUARD, _POISON, np.uint8)
        address = block.ctypes.data + _GUARD + -block.ctypes.data % _GUARD
        self._allocations[address] = block, nbytes
        return address

    def pinned(self, nbytes):
        return np.empty(nbytes, np.uint8)

    def compile(self, source):
        self.sources[source] = None
        return source, 0

    def launch(self, kernel, blocks, words):
        assert 0 < blocks < 2**31
        assert words.nbytes <= 4096
        self._queue(partial(self._run_grid, kernel, blocks, words.copy()))

    def copy(self, target, source, nbytes):
        if not self._on_device(source, nbytes):
            assert self._on_device(target, nbytes)
            self.uploads.append(nbytes)
        self._queue(partial(ctypes.memmove, target, source, nbytes))

    def multiply(self, product):
        self._queue(partial(_multiply, product))

    def mark(self):
        stream, reached = self._thread.stream, []
        self._queue(partial(reached.append, True))
        return partial(self._drain, stream, until=reached)

    def synchronize(self):
        self._drain(self._thread.stream)
        if self.fault:
            raise FatalGpuError(self.fault)

    def wrap(self, memory, dtype, shape, offset, strides):
        self.synchronize()
        return np.ndarray(shape, dtype, _bytes(memory.address, memory.nbytes), offset, strides)

    def adopt(self, array):
        assert array.flags.c_contiguous
        memory = self._thread.allocate(array.nbytes)
        self._queue(partial(ctypes.memmove, memory.address, array.tobytes(), array.nbytes))
        return memory

    def _run_grid(self, source, blocks, words):
        compiler.build(list(self.sources))
        compiler.run_grid(source, blocks, words)

    def _queue(self, work):
        self._thread.stream[0].append(work)

    def _drain(self, stream, until=()):
        queue, lock = stream
        with lock:
            while queue and not until:
                work = queue.popleft()
                try:
                    if not self.fault:
                        work()
                except FatalGpuError as error:
                    self.fault = str(error)

    def _on_device(self, address, nbytes):
        spans = list(self._allocations.items())
        return any(start <= address <= start + size - nbytes for start, (_, size) in spans)


class RecordingGpu(EmulatedGpu):
    """Notes which kernels are asked for, and runs none. All its memory reads as zeros."""

    def copy(self, target, source, nbytes):
        self._queue(partial(ctypes.memset, target, 0, nbytes))

    def launch(self, kernel, blocks, words):
        pass

    def wrap(self, memory, dtype, shape, offset, strides):
        return np.zeros(shape, dtype)


def _bytes(address, nbytes):
    return (ctypes.c_char * nbytes).from_address(address)


def _multiply(product):
    dtype, batches, rows, inner, columns, left, right, output = product

    def matrices(given, shape):
        assert given.pitch >= shape[not given.transposed], "cuBLAS refuses such a pitch"
        steps = (1, given.pitch) if given.transposed else (given.pitch, 1)
        strides = [dtype.itemsize * step for step in (given.batch_stride, *steps)]
        first = np.frombuffer(_bytes(given.address, dtype.itemsize), dtype)
        return np.lib.stride_tricks.as_strided(first, (batches, *shape), strides)

    with np.errstate(all="ignore"):
        result = matrices(left, (rows, inner)) @ matrices(right, (inner, columns))
    ctypes.memmove(output, result.tobytes(), result.nbytes)
