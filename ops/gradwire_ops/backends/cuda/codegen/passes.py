"""Cuts a launch into passes, each of which reduces over just one set of axes.

A pass also fixes how its loop is shared among threads. That follows from the shapes alone, and
not from the GPU or its load, so the order of additions never changes.
"""

from dataclasses import replace
from math import prod
from typing import NamedTuple

from gradwire_ops.backends.cuda.device.driver import THREADS
from gradwire_ops.plan.kernel import Instruction, Kernel, Launch, Sink, Stride

ACCESSES = ("position", "inside", "load", "load_row")
WARP = 32
_WIDEST_ACCESS = 16
# Every lane repeats the code, and a kernel this long is not bound by memory anyway.
_MOST_UNROLLED = 640
# About as many threads as the largest GPUs run at once.
FULL_GPU = 2**18
_LEAST_PER_SPLIT = 16


class Geometry(NamedTuple):
    """The loop counts packs along its inner axis. `kept` and `reduced` multiply to its size.

    A team of threads shares each kept item, and `splits` teams do if one would take too long.
    """

    kept: int
    reduced: int
    team_size: int
    team_gap: int
    splits: int

    @property
    def blocks_per_split(self) -> int:
        return -(-self.kept * self.team_size // THREADS)


def passes(launch: Launch) -> list[Launch]:
    """Stores go with the first reduction, since that visits every position once too."""
    kernel = launch.kernel
    groups: dict[tuple[int, ...], list[Sink]] = {}
    first = next((sink.axes for sink in kernel.sinks if sink.combine), ())
    for sink in kernel.sinks:
        groups.setdefault(sink.axes if sink.combine else first, []).append(sink)
    if len(groups) == 1:
        return [launch]
    return [pruned(launch, sinks) for sinks in groups.values()]


def reduced_axes(kernel: Kernel) -> tuple[int, ...]:
    return next((sink.axes for sink in kernel.sinks if sink.combine), ())


def packed_slots(kernel: Kernel) -> list[int]:
    """The slots whose consecutive elements are all loaded, or all stored."""
    loads = [subject for op, _, args, subject in kernel.code if op == "load" and not args]
    stores = [sink.slot for sink in kernel.sinks if not sink.combine]
    return [slot for slot in (*loads, *stores) if kernel.slots[slot].inner is Stride.ONE]


def lanes_of(launch: Launch) -> int:
    """How many elements a thread takes at once."""
    lanes = widest_pack(launch)
    while lanes > 1 and lanes * len(launch.kernel.code) > _MOST_UNROLLED:
        lanes //= 2
    return lanes


def widest_pack(launch: Launch) -> int:
    """The elements in 16 bytes of the widest dtype, if all such packs are aligned; else 1."""
    kernel = launch.kernel
    slots = packed_slots(kernel)
    if not slots or any(sink.row is not None for sink in kernel.sinks):
        return 1
    lanes = _WIDEST_ACCESS // max(kernel.slots[slot].dtype.itemsize for slot in slots)
    accesses = (launch.accesses[slot] for slot in slots)
    steps = (step for access in accesses for step in (access.offset, *access.strides[:-1]))
    return 1 if any(step % lanes for step in steps) else lanes


def geometry_of(launch: Launch, lanes: int, may_split: bool) -> Geometry:
    extents = (*launch.extents[:-1], -(-launch.extents[-1] // lanes))
    axes = reduced_axes(launch.kernel)
    reduced = prod(extents[axis] for axis in axes)
    kept = prod(extents) // reduced
    filling = power_of_two(-(-FULL_GPU // kept))
    if len(extents) - 1 in axes:
        # Neighbouring threads share a row, and at least eight do, to read whole cache lines.
        size = min(max(filling, power_of_two(reduced) // 8, 8), power_of_two(reduced), THREADS)
        gap = 1
    else:
        # Neighbouring threads take neighbouring columns.
        size = min(filling, power_of_two(reduced), THREADS // min(power_of_two(kept), WARP))
        gap = THREADS // size
    splits = min(4 * FULL_GPU // (kept * size), reduced // (size * _LEAST_PER_SPLIT))
    return Geometry(kept, reduced, size, gap, max(splits, 1) if may_split else 1)


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def pruned(launch: Launch, sinks: list[Sink]) -> Launch:
    """`launch` without the instructions and slots that `sinks` have no use for."""
    kernel = launch.kernel
    live = {sink.value for sink in sinks}
    for number in reversed(range(len(kernel.code))):
        if number in live:
            live.update(kernel.code[number].args)
    numbers = {old: new for new, old in enumerate(sorted(live))}
    slots: dict[int, int] = {}

    def slot(old: int) -> int:
        return slots.setdefault(old, len(slots))

    def renumbered(instruction: Instruction) -> Instruction:
        op, dtype, args, subject = instruction
        args = tuple(numbers[arg] for arg in args)
        return Instruction(op, dtype, args, slot(subject) if op in ACCESSES else subject)

    code = tuple(renumbered(kernel.code[old]) for old in numbers)
    ends = tuple(sink._replace(slot=slot(sink.slot), value=numbers[sink.value]) for sink in sinks)
    return replace(
        launch,
        kernel=Kernel(kernel.rank, tuple(kernel.slots[old] for old in slots), code, ends),
        accesses=tuple(launch.accesses[old] for old in slots),
    )
