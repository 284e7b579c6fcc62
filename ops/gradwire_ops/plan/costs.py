"""What a launch costs a processor, in additions of one element."""

from math import prod

from gradwire_ops.graph.node import Node
from gradwire_ops.plan.kernel import Kernel, Launch, Stride
from gradwire_ops.plan.layout import LONG
from gradwire_ops.tensor.dtypes import FLOAT64, FLOATS

# For each lane: reading and writing it apart from the others. Measured on AMD's Zen, where
# that is slowest.
_GATHER_COST, _SCATTER_COST = 5, 9
# For each short row: starting and masking it, and folding a vector to a scalar.
_ROW_COST, _FOLDING_COST = 12, 12
# A buffer of so many bytes outgrows a core's cache, and each byte of it then costs so much.
_OWN_CACHE, _BYTE_COST = 2**20, 3


def is_double(kernel: Kernel) -> bool:
    """Whether all its floats are float64, so that its vectors have half the lanes."""
    return {one.dtype for one in kernel.code if one.dtype in FLOATS} == {FLOAT64}


def work_of(launch: Launch) -> int:
    """About 2**23 take a tenth of a millisecond. A short row takes as long as whole vectors."""
    kernel, (*outer, inner) = launch.kernel, launch.extents
    lanes = LONG // 2 if is_double(kernel) else LONG
    if inner >= LONG or kernel.few_rows or not outer:
        return prod(launch.extents) * launch.cost * LONG // lanes + scattered_work(launch)
    folds = sum(kernel.rank - 1 in sink.axes for sink in kernel.sinks)
    per_row = (
        -(-inner // lanes) * launch.cost + _ROW_COST + len(launch.accesses) + _FOLDING_COST * folds
    )
    return prod(outer) * per_row * LONG + scattered_work(launch)


def traffic_of(launch: Launch) -> int:
    """What it takes beside its work to move the buffers that outgrow a core's own cache."""
    reached: dict[Node, int] = {}
    for slot, (buffer, _, strides, _) in zip(launch.kernel.slots, launch.accesses, strict=True):
        if buffer is not None:
            moving = (
                extent for extent, stride in zip(launch.extents, strides, strict=True) if stride
            )
            reached[buffer] = max(reached.get(buffer, 0), prod(moving) * slot.dtype.itemsize)
    return _BYTE_COST * sum(nbytes for nbytes in reached.values() if nbytes >= _OWN_CACHE)


def scattered_work(launch: Launch) -> int:
    """The part that goes on accesses whose lanes do not lie together."""
    written, cost = {sink.slot for sink in launch.kernel.sinks}, 0
    for at, (slot, access) in enumerate(zip(launch.kernel.slots, launch.accesses, strict=True)):
        by_id = slot.inner is Stride.ZERO and access.extra
        if access.buffer is not None and (slot.inner is Stride.OTHER or by_id):
            cost += _SCATTER_COST if at in written else _GATHER_COST
    return prod(launch.extents) * cost * LONG
