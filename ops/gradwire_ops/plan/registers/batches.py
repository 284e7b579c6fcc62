"""Makes one loop kernel of the work on a large batch of tiny vectors and matrices.

Each is a row of the kernel, so it stays in registers from the first product to the last.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from math import prod

import numpy as np

from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.graph.primitive import RESULT, Form
from gradwire_ops.plan.layout import LONG
from gradwire_ops.plan.registers.assembly import LONGEST_STEP, assembled, length_of
from gradwire_ops.plan.registers.builder import LoopBuilder, Value
from gradwire_ops.plan.registers.linalg import FACTORISATIONS
from gradwire_ops.plan.registers.memory import Memory
from gradwire_ops.plan.registers.rows import RowAxes, UnsuitableError, require
from gradwire_ops.primitives.arithmetic import COPY
from gradwire_ops.primitives.indexing import GATHER
from gradwire_ops.primitives.joining import CONCAT
from gradwire_ops.primitives.leaves import CONSTANT, IOTA, QUANTITY, refilled
from gradwire_ops.primitives.matmul import MATMUL
from gradwire_ops.primitives.views import SUM
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.transforms.lower import MOST_LOWERED

# With fewer matrices, or larger ones, LAPACK is the better choice.
_MANY_MATRICES, _LARGEST_ORDER = 64, 6
_MOST_IN_A_ROW = _LARGEST_ORDER**3
# With no factorisation, it takes so many rows to repay compiling, and so many sums within them.
_MANY_ROWS, _SEVERAL_SUMS = 2**13, 2
_MOST_BATCHES = 2


def with_batch_kernels(body: Body, for_sums: bool) -> Body:
    """It has been through `in_place`. Unless `for_sums`, only factorisations call for one."""
    batches = Counter(filter(None, map(_batch_of_sum, body.steps if for_sums else ())))
    often = [batch for batch, count in batches.most_common() if count >= _SEVERAL_SUMS]
    factorised = [node.inputs[0].shape[:-2] for node in body.steps if _is_tiny(node)][:1]
    for batch in list(dict.fromkeys([*factorised, *often]))[:_MOST_BATCHES]:
        body = _Batch(body, RowAxes(batch), batch in often).restated()
    return body


def _is_tiny(node: Node) -> bool:
    if node.op.name not in FACTORISATIONS:
        return False
    *batch, sides, order = node.inputs[0].shape
    return prod(batch) >= _MANY_MATRICES and max(sides, order) <= _LARGEST_ORDER


def _batch_of_sum(node: Node) -> Shape:
    """Its one long axis, if it sums within tiny matrices. Other kernels do well with vectors."""
    if node.op is not SUM or sum(1 < n < LONG for n in node.inputs[0].shape) < 2:
        return ()
    long, before = (tuple(n for n in x.shape if n >= LONG) for x in (node, node.inputs[0]))
    return long if long == before and len(long) == 1 and long[0] >= _MANY_ROWS else ()


class _Batch:
    """Views and constants are not stored: each kernel that needs one works it out again."""

    def __init__(self, body: Body, rows: RowAxes, for_sums: bool) -> None:
        self._body, self._rows, self._for_sums = body, rows, for_sums
        self._graph = Graph(MOST_LOWERED)
        self._made = {given: self._graph.copy(given, ()) for given in body.parameters}
        self._constants: set[Node] = set()
        self._by_row: set[Node] = set()
        self._tried: dict[Hashable, bool] = {}
        self._bases: dict[Node, Node] = {}
        self._users = defaultdict[Node, list[Node]](list)
        for node in body.steps:
            self._classify(node)

    def restated(self) -> Body:
        for group in self._groups():
            if not self._join(group):
                for node in group:
                    if not (len(group) > 1 and _is_tiny(node) and self._join([node])):
                        self._copy(node)
        ends = self._body.parameters, self._body.results
        return Body(*(tuple(map(self._made.__getitem__, part)) for part in ends))

    def _classify(self, node: Node) -> None:
        is_plain = node.op in (CONSTANT, IOTA) or node.op.form in (Form.VIEW, Form.ELEMENTWISE)
        if is_plain and self._constants.issuperset(node.inputs) and self._fits(node):
            self._constants.add(node)
            return
        if self._keeps_to_rows(node):
            self._by_row.add(node)
        if node in self._by_row and node.op.form is Form.VIEW:
            self._bases[node] = self._base(node.inputs[0])
        else:
            for source in node.inputs:
                self._users[self._base(source)].append(node)

    def _base(self, node: Node) -> Node:
        return self._bases.get(node, node)

    def _keeps_to_rows(self, node: Node) -> bool:
        computes = node.op.form in (Form.ELEMENTWISE, Form.VIEW, Form.REDUCTION)
        if not (computes or node.op in (CONCAT, GATHER, MATMUL) or _is_tiny(node)):
            return False
        with suppress(UnsuitableError):
            for result in node.results:
                require(self._rows.of(result.shape))
            in_registers = node.inputs[1:] if node.op is GATHER else node.inputs
            for x in (*node.results, *in_registers):
                one = self._rows.one_row(x.shape)
                require(prod(one) <= _MOST_IN_A_ROW)
                # Other kernels do well along a long axis.
                require(not self._for_sums or max(one, default=1) < LONG)
            return self._fits(node)
        return False

    def _fits(self, node: Node) -> bool:
        """Whether the builder takes it. A copy stays, for what overwrites it."""
        key = node.op, node.attrs, *((x.dtype, x.shape) for x in (node, *node.inputs))
        if key not in self._tried:
            inputs, self._tried[key] = tuple(dict.fromkeys(node.inputs)), False
            with suppress(UnsuitableError):
                require(node.op is not COPY)
                LoopBuilder(self._rows).step(
                    Body(inputs, node.results), [*map(Memory.like, inputs)]
                )
                self._tried[key] = True
        return self._tried[key]

    def _groups(self) -> Iterator[list[Node]]:
        """In an order that can run: a node waits a round for each mixing of rows before it.

        What overwrites waits for its readers. None reads through a view, or it would be a copy.
        """
        steps = [node for node in self._body.steps if node.op is not RESULT]
        rounds, last_read = defaultdict[Node, int](int), defaultdict[Node, int](int)
        for node in steps:
            earlier = [rounds[source] for source in node.inputs]
            earlier += [last_read[source] for source in node.inputs[: node.op.overwrites(node)]]
            if node.op is GATHER and rounds[node.inputs[0]] % 2:
                earlier.append(rounds[node.inputs[0]] + 1)  # Its table must be in memory.
            after = max(earlier, default=0)
            # Odd rounds keep to rows.
            own = after | 1 if node in self._by_row else after + after % 2
            rounds.update(dict.fromkeys((node, *node.parts), own))
            last_read.update((source, max(own, last_read[source])) for source in node.inputs)
        for _, group in groupby(sorted(steps, key=rounds.__getitem__), rounds.__getitem__):
            nodes = list(group)
            yield from [nodes] if rounds[nodes[0]] % 2 else ([node] for node in nodes)

    def _copy(self, node: Node) -> None:
        self._graph.origin = node.origin
        new = self._made[node] = self._graph.copy(node, tuple(self._made[x] for x in node.inputs))
        self._made.update(zip(node.parts, new.parts, strict=True))

    def _join(self, group: Sequence[Node]) -> bool:
        sums = [node for node in group if self._for_sums and _batch_of_sum(node)]
        causes = [*filter(_is_tiny, group), *(sums if len(sums) >= _SEVERAL_SUMS else ())]
        with suppress(UnsuitableError):
            require(causes and group[0] in self._by_row)
            self._graph.origin = causes[0].origin
            after = self._better_outside(group)
            self._made.update(self._as_kernel([x for x in group if x not in after], causes[0]))
            for node in group:
                if node in after or (node in self._bases and node.inputs[0] in self._made):
                    self._copy(node)
            return True
        return False

    def _better_outside(self, group: Sequence[Node]) -> set[Node]:
        """What ends the group, and is larger than all that it follows from, as an outer product is.

        The kernel that sums it over the rows can work it out, and it is then never stored.
        """
        sources: dict[Node, set[Node]] = {}
        for node in group:
            if node.op.form is Form.ELEMENTWISE:
                bases = map(self._base, node.inputs)
                found = (sources[x] if x in sources and x.size >= node.size else {x} for x in bases)
                sources[node] = set().union(*found) - self._constants
        inside, after = set(group), set[Node]()
        for node in reversed(sources):
            is_last = after.issuperset(inside.intersection(self._users[node]))
            if (
                is_last
                and node.size > sum(x.size for x in sources[node])
                and node not in self._body.results
            ):
                after.add(node)
        return after.union(node for node in group if self._base(node) in after)

    def _as_kernel(self, group: Sequence[Node], cause: Node) -> dict[Node, Node]:
        """What each of its values that is used elsewhere becomes."""
        inside = {x for node in group for x in (node, *node.parts)}
        tables = {node.inputs[0] for node in group if node.op is GATHER}
        outputs = set(map(self._base, self._body.results))
        results = [
            x
            for node in group
            for x in node.results
            if x in outputs or not inside.issuperset(self._users[x])
        ]
        # It must not store more for other kernels than its sums would have gone through.
        summed = sum(node.inputs[0].size for node in group if node.op is SUM)
        require(_is_tiny(cause) or sum(x.size for x in results if x not in outputs) <= summed)
        read = (x if x in tables else self._base(x) for node in group for x in node.inputs)
        outer = dict.fromkeys(x for x in read if x not in inside)
        sources = [x for x in outer if x in tables or x not in self._constants]
        part = Body(tuple(sources), tuple(results))
        length = sum(length_of(node, self._rows) for node in part.steps)
        require(length <= LONGEST_STEP and sources and results)

        builder = LoopBuilder(self._rows)
        inputs, given = dict[Memory, Node](), list[Value]()
        for source in sources:
            # A size is read as one number, so that another compiles nothing.
            is_size, made = source.op is QUANTITY and source not in tables, self._made[source]
            made = refilled(made, ()) if is_size else made
            inputs[memory := Memory.like(made)] = made
            one = self._rows.one_row(source.shape) if is_size else ()
            given.append(np.broadcast_to(builder.in_registers(memory), one) if is_size else memory)
        stored = list(map(Memory.like, results))
        for memory, value in zip(stored, builder.step(part, given), strict=True):
            builder.accesses.store(memory, memory.whole, builder.in_registers(value))
        kernel = assembled(builder, cause, inputs, [], stored, length)
        return dict(zip(results, kernel.parts, strict=False))
