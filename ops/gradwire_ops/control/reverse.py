"""A loop's gradient: a loop that keeps a history, and one that reads it from the end.

Where the history would be large, the steps are taken in segments. The first pass keeps only the
state at the start of each, and reverse runs a segment again before it goes back through it.
"""

from collections.abc import Sequence
from math import isqrt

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
_SHORT_AXIS = 16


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
        per_step = sum(node.nbytes for node in kept)
        if self._limit * per_step > LARGEST_HISTORY:
            needed = needed_inputs(forward, count, range(count, len(forward.results)))
            state = [at for at in needed if at < count]
            length = 1 + isqrt(
                self._limit * sum(self._inits[at].nbytes for at in state) // per_step
            )
            if 4 * length <= self._limit:
                return self._in_segments(flows, state, length)
        results, history = self._forward(self._inits, self._limit, None, kept)
        note_twins(self._loop.parts, results)
        return self._backward(flows, history, _longest(results[0]), self._limit, None)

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
        self,
        flows: Sequence[Node],
        history: Sequence[Node],
        steps: Node,
        limit: int,
        start: Node | None,
    ) -> Sequence[Node]:
        def step(counter: Node, carries: Sequence[Node]) -> list[Node]:
            row, tables = steps - (counter + 1), zip(history, self._pullback.kept, strict=True)
            kept = [_restored(read_row(table, row), like) for table, like in tables]
            given = row if start is None else start + row, *self._loop.inputs, *kept, *carries[1:]
            return [carries[0], *self._pullback.backward.replay(counter.graph, given)]

        return repeat(self._loop.op, [steps, *flows], limit, step)[1:]

    def _in_segments(
        self, flows: Sequence[Node], state: Sequence[int], length: int
    ) -> Sequence[Node]:
        count, inits, segments = self._count, self._inits, -(-self._limit // length)

        def forward(segment: Node, carries: Sequence[Node]) -> list[Node]:
            now, tables = carries[1 : 1 + count], zip(carries[1 + count :], state, strict=True)
            saved = [write_row(table, segment, _stowed(now[at])) for table, at in tables]
            after, _ = self._forward(now, length, segment * length, ())
            return [carries[0] if after[0] is now[0] else _parts(after[0], length), *after, *saved]

        first = [
            _parts(inits[0], length),
            *inits,
            *(self._table(segments, inits[at]) for at in state),
        ]
        taken, *results = repeat(self._loop.op, first, segments, forward)
        note_twins(self._loop.parts, results)
        checkpoints = dict(zip(state, results[count:], strict=True))
        steps, taken = _longest(results[0]), _longest(taken)

        def backward(counter: Node, carries: Sequence[Node]) -> list[Node]:
            segment = taken - (counter + 1)
            start, now = segment * length, list(inits)
            for at, table in checkpoints.items():
                now[at] = _restored(read_row(table, segment), inits[at])
            _, history = self._forward(now, length, start, self._pullback.kept)
            left = _clipped(steps - start, length)
            return [carries[0], *self._backward(carries[1:], history, left, length, start)]

        return repeat(self._loop.op, [taken, *flows], segments, backward)[1:]

    def _table(self, rows: int, like: Node) -> Node:
        """A row of a batch that finishes early may leave its later steps unwritten."""
        leaf = CONSTANT if self._inits[0].ndim else UNSET
        return filled(leaf, like.graph, 0, like.dtype, (rows, *_stowed(like).shape))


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
