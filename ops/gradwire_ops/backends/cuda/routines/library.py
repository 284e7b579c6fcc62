"""Library calls on a GPU: our own routines, cuBLAS and cuSOLVER, and for the rest CuPy."""

from collections.abc import Callable
from itertools import pairwise
from math import prod

from gradwire_ops.backends.cuda.device.buffers import Buffers
from gradwire_ops.backends.cuda.device.driver import DeviceMemory, Matrices, Product
from gradwire_ops.backends.cuda.routines import scans, segments
from gradwire_ops.backends.cuda.routines.solvers import call_solver
from gradwire_ops.backends.factorising import ROUTINES
from gradwire_ops.backends.reference import evaluate
from gradwire_ops.errors import OverBudgetError
from gradwire_ops.graph.primitive import Primitive
from gradwire_ops.plan.kernel import LibraryCall
from gradwire_ops.plan.strided import View
from gradwire_ops.primitives.arithmetic import SQRT
from gradwire_ops.primitives.indexing import EXPAND_RUNS, SCATTER_SUM, SEGMENT_SUM
from gradwire_ops.primitives.matmul import MATMUL
from gradwire_ops.primitives.reductions import CUMSUM
from gradwire_ops.tensor.dense import row_major
from gradwire_ops.tensor.dtypes import COMPLEX128

# cuBLAS counts in 32 bits.
_LARGEST_EXTENT = 2**31 - 1


def call_on_device(call: LibraryCall, buffers: Buffers) -> list[DeviceMemory]:
    """The memory of each result."""
    if call.node.op in ROUTINES:
        return call_solver(call, buffers)
    routine = _ROUTINES.get(call.node.op)
    return [routine(call, buffers)] if routine else _in_cupy(call, buffers)


def _in_cupy(call: LibraryCall, buffers: Buffers) -> list[DeviceMemory]:
    node, driver = call.node, buffers.session.driver
    with driver.libraries():
        found = evaluate(driver.xp, node, *map(buffers.array, call.operands))
    return list(map(buffers.adopt, found if node.parts else [found]))


def _cumsum(call: LibraryCall, buffers: Buffers) -> DeviceMemory:
    node, values = call.node, buffers.start(call.operands[0])
    return scans.running_sums(buffers.session, values, node.dtype, node.shape, *node.attrs.axes)


def _expand_runs(call: LibraryCall, buffers: Buffers) -> DeviceMemory:
    return segments.expand_runs(buffers.session, call.node, buffers.start(call.operands[0]))


def _segment_sum(call: LibraryCall, buffers: Buffers) -> DeviceMemory:
    values, offsets = map(buffers.start, call.operands)
    runs = segments.Runs(offsets, call.node.inputs[1].dtype)
    return segments.sum_runs(buffers.session, call.node, values, runs)


def _root(call: LibraryCall, buffers: Buffers) -> DeviceMemory:
    """CuPy's loses digits for complex denormals, so those are scaled up first, by parts."""
    if call.node.dtype != COMPLEX128:
        return _in_cupy(call, buffers)[0]
    xp, z = buffers.session.driver.xp, buffers.array(call.operands[0])
    scale = xp.where(xp.abs(z) < 2.0**-1000, 2.0**54, 1.0)
    root = z.copy()
    root.real, root.imag = z.real * scale * scale, z.imag * scale * scale
    xp.sqrt(root, out=root)
    root.real, root.imag = root.real / scale, root.imag / scale
    return buffers.adopt(root)


def _scatter(call: LibraryCall, buffers: Buffers) -> DeviceMemory:
    node, (values, ids), session = call.node, call.operands, buffers.session
    rows = node.shape[0]

    def group() -> segments.Grouping:
        return segments.group(session, node.inputs[1], buffers.start(ids), rows)

    grouping = buffers.remembered(node.inputs[1], ("grouping", rows), group)
    return segments.sum_runs(session, node, buffers.start(values), grouping.runs)


def _multiply(call: LibraryCall, buffers: Buffers) -> DeviceMemory:
    node, session = call.node, buffers.session
    sizes = prod(node.shape[:-2]), node.shape[-2], node.inputs[0].shape[-1], node.shape[-1]
    if max(sizes) > _LARGEST_EXTENT:
        raise OverBudgetError(
            f"a matrix product on a GPU takes extents up to {_LARGEST_EXTENT:,}, "
            f"not {max(sizes):,}; use device 'cpu'"
        )
    copies, operands = [], []
    for view in call.operands:
        matrices = _as_matrices(view, buffers.start(view))
        if matrices is None:
            copies.append(buffers.adopt(buffers.array(view)))
            dense = view._replace(strides=row_major(view.shape))
            matrices = _as_matrices(dense, copies[-1].address)
        assert matrices is not None
        operands.append(matrices)
    output = session.allocate(node.nbytes)
    session.driver.multiply(Product(node.dtype, *sizes, operands[0], operands[1], output.address))
    return output


def _as_matrices(view: View, address: int) -> Matrices | None:
    """`None` unless its batch axes walk as one, and its rows or columns are contiguous."""
    batch = [(n, step) for n, step in zip(view.shape[:-2], view.strides, strict=False) if n > 1]
    if any(outer != n * step for (_, outer), (n, step) in pairwise(batch)):
        return None
    batch_stride = batch[-1][1] if batch else 0
    axes = list(zip(view.shape[-2:], view.strides[-2:], strict=True))
    for transposed in (False, True):
        (lines, pitch), (length, step) = axes[::-1] if transposed else axes
        pitch = pitch if lines > 1 else length
        if (step == 1 or length == 1) and length <= pitch <= _LARGEST_EXTENT and batch_stride >= 0:
            return Matrices(address, transposed, pitch, batch_stride)
    return None


_ROUTINES: dict[Primitive, Callable[[LibraryCall, Buffers], DeviceMemory]] = {
    CUMSUM: _cumsum,
    EXPAND_RUNS: _expand_runs,
    MATMUL: _multiply,
    SCATTER_SUM: _scatter,
    SEGMENT_SUM: _segment_sum,
    SQRT: _root,
}
