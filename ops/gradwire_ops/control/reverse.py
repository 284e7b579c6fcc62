"""A loop's gradient: a loop that keeps a history, and one that reads it from the end.

Where the history would be large, the steps are taken in segments. The first pass keeps only the
state at the start of each, and reverse runs a segment again before it goes back through it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import isqrt
from typing import TypeAlias

from gradwire_ops.control.carrying import Kind
from gradwire_ops.control.closing import repeat
from gradwire_ops.control.pruning import needed_inputs
from gradwire_ops.control.pullback import Pullback, pullback_of, spread
from gradwire_ops.control.sharing import note_twins
from gradwire_ops.graph.flow import Flow, accumulate
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Flows
from gradwire_ops.primitives.arithmetic import quotient, where
from gradwire_ops.primitives.leaves import CONSTANT, UNSET, constant_value, filled
from gradwire_ops.primitives.reductions import max_over
from gradwire_ops.primitives.tables import read_row, write_row
from gradwire_ops.primitives.views import move_axis, reshape

# In bytes: the largest history that is kept whole.
LARGEST_HISTORY = 32 * 2**20
_SHORTEST_SEGMENT, _FEWEST_SEGMENTS = 16, 4
_SHORT_AXIS = 16

# A step's number within its segment -> what was kept of it
_History: TypeAlias = Callable[[Node], Sequence[Node]]


def pull_loop(
    node: Node, cotangents: Flows, active: Sequence[bool], totals: dict[Node, Flow]
) -> None:
    """The totals of what it captures go through the loop, so that a step adds just its part."""
    (body, limit), count = node.attrs, len(node.parts)
    moving = spread(body, active)
    flows = [flow if is_on else None for flow, is_on in zip(cotangents, moving, strict=False)]
    if not any(flows):
        return
    captured = zip(node.inputs[count:], moving[count:], strict=True)
    flows += [totals.pop(x, None) if is_on else None for x, is_on in captured]
    pullback = pullback_of(body, limit, moving, list(map(Kind.of, flows)))
    found = _Reversal(node, pullback).run(pullback.carried.packed(flows, node.inputs))
    triples = zip(node.inputs, pullback.carried.unpacked(found, len(flows)), active, strict=True)
    accumulate(totals, ((x, flow) for x, flow, is_on in triples if is_on))


class _Reversal:
    def __init__(self, loop: Node, pullback: Pullback) -> None:
        self._loop, self._pullback = loop, pullback
        self._count, self._limit = len(loop.parts), int(loop.attrs.limit)
        self._inits, self._captured = loop.inputs[: self._count], loop.inputs[self._count :]

    def run(self, flows: Sequence[Node]) -> Sequence[Node]:
        forward, kept, count = self._pullback.forward, self._pullback.kept, self._count
        needed = needed_inputs(forward, count, range(count, len(forward.results)))
        state, per_step = [at for at in needed if at < count], sum(node.nbytes for node in kept)
        # With this length the checkpoints take as much memory as the history of one segment.
        length = isqrt(
            self._limit * sum(self._inits[at].nbytes for at in state) // max(per_step, 1)
        )
        length = min(max(length, _SHORTEST_SEGMENT), self._limit)
        if self._limit * per_step > LARGEST_HISTORY and _FEWEST_SEGMENTS * length <= self._limit:
            return self._from_checkpoints(flows, state, length)
        results, history = self._forward(self._inits, self._limit, None, kept)
        note_twins(self._loop.parts, results)
        steps = _longest(results[0])
        if not self._pullback.deferred.products:
            return self._backward(flows, partial(_rows_at, history), steps, self._limit, None)

        def history_from(segment: Node) -> _History:
            return lambda row: _rows_at(history, segment * length + row)

        # The same segments either way, since each adds its own product.
        return self._by_segment(flows, steps, length, history_from)

    def _forward(
        self, inits: Sequence[Node], length: int, start: Node | None, kept: Sequence[Node]
    ) -> tuple[Sequence[Node], Sequence[Node]]:
        """The carries after all steps, or after `length` from `start`, and the history of those."""
        count, forward = self._count, self._pullback.forward
        own_bound = [] if start is None else [_clipped(inits[0] - start, length)]
        first = len(own_bound)

        def step(counter: Node, carries: Sequence[Node]) -> list[Node]:
            index, state = counter if start is None else start + counter, carries[first:][:count]
            made = forward.replay(counter.graph, [index, *state, *self._captured])
            rows = zip(carries[first + count :], made[count:], strict=False)
            nexts = [*made[:count], *(write_row(table, counter, _stowed(x)) for table, x in rows)]
            if start is None:
                return nexts
            return [
                carries[0] if made[0] is state[0] else _clipped(made[0] - start, length),
                *nexts,
            ]

        history = [self._table(length, node) for node in kept]
        results = repeat(self._loop.op, [*own_bound, *inits, *history], length, step)[first:]
        return results[:count], results[count:]

    def _backward(
        self, flows: Sequence[Node], history: _History, steps: Node, limit: int, start: Node | None
    ) -> Sequence[Node]:
        pullback, count = self._pullback, len(flows)

        def step(counter: Node, carries: Sequence[Node]) -> list[Node]:
            row, (bound, *totals) = steps - (counter + 1), carries[: 1 + count]
            kept = map(_restored, history(row), pullback.kept)
            given = row if start is None else start + row, *self._loop.inputs, *kept, *totals
            made = pullback.backward.replay(counter.graph, given)
            rows = zip(carries[1 + count :], made[count:], strict=True)
            return [bound, *made[:count], *(write_row(table, row, x) for table, x in rows)]

        stacks = [x.filled(0).broadcast((limit, *x.shape)) for x in pullback.deferred.factors]
        _, *results = repeat(self._loop.op, [steps, *flows, *stacks], limit, step)
        return pullback.deferred.added(results[:count], results[count:])

    def _by_segment(
        self,
        flows: Sequence[Node],
        steps: Node,
        length: int,
        history_from: Callable[[Node], _History],
    ) -> Sequence[Node]:
        taken = _parts(steps, length)

        def step(counter: Node, carries: Sequence[Node]) -> list[Node]:
            segment = taken - (counter + 1)
            start, history = segment * length, history_from(segment)
            left = _clipped(steps - start, length)
            return [carries[0], *self._backward(carries[1:], history, left, length, start)]

        return repeat(self._loop.op, [taken, *flows], -(-self._limit // length), step)[1:]

    def _from_checkpoints(
        self, flows: Sequence[Node], state: Sequence[int], length: int
    ) -> Sequence[Node]:
        count, inits, segments = self._count, self._inits, -(-self._limit // length)

        def step(segment: Node, carries: Sequence[Node]) -> list[Node]:
            now, tables = carries[1 : 1 + count], zip(carries[1 + count :], state, strict=True)
            saved = [write_row(table, segment, _stowed(now[at])) for table, at in tables]
            after, _ = self._forward(now, length, segment * length, ())
            return [carries[0] if after[0] is now[0] else _parts(after[0], length), *after, *saved]

        tables = [self._table(segments, inits[at]) for at in state]
        _, *results = repeat(
            self._loop.op, [_parts(inits[0], length), *inits, *tables], segments, step
        )
        note_twins(self._loop.parts, results)

        def history_from(segment: Node) -> _History:
            now = list(inits)
            for at, saved in zip(state, _rows_at(results[count:], segment), strict=True):
                now[at] = _restored(saved, inits[at])
            _, history = self._forward(now, length, segment * length, self._pullback.kept)
            return partial(_rows_at, history)

        return self._by_segment(flows, _longest(results[0]), length, history_from)

    def _table(self, rows: int, like: Node) -> Node:
        """A row of a batch that finishes early may leave its later steps unwritten."""
        leaf = CONSTANT if self._inits[0].ndim else UNSET
        return filled(leaf, like.graph, 0, like.dtype, (rows, *_stowed(like).shape))


def _rows_at(tables: Sequence[Node], row: Node) -> list[Node]:
    return [read_row(table, row) for table in tables]


def _longest(bound: Node) -> Node:
    return reshape(max_over(bound, range(bound.ndim)), ())


def _clipped(steps: Node, most: int) -> Node:
    return where(steps < 0, 0, where(steps > most, most, steps))


def _parts(steps: Node, length: int) -> Node:
    if steps.op is CONSTANT:
        return steps.filled(-(-int(constant_value(steps)) // length))
    return quotient(steps + (length - 1), length)


def _long_axis(x: Node) -> int:
    """The axis to keep innermost, so that a vector of a batch's rows lies together."""
    longest = max(x.shape, default=0)
    is_short = x.ndim and x.shape[-1] < _SHORT_AXIS <= longest
    return x.shape.index(longest) if is_short else x.ndim - 1


def _stowed(x: Node) -> Node:
    return move_axis(x, _long_axis(x), x.ndim - 1) if x.ndim else x


def _restored(row: Node, like: Node) -> Node:
    return move_axis(row, row.ndim - 1, _long_axis(like)) if row.ndim else row
