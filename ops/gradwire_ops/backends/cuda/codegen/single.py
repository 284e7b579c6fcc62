"""Launches for a single op on strided views, where no library does the op exactly."""

from collections.abc import Callable, Sequence

from gradwire_ops.graph.node import Node
from gradwire_ops.plan.kernel import Access, Launch, LibraryCall, Sink
from gradwire_ops.plan.loops import simplified_launch
from gradwire_ops.plan.scalars import Code, Parts
from gradwire_ops.plan.strided import View, whole
from gradwire_ops.tensor.dtypes import BOOL, DType, component


def copying(view: View, node: Node) -> Launch:
    """Fills the buffer of `node`."""
    return _launch([view], whole(node), lambda code, values: values[0])


def elementwise(node: Node, operands: Sequence[View]) -> Launch:
    return _launch(operands, whole(node), lambda code, values: code.elementwise(node, values))


def counting(counter: Node) -> Launch:
    """Adds 1."""
    view, dtype = whole(counter), counter.dtype
    return _launch([view], view, lambda code, x: code.added(dtype, x[0], code.constant(1, dtype)))


def matrix_product(call: LibraryCall) -> Launch:
    """A loop over [batch..., rows, inner, columns] that sums over `inner`."""
    node, (left, right) = call.node, call.operands
    shape = (*left.shape, node.shape[-1])

    def spread(view: View, missing: int) -> View:
        strides = (*view.strides[:missing], 0, *view.strides[missing:])
        return view._replace(shape=shape, strides=strides)

    def product(code: Code, values: list[Parts]) -> Parts:
        name = "and" if node.dtype == BOOL else "multiply"
        return (code.emit(name, node.dtype, values[0][0], values[1][0]),)

    rows, inner, columns = range(len(shape) - 3, len(shape))
    operands = spread(left, columns), spread(right, rows)
    return _launch(
        operands, spread(whole(node), inner), product, inner if shape[inner] > 1 else None
    )


def _launch(
    operands: Sequence[View],
    result: View,
    compute: Callable[[Code, list[Parts]], Parts],
    summed: int | None = None,
) -> Launch:
    code = Code()
    accesses: list[tuple[DType, Access]] = []

    def slots(view: View) -> range:
        dtype = component(view.buffer.dtype)
        parts = view.buffer.dtype.itemsize // dtype.itemsize
        strides = tuple(parts * stride for stride in view.strides)
        for part in range(parts):
            accesses.append((dtype, Access(view.buffer, parts * view.offset + part, strides)))
        return range(len(accesses) - parts, len(accesses))

    values = [
        tuple(code.emit("load", accesses[slot][0], subject=slot) for slot in slots(view))
        for view in operands
    ]
    sinks = [
        Sink(slot, value) if summed is None else Sink(slot, value, "sum", (summed,))
        for slot, value in zip(slots(result), compute(code, values), strict=True)
    ]
    return simplified_launch(result.shape, accesses, code.instructions, sinks, cost=1)
