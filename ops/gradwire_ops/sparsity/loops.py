"""Dependence through a loop.

A short loop is followed step by step, which is exact. A long one is followed for all its steps at
once: each step has its own indices, but what is carried has one dependence for all of them.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse.csgraph import connected_components

from gradwire_ops.control.loop import repeat
from gradwire_ops.control.pruning import needed_by
from gradwire_ops.graph.body import nested
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Form, first_state
from gradwire_ops.primitives.tables import write_row
from gradwire_ops.sparsity import relations
from gradwire_ops.sparsity.dependence import Algebra, Dependence, Numbering
from gradwire_ops.sparsity.indices import Indices, Source
from gradwire_ops.sparsity.reach import carrying
from gradwire_ops.sparsity.steps import Steps, innermost
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import INEXACT, INT64

if TYPE_CHECKING:
    from gradwire_ops.sparsity.scope import Scope

# Counted through all the loops that enclose it.
MOST_SINGLE_STEPS = 128
# Over all those steps: about a second. More are followed only if the state is too large to fill.
_MOST_NODES = 2048
# Rounds after which what a long loop carries is taken to spread as far as it ever could.
_MOST_ROUNDS = 8
# In elements. Each step may have its own copy of a carry this small, or its history be kept.
_SMALL = 16
_BYTES_PER_STEP = 48


def through_loop(
    scope: "Scope", loop: Node, inputs: Sequence[Dependence], carried: Sequence[int]
) -> list[Dependence]:
    """`carried` are the positions of the inputs that matter."""
    walk = _Walk(scope, loop, inputs, carried)
    count, nodes = scope.visits * int(walk.most.max()), list(nested(loop.attrs.body.steps))
    state = max((node.size for node in nodes if node.op.form is Form.ELEMENTWISE), default=0)
    repays = count * len(nodes) <= _MOST_NODES or state > _SMALL * count
    is_short = loop.attrs.limit == 1 or (count <= MOST_SINGLE_STEPS and repays)
    return walk.step_by_step() if is_short else walk.all_at_once()


class _Walk:
    """`most` is how many steps it may take within each step of the scope."""

    def __init__(
        self, scope: "Scope", loop: Node, inputs: Sequence[Dependence], carried: Sequence[int]
    ) -> None:
        self._scope, self._loop, self._body = scope, loop, loop.attrs.body
        count, indices = len(loop.parts), scope.indices
        self._first, self._captured = list(inputs[:count]), inputs[count:]
        self._wanted = [at for at in carried if at < count]
        self._delayed: dict[int, Dependence] = {}
        self._value = cache(indices.value)
        self._history = cache(self._history_of)
        self._homes = [
            scope.shared.get(first_state(init), scope.steps) for init in loop.inputs[:count]
        ]
        self.most, self._takes_all = np.full(1, loop.attrs.limit), False
        if indices.is_known(bound := loop.inputs[0]):
            bounds = self._value(bound)
            self.most = bounds.reshape(len(bounds), -1).max(axis=1)
            self._takes_all = not self._changes(0)
        self._reads_counter = self._indices_move()

    def step_by_step(self) -> list[Dependence]:
        scope, carries, algebra = self._scope, self._first, self._scope.algebra
        shared = [home if home is not scope.steps else None for home in self._homes]
        for counter in range(count := int(self.most.max())):
            going = self.most > counter
            steps = scope.steps if going.all() else Steps(scope.steps, np.flatnonzero(going))
            inner = self._inner(steps, np.full(1, counter), shared, count)
            nexts = self._step(inner, carries)
            if not self._takes_all:
                nexts = self._with_earlier(carries, nexts)
            elif not going.all():
                nexts = self._with_earlier(self._only(carries, ~going), self._only(nexts, going))
            if count > 1 and not self._reads_counter:
                nexts = [algebra.merged(*pair) for pair in zip(nexts, self._homes, strict=True)]
                if all(map(_are_equal, carries, nexts)):
                    break
            carries = nexts
        return carries

    def all_at_once(self) -> list[Dependence]:
        scope, algebra, steps, counters = self._scope, self._scope.algebra, self._scope.steps, None
        if self._reads_counter:
            most = np.broadcast_to(self.most, scope.steps.count)
            algebra.meter.reserve(_BYTES_PER_STEP * int(most.sum(dtype=float)))
            steps = Steps(scope.steps, algebra.meter.counted(np.repeat(np.arange(len(most)), most)))
            counters = algebra.meter.counted(relations.counting_within(most))
        pairs = zip(self._homes, self._loop.parts, strict=True)
        shared = [home if carry.size > _SMALL else None for home, carry in pairs]
        inner, carries = self._inner(steps, counters, shared, 1), self._first
        if counters is not None:
            self._follow_delays(inner, counters)
        for _ in range(_MOST_ROUNDS):
            grown = zip(
                self._with_earlier(carries, self._step(inner, carries)), self._homes, strict=True
            )
            before, carries = carries, [algebra.merged(*pair) for pair in grown]
            if all(map(_are_equal, before, carries)):
                return carries
        carries = self._spread(inner, carries)
        if inner.observe is not None:
            self._step(inner, carries)
        return carries

    def _step(
        self, inner: "Scope", carries: Sequence[Dependence], wanted: Sequence[int] | None = None
    ) -> list[Dependence]:
        now = (self._delayed.get(at, carry) for at, carry in enumerate(carries))
        return inner.follow(self._body, [(), *now, *self._captured], wanted or self._wanted)

    def _follow_delays(self, inner: "Scope", counters: Array) -> None:
        """A carry that only remembers something of the step before is known for each step."""
        (_, *given), algebra, own = self._body.parameters, inner.algebra, np.arange(len(counters))
        changing = {given[at]: at for at in self._wanted if self._changes(at)}
        needs = {
            at: {changing[x] for x in carrying(self._body, [at]) if x in changing}
            for at in changing.values()
            if given[at].size <= _SMALL
        }
        while ready := [
            at for at in needs.keys() - self._delayed if needs[at] <= self._delayed.keys()
        ]:
            nexts = self._step(inner, self._first, ready)
            for at in ready:
                first = algebra.from_steps(
                    self._first[at], inner.steps, np.where(counters, -1, own)
                )
                later = algebra.from_steps(nexts[at], inner.steps, np.where(counters, own - 1, -1))
                self._delayed[at] = algebra.union([first, later])

    def _only(self, carries: Sequence[Dependence], at: Array) -> list[Dependence]:
        """At just some of the scope's steps, for those that each step has of its own."""
        scope, kept = self._scope, np.where(at, np.arange(len(at)), -1)
        return [
            scope.algebra.from_steps(carry, home, kept) if home is scope.steps else carry
            for carry, home in zip(carries, self._homes, strict=True)
        ]

    def _with_earlier(
        self, carries: Sequence[Dependence], nexts: Sequence[Dependence]
    ) -> list[Dependence]:
        """For a step that may not be taken."""
        algebra, found = self._scope.algebra, []
        for before, after, home in zip(carries, nexts, self._homes, strict=True):
            inner = [term for term in after if term.steps.depth > home.depth]
            outer = tuple(term for term in after if term not in inner)
            found.append(algebra.union([before, outer, algebra.merged(inner, home)]))
        return found

    def _spread(self, inner: "Scope", carries: Sequence[Dependence]) -> list[Dependence]:
        """Elements that a step links, however indirectly, get the same. Rows stay apart."""
        algebra, homes = inner.algebra, [self._homes[at] for at in self._wanted]
        sizes = [self._loop.parts[at].size for at in self._wanted]
        cells = [home.count * size for home, size in zip(homes, sizes, strict=True)]
        probe = Algebra(sum(cells), algebra.meter)
        own = dict(zip(self._wanted, probe.own_columns(homes, sizes), strict=True))
        given = [(), *(own.get(at, ()) for at in range(len(self._loop.inputs)))]
        nexts = replace(inner, algebra=probe, observe=None).follow(self._body, given, self._wanted)
        labels = _linked(probe, [nexts[at] for at in self._wanted], homes, cells)
        groups = [
            Numbering(home, part.reshape(home.count, size))
            for home, size, part in zip(
                homes, sizes, np.split(labels, np.cumsum(cells)), strict=False
            )
        ]
        parts = zip((carries[at] for at in self._wanted), groups, strict=True)
        whole = algebra.summed(parts, 1 + int(labels.max()), inner.steps.outermost)
        found = dict(zip(self._wanted, (algebra.picked(whole, x) for x in groups), strict=True))
        return [found.get(at, ()) for at in range(len(carries))]

    def _inner(
        self, steps: Steps, counters: Array | None, shared: Sequence[Steps | None], visits: int
    ) -> "Scope":
        scope, (counter, *given) = self._scope, self._body.parameters

        def outer(node: Node) -> Array:
            found = self._value(node)
            return found if len(found) == 1 else steps.spread(found, scope.steps)

        def earlier(at: int) -> Array:
            table = self._history(at)
            found: Array = table[steps.within(scope.steps) if len(table) > 1 else 0, counters]
            return found

        sources: dict[Node, Source] = {
            parameter: partial(outer, source)
            for at, (parameter, source) in enumerate(zip(given, self._loop.inputs, strict=True))
            if not self._changes(at) and scope.indices.is_known(source)
        }
        if counters is not None:
            sources |= {given[at]: partial(earlier, at) for at in self._counting()}
            sources[counter] = lambda: counters
        tables = {carry: home for carry, home in zip(given, shared, strict=False) if home}
        indices = Indices(sources, scope.algebra.meter, in_loop=True)
        return replace(
            scope, indices=indices, steps=steps, shared=tables, visits=scope.visits * visits
        )

    def _indices_move(self) -> bool:
        """Whether any index or condition can differ from step to step."""
        counter, *given = self._body.parameters
        choosing = (
            source
            for node in carrying(self._body, self._wanted)
            for source in node.inputs
            if source.dtype not in INEXACT or node.op.form is Form.LOOP
        )
        return not needed_by(choosing).isdisjoint([counter, *(given[x] for x in self._counting())])

    def _changes(self, at: int) -> bool:
        results = self._body.results
        return at < len(results) and results[at] is not self._body.parameters[1 + at]

    def _counting(self) -> list[int]:
        """The small carries that rest on no floating input, such as a second counter."""
        return [
            at
            for at, last in enumerate(self._loop.parts)
            if self._changes(at) and last.size <= _SMALL and self._scope.indices.is_known(last)
        ]

    def _history_of(self, at: int) -> Array:
        """What a carry is at the start of each step."""
        loop, count = self._loop, len(self._loop.parts)

        def step(counter: Node, carries: Sequence[Node]) -> list[Node]:
            nexts = self._body.replay(loop.graph, [counter, *carries[:-1], *loop.inputs[count:]])
            return [*nexts, write_row(carries[-1], counter, carries[at])]

        table = loop.inputs[at].filled(0).broadcast((loop.attrs.limit, *loop.inputs[at].shape))
        return self._value(repeat([*loop.inputs[:count], table], loop.attrs.limit, step)[-1])


def _are_equal(before: Dependence, after: Dependence) -> bool:
    """`after` is merged."""
    if len(before) != 1 or not after:
        return before == after
    (old,), (new,) = before, after
    is_alike = old.sets.shape == new.sets.shape and np.array_equal(old.ids, new.ids)
    return is_alike and old.sets.nnz == new.sets.nnz and not (old.sets != new.sets).nnz


def _linked(
    probe: Algebra, nexts: Sequence[Dependence], homes: Sequence[Steps], cells: Sequence[int]
) -> Array:
    """A label for each cell, given what its next value takes from the cells.

    Sets are vertices too, so one that many cells share is not written out for each.
    """
    pairs, start, vertices = [], 0, probe.columns
    for dependence, home, count in zip(nexts, homes, cells, strict=True):
        own = start + np.arange(count).reshape(home.count, -1)
        for term in dependence:
            steps = innermost(term.steps, home)
            ids, used = steps.spread(term.ids, term.steps), np.unique(term.ids[term.ids >= 0])
            sets = term.sets[used]
            pairs.append(
                (
                    steps.spread(own, home),
                    np.where(ids < 0, -1, vertices + np.searchsorted(used, ids)),
                )
            )
            pairs.append((vertices + relations.row_numbers(sets).astype(INT64), sets.indices))
            vertices += len(used)
        start += count
    if not pairs:
        return np.arange(probe.columns)
    links = relations.from_pairs(pairs, (vertices, vertices), probe.meter)
    labels: Array = connected_components(links, directed=False)[1][: probe.columns]
    return labels
