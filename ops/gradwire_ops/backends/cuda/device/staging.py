"""Copies between the host and a GPU, through two pinned buffers that take turns.

While the GPU moves one piece, the host's threads fill or empty the other.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.backends.cuda.device.driver import Driver
from gradwire_ops.tensor.dense import Array

PIECE = 16 * 2**20
# The driver stages a copy this small as quickly by itself.
DIRECT = 2**18
_SHARE = 2 * 2**20


class _Buffer:
    def __init__(self, driver: Driver) -> None:
        self.bytes = driver.pinned(PIECE)
        self.wait: Callable[[], None] = lambda: None


class Staging:
    """Belongs to one stream. The host arrays that it is given are contiguous."""

    def __init__(self, driver: Driver, workers: Workers) -> None:
        self._driver, self._workers = driver, workers
        self._buffers: list[_Buffer] = []
        # CUDA does not promise to have read even a small array by the time that `copy` returns.
        self._being_read: list[Array] = []

    def finish(self) -> None:
        """Waits for all that is queued on the stream."""
        try:
            self._driver.synchronize()
        finally:
            self._being_read.clear()

    def upload(self, target: int, source: Array) -> None:
        if source.nbytes <= DIRECT:
            if len(self._being_read) == PIECE // DIRECT:
                self.finish()
            self._being_read.append(source)
            self._driver.copy(target, source.ctypes.data, source.nbytes)
            return
        for start, piece in _pieces(source):
            buffer = self._next_buffer()
            buffer.wait()
            self._copy(buffer.bytes[: len(piece)], piece)
            self._driver.copy(target + start, buffer.bytes.ctypes.data, len(piece))
            buffer.wait = self._driver.mark()

    def download(self, target: Array, source: int) -> None:
        if target.nbytes <= DIRECT:
            self._driver.copy(target.ctypes.data, source, target.nbytes)
            self.finish()
            return
        earlier = None
        for start, piece in _pieces(target):
            buffer = self._next_buffer()
            self._driver.copy(buffer.bytes.ctypes.data, source + start, len(piece))
            buffer.wait = self._driver.mark()
            if earlier is not None:
                self._empty(*earlier)
            earlier = buffer, piece
        assert earlier is not None
        self._empty(*earlier)

    def _next_buffer(self) -> _Buffer:
        self._buffers = self._buffers[::-1] or [_Buffer(self._driver), _Buffer(self._driver)]
        return self._buffers[0]

    def _empty(self, buffer: _Buffer, piece: Array) -> None:
        buffer.wait()
        self._copy(piece, buffer.bytes[: len(piece)])

    def _copy(self, target: Array, source: Array) -> None:
        spans = (slice(start, start + _SHARE) for start in range(0, len(source), _SHARE))
        self._workers.each(partial(np.copyto, target[span], source[span]) for span in spans)


def _pieces(array: Array) -> list[tuple[int, Array]]:
    flat = array.reshape(-1).view(np.uint8)
    return [(start, flat[start : start + PIECE]) for start in range(0, len(flat), PIECE)]
