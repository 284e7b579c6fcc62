"""Gives each buffer of a run its place ahead of time. Those not alive together share memory."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gradwire_ops.interruption import checkpoint

ALIGNMENT = 64
_FOR_EVER = 2**62


class Tenancy(NamedTuple):
    """A buffer's size, and the first and last step that use it."""

    nbytes: int
    first: int
    last: int


class Arena(NamedTuple):
    """A place is a block's number and an offset. The arena is the block after those given."""

    places: dict[Hashable, tuple[int, int]]
    nbytes: int


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def arrange(buffers: Mapping[Hashable, Tenancy], outputs: Sequence[Tenancy]) -> Arena:
    """Largest first, each at the lowest offset that is free for all its life.

    `outputs` are blocks of their own, which hold other buffers until they are first written.
    """
    # All blocks lie in one line of addresses, with a wall after each. A row is a span of
    # addresses and a span of steps.
    taken, count = np.empty((2 * len(outputs) + len(buffers), 4), np.int64), 2 * len(outputs)
    starts = [0]
    for at, output in enumerate(outputs):
        wall = starts[-1] + output.nbytes // ALIGNMENT * ALIGNMENT
        taken[2 * at] = starts[-1], wall, output.first, _FOR_EVER
        taken[2 * at + 1] = wall, wall + ALIGNMENT, 0, _FOR_EVER
        starts.append(wall + ALIGNMENT)
    places, top = {}, starts[-1]
    for buffer, (nbytes, first, last) in sorted(buffers.items(), key=lambda pair: -pair[1].nbytes):
        checkpoint()
        rows, size = taken[:count], aligned(nbytes)
        rows = rows[(rows[:, 2] <= last) & (rows[:, 3] >= first)]
        rows = rows[np.argsort(rows[:, 0])]
        free_from = np.maximum.accumulate(np.append(0, rows[:, 1]))
        start = int(free_from[np.append(rows[:, 0] - free_from[:-1] >= size, True).argmax()])
        taken[count] = start, start + size, first, last
        count, top = count + 1, max(top, start + size)
        block = int(np.searchsorted(starts, start, "right")) - 1
        places[buffer] = block, start - starts[block]
    return Arena(places, top - starts[-1])
