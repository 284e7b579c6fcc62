"""A launch as native calls: its kernel, between those that fill and combine its tables."""

from collections.abc import Collection

from gradwire_ops.backends.cpu.codegen.accumulators import Total
from gradwire_ops.backends.cpu.codegen.arguments import AxisFields
from gradwire_ops.backends.cpu.codegen.render import KernelSource
from gradwire_ops.backends.cpu.routines.tables import Table
from gradwire_ops.backends.cpu.runtime.calls import Address, KernelCalls, NativeCall
from gradwire_ops.graph.node import Node
from gradwire_ops.plan.chunks import Cut, Route, choose_cut, threads_for
from gradwire_ops.plan.costs import traffic_of, work_of
from gradwire_ops.plan.kernel import Launch, Stride
from gradwire_ops.tensor.dtypes import COMPLEXES

_WIDEST_VECTOR = 16
_BEYOND_CACHE = 8 * 2**20


def launch_calls(launch: Launch, threads: int) -> list[NativeCall]:
    before, kernel, after = kernel_calls(launch, choose_cut(launch), threads)
    return [*before, kernel, *after]


def kernel_calls(
    launch: Launch, cut: Cut, threads: int, reread: Collection[Node] = ()
) -> KernelCalls:
    """The buffers in `reread` will be read while they are still cached."""
    kernel, chunks = launch.kernel, -(-launch.extents[cut.axis] // cut.span)
    before, after, slots = [], [], list(kernel.slots)
    sinks = {sink.slot: sink for sink in kernel.sinks}
    whole_vectors = cut.axis < kernel.rank - 1 or cut.span % _WIDEST_VECTOR == 0
    fields: list[int | Address] = []
    for axis, extent in enumerate(launch.extents):
        fields += AxisFields(extent, *((cut.span,) * 2 if axis == cut.axis else (0, extent)))
    for slot, (buffer, offset, strides, extra) in enumerate(launch.accesses):
        if buffer is None:
            fields += offset, extra, 0, *strides
            continue
        sink, dtype = sinks.get(slot), slots[slot].dtype
        start, route = Address(buffer, offset * dtype.itemsize), sink and Route.of(kernel, sink)
        if sink is None or not (route and route.has_table):
            if sink and route is Route.STORE and sink.row is None and not launch.overwrites:
                extra = whole_vectors and buffer not in reread and _outgrows_cache(buffer, strides)
            fields += start, extra, 0, *strides
            continue
        # The real and the imaginary half each have a dense table.
        halves, is_cut = 1 + (buffer.dtype in COMPLEXES), cut.axis in sink.axes
        row, *steps = (stride // halves for stride in (extra, *strides))
        # A scatter's spare row is the one that the id -1 names.
        table = Table(Total.of(sink, dtype), chunks if is_cut else 1, buffer.size, spare=row)
        fields += table.start, row, table.part_stride * is_cut, *steps
        slots[slot] = slots[slot]._replace(inner=Stride.of(steps[-1]))
        before.append(table.filling(threads))
        after.append(table.combining(start, threads, is_half=halves > 1))
    source = KernelSource(kernel._replace(slots=tuple(slots)))
    work = work_of(launch) + traffic_of(launch)
    call = NativeCall(source, fields, work, chunks, threads_for(work, chunks, threads))
    return KernelCalls(before, call, after)


def _outgrows_cache(result: Node, strides: tuple[int, ...]) -> bool:
    """Whether it is too large to stay cached until it is read, and its rows are aligned."""
    aligned = all(stride % _WIDEST_VECTOR == 0 for stride in strides[:-1])
    return aligned and result.nbytes >= _BEYOND_CACHE
