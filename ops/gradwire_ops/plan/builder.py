"""Builds one kernel from the stored nodes that share its loop."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import reduce
from math import prod
from typing import NamedTuple

from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Form
from gradwire_ops.interruption import checkpoint
from gradwire_ops.plan.kernel import Access, Launch, Sink
from gradwire_ops.plan.layout import LONG
from gradwire_ops.plan.loops import simplified_launch
from gradwire_ops.plan.scalars import Code, Parts
from gradwire_ops.plan.storage import Storage
from gradwire_ops.plan.strided import (
    ZERO,
    Coordinate,
    IndexMap,
    View,
    identity_map,
    source_map,
    whole,
)
from gradwire_ops.primitives.indexing import CHECK_INDICES, SCATTER_SUM
from gradwire_ops.primitives.leaves import CONSTANT, IOTA, constant_value, refilled
from gradwire_ops.primitives.tables import READ, WRITE
from gradwire_ops.primitives.views import PAD, RESHAPE
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import BOOL, COMPLEXES, INT64, DType, component


class _Point(NamedTuple):
    """A node, where it is read, and the instruction that says whether that is within bounds."""

    node: Node
    index_map: IndexMap
    guard: int | None = None


def is_accumulated(node: Node) -> bool:
    return node.op.form is Form.REDUCTION or node.op is SCATTER_SUM


def loop_shape(root: Node) -> Shape:
    if root.op is WRITE:
        return root.inputs[1].shape
    return root.inputs[0].shape if is_accumulated(root) else root.shape


def _spread(node: Node, index_map: IndexMap) -> IndexMap:
    """Where a node is read that broadcasts to the shape which `index_map` is for."""
    return tuple(
        ZERO if extent == 1 else at for extent, at in zip(node.shape, index_map, strict=True)
    )


class KernelBuilder:
    """`costly` is shared by a plan's builders: which earlier one computed each costly node.

    When a later kernel needs such a node, the earlier one is given a store for it.
    """

    def __init__(
        self, roots: Sequence[Node], storage: Storage, costly: dict[Node, "KernelBuilder"]
    ) -> None:
        checkpoint()
        self._shape = loop_shape(roots[0])
        self._own = identity_map(self._shape)
        self._storage, self._costly = storage, costly
        self._computed_here = {root for root in roots if not is_accumulated(root)}
        self._overwrites = roots[0].op is WRITE
        self._code = Code()
        self._accesses: dict[tuple[DType, Access], int] = {}
        self._sinks: dict[Node, list[Sink]] = {}
        self._values: dict[_Point, Parts] = {}
        self._cost = 0
        self._origins = {root.origin for root in roots}
        for root in roots:
            if self._overwrites:
                self._write(root)
            else:
                (self._accumulate if is_accumulated(root) else self.store)(root)

    def store(self, node: Node) -> None:
        if node not in self._sinks:
            pairs = zip(self._slots(self._storage.layout(node)), self._evaluate(node), strict=True)
            self._sinks[node] = [Sink(slot, value) for slot, value in pairs]

    def launch(self) -> Launch:
        checkpoint()
        sinks = [sink for group in self._sinks.values() for sink in group]
        accesses, code = list(self._accesses), self._code.instructions
        reorders = self._storage.abilities.reorders
        launch = simplified_launch(self._shape, accesses, code, sinks, self._cost, reorders)
        origins = frozenset(self._origins - {""})
        return replace(launch, origins=origins, overwrites=self._overwrites)

    def _write(self, root: Node) -> None:
        (_, part, starts), dtype = root.inputs, component(root.dtype)
        values, (row,) = self._evaluate(part), self._evaluate(starts, _spread(starts, self._own))
        slots = self._window(root, self._own)
        if root.attrs.adds:
            before = (self._code.emit("load_row", dtype, row, subject=slot) for slot in slots)
            values = self._code.added(dtype, tuple(before), values)
        self._sinks[root] = [Sink(slot, x, row=row) for slot, x in zip(slots, values, strict=True)]

    def _window(self, node: Node, index_map: IndexMap) -> list[int]:
        table, (shape, offset, strides) = self._storage.views[node.inputs[0]], node.attrs.window
        window = View(table.buffer, shape, table.offset + offset, strides)
        return self._slots(window.through(index_map, self._shape), 1)

    def _accumulate(self, root: Node) -> None:
        values = self._evaluate(root.inputs[0])
        if root.op is SCATTER_SUM:
            combine, axes = "sum", (0,)
            row = self._row_id(self._evaluate(root.inputs[1], self._own[:1]))
            stride = prod(root.shape[1:])
        else:
            combine, axes, row, stride = root.op.name, root.attrs.axes, None, 0
        index_map = tuple(ZERO if axis in axes else at for axis, at in enumerate(self._own))
        slots = self._slots(self._storage.layout(root).through(index_map, self._shape), stride)
        pairs = zip(slots, values, strict=True)
        self._sinks[root] = [Sink(slot, value, combine, axes, row) for slot, value in pairs]

    def _evaluate(self, node: Node, index_map: IndexMap | None = None) -> Parts:
        """Drives `_compute`'s generators from a list, so that depth costs no recursion."""
        goal = _Point(node, self._own if index_map is None else index_map)
        pending = [] if goal in self._values else [(goal, self._compute(goal))]
        answer: Parts | None = None
        while pending:
            point, steps = pending[-1]
            try:
                needed = next(steps) if answer is None else steps.send(answer)
            except StopIteration as finished:
                answer = self._values[point] = finished.value
                pending.pop()
                continue
            answer = self._values.get(needed)
            if answer is None:
                pending.append((needed, self._compute(needed)))
        return self._values[goal]

    def _compute(self, point: _Point) -> Generator[_Point, Parts, Parts]:
        node, index_map, guard = point
        in_step = guard is None and index_map == self._own and node.shape == self._shape
        if not (in_step and node in self._computed_here):
            if node in self._storage.views:
                return self._load(self._storage.views[node], index_map, guard)
            if in_step and self._storage.is_worth_keeping(node):
                earlier = self._costly.setdefault(node, self)
                if earlier is not self:
                    earlier.store(node)
                    return self._load(self._storage.layout(node), index_map, guard)
        self._cost += self._storage.time_of(node)
        if node.inputs:  # A constant is shared with wherever it was first written.
            self._origins.add(node.origin)
        if node.op is CONSTANT:
            return self._code.constant(constant_value(node), node.dtype)
        if node.op is IOTA:
            return (self._code.emit("position", INT64, subject=self._position(index_map[0])),)
        if not node.inputs:
            scalar = refilled(node, ())
            return self._load(whole(scalar), (), None)
        if node.op is PAD:
            inside = self._inside(node, index_map)
            within = _Point(
                node.inputs[0], source_map(node, index_map), self._code.both(guard, inside)
            )
            return self._code.where(inside, (yield within), self._code.constant(0, node.dtype))
        if node.op.form is Form.VIEW:
            return (yield _Point(node.inputs[0], source_map(node, index_map), guard))
        if node.op is READ:
            starts = yield _Point(node.inputs[1], _spread(node.inputs[1], index_map), guard)
            args, dtype = starts if guard is None else (guard, *starts), component(node.dtype)
            slots = self._window(node, index_map)
            return tuple(self._code.emit("load_row", dtype, *args, subject=slot) for slot in slots)
        if node.op.form is Form.GATHER:
            ids = yield _Point(node.inputs[1], index_map[:1], guard)
            return self._load_rows(node, self._row_id(ids), index_map, guard)
        operands = []
        for source in node.inputs:
            operands.append((yield _Point(source, index_map, guard)))
        return self._code.elementwise(node, operands)

    def _load(self, view: View, index_map: IndexMap, guard: int | None) -> Parts:
        dtype, seen = component(view.buffer.dtype), view.through(index_map, self._shape)
        # A guard would make a vector of one number, and so a gather of what that indexes.
        is_one_number = not any(seen.strides) and 0 <= seen.offset < view.buffer.size
        guards, slots = () if guard is None or is_one_number else (guard,), self._slots(seen)
        return tuple(self._code.emit("load", dtype, *guards, subject=slot) for slot in slots)

    def _load_rows(self, node: Node, row: int, index_map: IndexMap, guard: int | None) -> Parts:
        table, ids = self._storage.views[node.inputs[0]], node.inputs[1]
        if (ids.inputs[0] if ids.op is RESHAPE else ids).op is not CHECK_INDICES:  # It may be -1.
            named = self._code.emit("less_equal", BOOL, *self._code.constant(0, INT64), row)
            guard = self._code.both(guard, named)
        args = (row,) if guard is None else (guard, row)
        slots = self._slots(table.through((ZERO, *index_map[1:]), self._shape), table.strides[0])
        dtype = component(table.buffer.dtype)
        return tuple(self._code.emit("load_row", dtype, *args, subject=slot) for slot in slots)

    def _row_id(self, ids: Parts) -> int:
        wide = self._code.instructions[ids[0]].dtype == INT64
        return ids[0] if wide else self._code.emit("cast", INT64, ids[0])

    def _inside(self, pad: Node, index_map: IndexMap) -> int:
        inside: int | None = None
        sizes = zip(pad.attrs.before, pad.inputs[0].shape, pad.shape, strict=True)
        for at, (before, extent, padded) in zip(index_map, sizes, strict=True):
            stop = before + extent
            if extent == padded:
                continue
            # Tests cost nothing where all hold, so a sliver is told by the range beside it.
            if not (self._storage.abilities.reorders and padded >= LONG and 2 * extent < padded):
                tests = [self._within(at, before, stop)]
            elif before < padded - stop:
                tests = [self._code.emit("not", BOOL, self._within(at, stop, padded))]
                tests += [self._within(at, before, padded)] if before else []
            else:
                tests = [self._code.emit("not", BOOL, self._within(at, 0, before))]
                tests += [self._within(at, 0, stop)] if stop < padded else []
            inside = reduce(self._code.both, tests, inside)
        assert inside is not None
        return inside

    def _within(self, at: Coordinate, start: int, stop: int) -> int:
        slot = self._position(at.moved(-start), limit=stop - start)
        return self._code.emit("inside", BOOL, subject=slot)

    def _position(self, at: Coordinate, limit: int = 0) -> int:
        return self._slot(INT64, Access(None, at.offset, at.strides(len(self._shape)), limit))

    def _slots(self, view: View, row_stride: int = 0) -> list[int]:
        parts = 2 if view.buffer.dtype in COMPLEXES else 1
        strides = tuple(parts * stride for stride in view.strides)
        return [
            self._slot(
                component(view.buffer.dtype),
                Access(view.buffer, parts * view.offset + part, strides, parts * row_stride),
            )
            for part in range(parts)
        ]

    def _slot(self, dtype: DType, access: Access) -> int:
        return self._accesses.setdefault((dtype, access), len(self._accesses))
