"""Gives a kernel as few loop axes as its accesses allow, in the order that suits it."""

from collections.abc import Sequence
from math import prod

from gradwire_ops.plan.costs import work_of
from gradwire_ops.plan.kernel import Access, Instruction, Kernel, Launch, Sink, Slot, Stride
from gradwire_ops.plan.layout import LONG, short_axes_first
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import DType


def simplified_launch(
    shape: Shape,
    accesses: Sequence[tuple[DType, Access]],
    code: Sequence[Instruction],
    sinks: Sequence[Sink],
    cost: int,
    reorders: bool = False,
) -> Launch:
    """Drops axes of extent 1, and merges neighbours that every access walks as one.

    If it `reorders`, short axes go outside where that is worth the accesses that it scatters.
    So does an axis of indices, to leave a gathered row inside.
    """

    def in_order(order: Sequence[int], few_rows: bool) -> Launch:
        runs = _runs(shape, order, [access for _, access in accesses])
        extents = tuple(prod(shape[axis] for axis in run) for run in runs) or (1,)
        merged = tuple(
            access._replace(strides=tuple(access.strides[run[-1]] for run in runs) or (0,))
            for _, access in accesses
        )
        slots = tuple(
            Slot(dtype, Stride.of(access.strides[-1]))
            for (dtype, _), access in zip(accesses, merged, strict=True)
        )
        renumbered = tuple(
            sink._replace(axes=tuple(at for at, run in enumerate(runs) if run[0] in sink.axes))
            for sink in sinks
        )
        kernel = Kernel(len(extents), slots, tuple(code), renumbered, few_rows)
        return Launch(kernel, extents, merged, cost + len(accesses))

    options, order = [in_order(range(len(shape)), few_rows=False)], short_axes_first(shape)
    if reorders and order != sorted(order):
        options.append(in_order(order, few_rows=True))
    for inner in _along_rows(shape, accesses) if reorders else ():
        options.append(in_order(sorted(range(len(shape)), key=inner.__eq__), few_rows=False))
    return min(options, key=work_of)


def _along_rows(shape: Shape, accesses: Sequence[tuple[DType, Access]]) -> list[int]:
    """The long outer axes along which gathered rows lie."""
    gathered = [x.strides for _, x in accesses if x.buffer is not None and x.extra > 1]
    outer = (axis for axis, extent in enumerate(shape[:-1]) if extent >= LONG)
    return [axis for axis in outer if any(strides[axis] == 1 for strides in gathered)]


def _runs(shape: Shape, order: Sequence[int], accesses: Sequence[Access]) -> list[list[int]]:
    runs: list[list[int]] = []
    for axis in (axis for axis in order if shape[axis] != 1):
        if runs and all(a.strides[runs[-1][-1]] == a.strides[axis] * shape[axis] for a in accesses):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs
