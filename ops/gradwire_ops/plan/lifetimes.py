"""When each buffer can be let go, and the most memory that is held at once."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gradwire_ops.graph.node import Node


class Usage(NamedTuple):
    """What one step reads, the bytes of each buffer that it makes, and what it needs meanwhile."""

    reads: Collection[Node]
    writes: Mapping[Node, int]
    scratch: int = 0


class Lifetimes(NamedTuple):
    """`releases[i]` are the buffers that nothing needs after step i."""

    releases: list[list[Node]]
    peak_bytes: int


def lifetimes(steps: Sequence[Usage], kept: Collection[Node]) -> Lifetimes:
    last_use = {
        buffer: at for at, step in enumerate(steps) for buffer in (*step.writes, *step.reads)
    }
    releases: list[list[Node]] = [[] for _ in steps]
    for buffer, at in last_use.items():
        if buffer not in kept:
            releases[at].append(buffer)
    sizes: dict[Node, int] = {}
    held = peak = 0
    for step, released in zip(steps, releases, strict=True):
        sizes.update(step.writes)
        held += sum(step.writes.values())
        peak = max(peak, held + step.scratch)
        held -= sum(sizes.get(buffer, 0) for buffer in released)
    return Lifetimes(releases, peak)
