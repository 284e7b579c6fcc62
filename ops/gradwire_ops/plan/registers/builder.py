"""Writes the code of a loop, and of the loops within it, for one row."""

from collections.abc import Iterable, Sequence
from functools import partial
from math import prod
from typing import TypeAlias

import numpy as np

from gradwire_ops.errors import RefusalError
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import RESULT, Form, overwritten
from gradwire_ops.interruption import checkpoint
from gradwire_ops.plan.registers.code import LoopCode
from gradwire_ops.plan.registers.kernel import Refusal
from gradwire_ops.plan.registers.linalg import FACTORISATIONS, Factorising, refusal_by
from gradwire_ops.plan.registers.memory import (
    MOST_REGISTERS,
    Accesses,
    Memory,
    Registers,
    registers,
)
from gradwire_ops.plan.registers.rows import RowAxes, require
from gradwire_ops.plan.registers.tensors import Scalariser
from gradwire_ops.primitives.arithmetic import COPY
from gradwire_ops.primitives.indexing import CHECK_INDICES, GATHER, out_of_range
from gradwire_ops.primitives.leaves import UNSET
from gradwire_ops.primitives.tables import READ, WRITE, Window
from gradwire_ops.tensor.dense import Shape, row_major
from gradwire_ops.tensor.dtypes import BOOL, FLOATS, INT64, UINT64, component

Value: TypeAlias = Registers | Memory


def is_table(body: Body, position: int) -> bool:
    """Whether steps write into that carry, which therefore stays in memory."""
    node: Node | None = body.results[position]
    while node is not None and node.op in (WRITE, RESULT):
        loop = node.inputs[0]
        if node.op is WRITE or is_table(loop.attrs.body, node.attrs.position):
            return True
        node = overwritten(node)
    return False


class LoopBuilder:
    def __init__(self, rows: RowAxes) -> None:
        self.code, self.rows = LoopCode(), rows
        self.accesses, self._tensors = Accesses(self.code, rows), Scalariser(self.code, rows)
        self.refusals: list[Refusal] = []

    def loop(self, node: Node, operands: Sequence[Value]) -> list[Value]:
        body, code, values = node.attrs.body, self.code, list(operands)
        moving = {}
        for at, (carry, last) in enumerate(zip(body.parameters[1:], body.results, strict=False)):
            if is_table(body, at):
                values[at] = self._in_memory(carry, values[at])
            elif last is not carry:
                moving[at] = self.in_registers(values[at])
                # Rows that stop apart would disagree about a carry that they share.
                require(self.rows.of(carry.shape) or not self.rows.of(node.inputs[0].shape))
        code.emit("begin", BOOL, *_numbers(moving.values()))
        counter = registers((), [(code.emit("counter", INT64),)])
        for at, firsts in moving.items():
            dtype = component(node.parts[at].dtype)
            carried = [tuple(code.emit("carried", dtype) for _ in parts) for parts in firsts.flat]
            values[at] = registers(firsts.shape, carried)
        with code.inner():
            code.emit("while", BOOL, *_numbers([self.in_registers(values[0])]))
            lasts = self.step(body, [counter, *values])
            assert all(last is values[at] for at, last in enumerate(lasts) if is_table(body, at))
            code.emit("end", BOOL, *_numbers([self.in_registers(lasts[at]) for at in moving]))
        return values[: len(body.results)]

    def in_registers(self, value: Value) -> Registers:
        if not isinstance(value, Memory):
            return value
        return self.accesses.load(value, value.whole) if value.loaded is None else value.loaded

    def constant(self, node: Node) -> Registers:
        require(prod(self.rows.one_row(node.shape)) <= MOST_REGISTERS)
        return self._tensors.compute(node, ())

    def step(self, body: Body, arguments: Sequence[Value]) -> list[Value]:
        values: dict[Node, Value] = dict(zip(body.parameters, arguments, strict=True))
        for node in body.steps:
            checkpoint()
            if node.op is UNSET:
                values[node] = Memory.like(node)
            elif node.op is not RESULT:
                results = self._compute(node, [values[source] for source in node.inputs])
                values.update(zip(node.results, results, strict=True))
        return [values[result] for result in body.results]

    def _compute(self, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.op.form is Form.LOOP:
            return list(map(self._in_its_place, operands, self.loop(node, operands)))
        if node.op is COPY and node.inputs[0].op is UNSET:
            return [Memory.like(node)]
        if node.op is WRITE:
            return [self._write(node, operands[0], *map(self.in_registers, operands[1:]))]
        require(all(prod(self.rows.one_row(x.shape)) <= MOST_REGISTERS for x in node.results))
        if node.op in (READ, GATHER):
            read = self._gather if node.op is GATHER else partial(self._read, node.attrs.window)
            return [read(node, operands[0], self.in_registers(operands[1]))]
        given = list(map(self.in_registers, operands))
        if node.op is CHECK_INDICES:
            return [registers(given[0].shape, [self._checked(node, n) for (n,) in given[0].flat])]
        if node.op.name in FACTORISATIONS:
            return self._factorised(node, given)
        return [self._tensors.compute(node, given)]

    def _in_its_place(self, first: Value, last: Value) -> Value:
        """An inner loop may carry in registers what the outer one keeps in memory."""
        if isinstance(first, Memory) and not isinstance(last, Memory):
            self.accesses.store(first, first.whole, last)
            return first
        return last

    def _in_memory(self, like: Node, value: Value) -> Memory:
        if isinstance(value, Memory):
            return value
        memory = Memory.like(like)
        self.accesses.store(memory, memory.whole, value)
        return memory

    def _read(self, window: Window, node: Node, table: Value, starts: Registers) -> Registers:
        rows, source = self.rows, node.inputs[0]
        shape = rows.one_row(window.shape)
        known = [self.code.known(start) for (start,) in np.broadcast_to(starts, shape).flat]
        if not isinstance(table, Memory) and None not in known:
            require(rows.stride(window.shape, window.strides) == rows.stride(source.shape))
            places = Window(table.shape, 0, row_major(source.shape)).positions()
            cells = dict(zip(np.broadcast_to(places, table.shape).flat, table.flat, strict=True))
            wanted = (
                np.broadcast_to(window._replace(shape=shape).positions(), shape).ravel() + known
            )
            require(all(place in cells for place in wanted))
            return registers(shape, [cells[place] for place in wanted])
        return self.accesses.load(self._in_memory(source, table), window, starts)

    def _gather(self, node: Node, table: Value, ids: Registers) -> Registers:
        code, (pitch, *strides) = self.code, row_major(node.inputs[0].shape)
        require(len(ids) == self.rows.one_row(node.shape)[0])
        wide = [self._wide(number) for (number,) in ids]
        named = [code.emit("less_equal", BOOL, code.number(0), number) for number in wide]
        starts = [
            (
                code.emit(
                    "multiply", INT64, *code.where(hit, (n,), (code.number(0),)), code.number(pitch)
                ),
            )
            for hit, n in zip(named, wide, strict=True)
        ]
        column = registers((len(ids), *[1] * len(strides)), starts)
        found = self._read(Window(node.shape, 0, (0, *strides)), node, table, column)
        zero, lines = (
            code.constant(0, node.dtype),
            zip(named, found.reshape(len(ids), -1), strict=True),
        )
        return registers(
            found.shape, [code.where(hit, x, zero) for hit, line in lines for x in line]
        )

    def _write(self, node: Node, table: Value, part: Registers, starts: Registers) -> Memory:
        (window, adds), memory = node.attrs, self._in_memory(node, table)
        if adds:
            pairs = zip(self.accesses.load(memory, window, starts).flat, part.flat, strict=True)
            part = registers(part.shape, [self.code.added(node.dtype, *pair) for pair in pairs])
        self.accesses.store(memory, window, part, starts)
        return memory

    def _wide(self, number: int) -> int:
        is_wide = self.code.instructions[number].dtype == INT64
        return number if is_wide else self.code.emit("cast", INT64, number)

    def _checked(self, node: Node, number: int) -> tuple[int]:
        code, index, dtype = self.code, self._wide(number), node.inputs[0].dtype
        lowest, extent = (
            code.number(x) for x in (node.attrs.lowest * (dtype != UINT64), node.attrs.extent)
        )
        outside = (
            code.emit("less", BOOL, index, lowest),
            code.emit("less_equal", BOOL, extent, index),
        )

        def refusal(row: int, value: int) -> RefusalError:
            return out_of_range(node, np.array(value).astype(dtype)).at(node.origin)

        self._refuse(refusal, code.emit("or", BOOL, *outside), index)
        from_the_end = code.emit("less", BOOL, index, code.number(0))
        return (
            code.emit("where", INT64, from_the_end, code.emit("add", INT64, index, extent), index),
        )

    def _factorised(self, node: Node, operands: Sequence[Registers]) -> list[Registers]:
        rows, first = self.rows, node.results[0]
        batch: Shape = first.shape[:-2]
        require(
            first.dtype in FLOATS and all(rows.of(x.shape) == rows.of(batch) for x in node.inputs)
        )
        results = [np.empty(rows.one_row(result.shape), object) for result in node.results]
        for index in np.ndindex(rows.one_row(batch)):

            def refusal(row: int, _: int, index: Shape = index) -> RefusalError:
                place = int(np.dot(index, row_major(batch))) + row * rows.stride(batch)
                return refusal_by(node, np.unravel_index(place, batch)).at(node.origin)

            one = Factorising(self.code, partial(self._refuse, refusal))
            for result, found in zip(
                results, one.run(node, [x[index] for x in operands]), strict=True
            ):
                result[index] = found
        return results

    def _refuse(self, refusal: Refusal, condition: int, value: int | None = None) -> None:
        known = self.code.known(condition)
        if known is None or known:
            shown = self.code.number(0) if value is None else value
            self.code.emit("check", BOOL, condition, shown, subject=len(self.refusals))
            self.refusals.append(refusal)


def _numbers(tensors: Iterable[Registers]) -> list[int]:
    return [number for tensor in tensors for parts in tensor.flat for number in parts]
