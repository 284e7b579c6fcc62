"""Primitives on one row of small tensors, element by element."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from itertools import accumulate

import numpy as np

from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Form, Primitive
from gradwire_ops.plan.registers.code import LoopCode
from gradwire_ops.plan.registers.memory import Registers, registers
from gradwire_ops.plan.registers.rows import RowAxes, UnsuitableError, require
from gradwire_ops.plan.scalars import Parts, is_left_to_numpy
from gradwire_ops.primitives.indexing import SCATTER_SUM
from gradwire_ops.primitives.joining import CONCAT
from gradwire_ops.primitives.leaves import CONSTANT, IOTA, QUANTITY, UNSET, constant_value
from gradwire_ops.primitives.matmul import MATMUL
from gradwire_ops.primitives.reductions import CUMSUM, MAX, MIN
from gradwire_ops.primitives.views import BROADCAST, PAD, RESHAPE, SLICE, SUM, TRANSPOSE
from gradwire_ops.tensor.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT64,
    DType,
    component,
)


class Scalariser:
    """Each rule first makes sure that a row needs no other."""

    def __init__(self, code: LoopCode, rows: RowAxes) -> None:
        self._code, self._rows = code, rows
        self._rules: dict[Primitive, Callable[..., Registers]] = {
            **dict.fromkeys([CONSTANT, QUANTITY, UNSET], self._constant),
            **dict.fromkeys([SUM, MAX, MIN], self._reduction),
            IOTA: self._iota,
            RESHAPE: self._reshape,
            TRANSPOSE: self._transpose,
            BROADCAST: self._broadcast,
            SLICE: self._slice,
            PAD: self._pad,
            CONCAT: self._concat,
            CUMSUM: self._cumsum,
            MATMUL: self._matmul,
            SCATTER_SUM: self._scatter,
        }

    def compute(self, node: Node, operands: Sequence[Registers]) -> Registers:
        if node.op in self._rules:
            return self._rules[node.op](node, *operands)
        if node.op.form is not Form.ELEMENTWISE or is_left_to_numpy(node):
            raise UnsuitableError
        each = zip(*(operand.flat for operand in operands), strict=True)
        return registers(operands[0].shape, [self._code.elementwise(node, [*xs]) for xs in each])

    def _filled(self, node: Node, value: object) -> Registers:
        one = registers((), [self._code.constant(value, node.dtype)])
        return np.broadcast_to(one, self._rows.one_row(node.shape))

    def _same_rows(self, node: Node) -> None:
        axes = self._rows.of(node.shape)
        for source in node.inputs:
            require(self._rows.of(source.shape) == axes)
            require(all(source.shape[axis] == node.shape[axis] for axis in axes))

    def _constant(self, node: Node) -> Registers:
        return self._filled(node, constant_value(node))

    def _iota(self, node: Node) -> Registers:
        code, (count,) = self._code, self._rows.one_row(node.shape)
        first = code.number(0)
        if self._rows.of(node.shape):
            first = code.emit("multiply", INT64, code.emit("row", INT64), code.number(count))
        return registers(
            (count,), [(code.emit("add", INT64, first, code.number(k)),) for k in range(count)]
        )

    def _reshape(self, node: Node, x: Registers) -> Registers:
        require(self._rows.stride(node.shape) == self._rows.stride(node.inputs[0].shape))
        return x.reshape(self._rows.one_row(node.shape))

    def _transpose(self, node: Node, x: Registers) -> Registers:
        moved = [node.attrs.order[axis] for axis in self._rows.of(node.shape)]
        require(moved == list(self._rows.of(node.inputs[0].shape)))
        return x.transpose(node.attrs.order)

    def _broadcast(self, node: Node, x: Registers) -> Registers:
        (source,), axes = node.inputs, self._rows.of(node.shape)
        if self._rows.of(source.shape) or any(source.shape[axis] > 1 for axis in axes):
            self._same_rows(node)
        return np.broadcast_to(x, self._rows.one_row(node.shape))

    def _slice(self, node: Node, x: Registers) -> Registers:
        self._same_rows(node)
        for axis, span in enumerate(node.attrs.ranges):
            if axis in self._rows.of(node.shape):
                require(span.step == 1)
            else:
                x = x.take(span, axis)
        return x

    def _pad(self, node: Node, x: Registers) -> Registers:
        self._same_rows(node)
        padded = self._filled(node, 0).copy()
        padded[
            tuple(slice(at, at + n) for at, n in zip(node.attrs.before, x.shape, strict=True))
        ] = x
        return padded

    def _concat(self, node: Node, *pieces: Registers) -> Registers:
        self._same_rows(node)
        return np.concatenate(pieces, node.attrs.axis)

    def _reduction(self, node: Node, x: Registers) -> Registers:
        self._same_rows(node)
        axes, shape = node.attrs.axes, self._rows.one_row(node.shape)
        lanes = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(int(np.prod(shape)), -1)
        if node.op is SUM:
            return registers(shape, [self._running_sums(node.dtype, lane)[-1] for lane in lanes])
        return registers(shape, [reduce(partial(self._better, node), lane) for lane in lanes])

    def _cumsum(self, node: Node, x: Registers) -> Registers:
        (axis,) = node.attrs.axes
        require(axis not in self._rows.of(node.shape))
        lanes = np.moveaxis(x, axis, -1)
        sums = (self._running_sums(node.dtype, lane) for lane in lanes.reshape(-1, x.shape[axis]))
        return np.moveaxis(
            registers(lanes.shape, [part for lane in sums for part in lane]), -1, axis
        )

    def _running_sums(self, dtype: DType, terms: Iterable[Parts]) -> list[Parts]:
        """As everywhere, floats add in double precision."""
        narrow, emit = component(dtype), self._code.emit
        if narrow != FLOAT32:
            return list(accumulate(terms, partial(self._code.added, dtype)))
        wide = (tuple(emit("cast", FLOAT64, part) for part in term) for term in terms)
        sums = accumulate(wide, partial(self._code.added, FLOAT64))
        return [tuple(emit("cast", narrow, part) for part in total) for total in sums]

    def _better(self, node: Node, best: Parts, other: Parts) -> Parts:
        code, pair = self._code, (*best, *other) if node.op is MAX else (*other, *best)
        wins = code.emit("less", BOOL, *pair)
        if node.dtype in FLOATS:
            wins = code.emit("or", BOOL, wins, code.emit("not_equal", BOOL, *other, *other))
        return code.where(wins, other, best)

    def _matmul(self, node: Node, x: Registers, y: Registers) -> Registers:
        left, right = (self._rows.of(source.shape) for source in node.inputs)
        require(node.ndim - 1 not in left and node.ndim - 2 not in right)
        require(self._rows.of(node.shape) == (left or right))
        xs, ys = np.broadcast_arrays(x[..., :, None, :], np.swapaxes(y, -1, -2)[..., None, :, :])
        sums = [
            reduce(
                partial(self._code.added, node.dtype),
                map(partial(self._code.product, node.dtype), *pair),
            )
            for pair in zip(*(side.reshape(-1, x.shape[-1]) for side in (xs, ys)), strict=True)
        ]
        return registers(xs.shape[:-1], sums)

    def _scatter(self, node: Node, values: Registers, ids: Registers) -> Registers:
        require(0 not in self._rows.of(node.shape) and 0 not in self._rows.of(node.inputs[0].shape))
        code, zero, cells = self._code, self._code.constant(0, node.dtype), []
        for row in range(node.shape[0]):
            hits = [
                code.emit("equal", BOOL, n, code.number(row, node.inputs[1].dtype)) for (n,) in ids
            ]
            for column in values.reshape(len(ids), -1).T:
                terms = (
                    code.where(hit, value, zero) for hit, value in zip(hits, column, strict=True)
                )
                cells.append(
                    self._running_sums(node.dtype, [t for t in terms if t != zero] or [zero])[-1]
                )
        return registers(self._rows.one_row(node.shape), cells)
