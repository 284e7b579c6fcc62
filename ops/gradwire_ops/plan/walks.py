"""How a kernel or a matrix product goes through rows, which says what may share a block with it."""

from math import prod
from typing import NamedTuple

from gradwire_ops.graph.node import Node
from gradwire_ops.plan.chunks import MOST_CHUNKS, Route, most_chunks
from gradwire_ops.plan.kernel import Launch, LibraryCall
from gradwire_ops.primitives.matmul import MATMUL
from gradwire_ops.tensor.dense import Shape

# In bytes: the matrix that every block of a product uses whole, and BLAS repacks each time.
_LARGEST_SHARED = 64 * 2**10
# The results of all blocks of a product are at most this fraction of its operands.
_TABLE_SHARE = 4
_MOST_ROWS = 2**30  # BLAS counts in 32 bits.
_MULTIPLY_ADDS_IN_AN_ADDITION = 2


class Walk(NamedTuple):
    """Each of a step's `rows` has another part of the buffers that are `walked`.

    Of those that are `apart`, row i touches only the i-th of as many equal parts. Those that are
    `finished` it also completes. `work` is in additions.
    """

    step: Launch | LibraryCall
    rows: int
    walked: set[Node]
    apart: set[Node]
    finished: set[Node]
    most_blocks: int
    work: int


def is_thin_product(step: LibraryCall) -> bool:
    """Whether it is a batch, or has one long axis and little that lacks that axis."""
    if step.node.op is not MATMUL:
        return False
    if any(view.buffer.size > _MOST_ROWS for view in (*step.operands, *step.results)):
        return False
    *others, longest = sorted(_extents(step))
    is_small = prod(others) * step.node.dtype.itemsize <= _LARGEST_SHARED
    return step.node.ndim > 2 or (is_small and others[-1] < longest <= _MOST_ROWS)


def axis_of_rows(product: LibraryCall) -> int:
    """Among its batch axes, rows, columns and inner axis."""
    extents = _extents(product)
    return 0 if product.node.ndim > 2 else extents.index(max(extents))


def walk_of(step: Launch | LibraryCall) -> Walk:
    return _of_kernel(step) if isinstance(step, Launch) else _of_product(step)


def _of_kernel(launch: Launch) -> Walk:
    walked, mixed = set[Node](), set[Node]()
    for slot, (buffer, offset, strides, by_id) in zip(
        launch.kernel.slots, launch.accesses, strict=True
    ):
        if buffer is None:
            continue
        if strides[0]:
            walked.add(buffer)
        size = buffer.nbytes // slot.dtype.itemsize
        if by_id or not _keeps_to_row(size, offset, launch.extents, strides):
            mixed.add(buffer)
    sinks = (sink for sink in launch.kernel.sinks if Route.of(launch.kernel, sink).has_table)
    in_tables, apart = {launch.accesses[sink.slot].buffer for sink in sinks}, walked - mixed
    finished = {buffer for buffer in launch.writes if buffer in apart and buffer not in in_tables}
    work = prod(launch.extents) * launch.cost
    return Walk(launch, launch.extents[0], walked, apart, finished, most_chunks(launch, 0), work)


def _of_product(call: LibraryCall) -> Walk:
    extents, (a, b), (c,) = _extents(call), call.operands, call.results
    axis, is_batch = axis_of_rows(call), call.node.ndim > 2
    # For the rows, the columns and the inner axis: the matrices that have it, with it first.
    by_axis = [(a, c), (b.transposed, c.transposed), (a.transposed, b)]
    along, shared = ((a, b, c), ()) if is_batch else (by_axis[axis], ((b, a, c)[axis].buffer,))
    walked = {view.buffer for view in along if view.strides[0]}
    mixed = {
        x.buffer for x in along if not _keeps_to_row(x.buffer.size, x.offset, x.shape, x.strides)
    }
    apart, most = walked.difference(mixed, shared), MOST_CHUNKS
    if c.buffer in shared:
        most = min(most, (prod(a.shape) + prod(b.shape)) // (_TABLE_SHARE * c.buffer.size))
    work = prod(extents) // _MULTIPLY_ADDS_IN_AN_ADDITION + sum(prod(x.shape) for x in along)
    return Walk(call, extents[axis], walked, apart, apart & {c.buffer}, most, work)


def _extents(product: LibraryCall) -> Shape:
    return *product.node.shape, product.operands[0].shape[-1]


def _keeps_to_row(size: int, offset: int, extents: Shape, strides: tuple[int, ...]) -> bool:
    reaches = [stride * (n - 1) for stride, n in zip(strides[1:], extents[1:], strict=True)]
    first = offset + sum(reach for reach in reaches if reach < 0)
    last = offset + sum(reach for reach in reaches if reach > 0)
    return strides[0] * extents[0] == size and first >= 0 and last < strides[0]
