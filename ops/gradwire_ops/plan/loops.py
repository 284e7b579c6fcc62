"""Gives a kernel as few loop axes as its accesses allow."""

from collections.abc import Sequence
from math import prod

from gradwire_ops.plan.kernel import Access, Instruction, Kernel, Launch, Sink, Slot, Stride
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import DType


def simplified_launch(
    shape: Shape,
    accesses: Sequence[tuple[DType, Access]],
    code: Sequence[Instruction],
    sinks: Sequence[Sink],
    cost: int,
) -> Launch:
    """Drops axes of extent 1, and merges neighbours that every access walks as one."""
    runs: list[list[int]] = []
    for axis, extent in enumerate(shape):
        if extent == 1:
            continue
        if runs and all(a.strides[runs[-1][-1]] == a.strides[axis] * extent for _, a in accesses):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    extents = tuple(prod(shape[axis] for axis in run) for run in runs) or (1,)
    merged = tuple(
        access._replace(strides=tuple(access.strides[run[-1]] for run in runs) or (0,))
        for _, access in accesses
    )
    slots = tuple(
        Slot(dtype, Stride(access.strides[-1]) if access.strides[-1] in (0, 1) else Stride.OTHER)
        for (dtype, _), access in zip(accesses, merged, strict=True)
    )
    renumbered = tuple(
        sink._replace(axes=tuple(at for at, run in enumerate(runs) if run[0] in sink.axes))
        for sink in sinks
    )
    kernel = Kernel(len(extents), slots, tuple(code), renumbered)
    return Launch(kernel, extents, merged, cost + len(accesses))
