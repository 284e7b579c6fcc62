"""A Hessian's pattern, from the graph of the function and not of its gradient.

A node adds entries where its slope in one input depends on an input: they pair the columns behind
the one with those behind the other. A primitive's own derivative rule says whether it does.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Literal
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from gradwire_ops.graph.body import Body
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Graph, Node, dependents
from gradwire_ops.graph.primitive import RESULT, Linear
from gradwire_ops.primitives.leaves import parameter
from gradwire_ops.sparsity import relations
from gradwire_ops.sparsity.dependence import Dependence, Numbering, Term
from gradwire_ops.sparsity.indices import Indices
from gradwire_ops.sparsity.reach import carried_inputs, carrying
from gradwire_ops.sparsity.relations import Relation
from gradwire_ops.sparsity.scope import Scope
from gradwire_ops.sparsity.steps import innermost
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import INEXACT


def hessian_pattern(scope: Scope, body: Body, given: Sequence[Dependence]) -> Relation:
    """Of the sum of the body's results, however they are weighted."""
    curvature = _Curvature(scope, _unused_elements(scope, body))
    replace(scope, observe=curvature.observe).follow(body, given)
    return curvature.pattern()


class _Curvature:
    def __init__(self, top: Scope, unused: dict[tuple[Node, int], Array]) -> None:
        self._top, self._algebra, self._unused = top, top.algebra, unused
        self._slopes: dict[object, Body | None] = {}
        self._paired: WeakKeyDictionary[Term, WeakSet[Term]] = WeakKeyDictionary()
        self._found = relations.Union((top.algebra.columns,) * 2, top.algebra.meter)

    def pattern(self) -> Relation:
        self._found.add(self._found.total().T.tocsr())
        return self._found.total()

    def observe(self, scope: Scope, node: Node, inputs: Sequence[Dependence]) -> None:
        active = tuple(map(bool, inputs))
        if isinstance(node.op, Linear) and sum(active) == 1:
            return
        key = node.op, node.attrs, node.dtype, active, *((x.dtype, x.shape) for x in node.inputs)
        if key not in self._slopes:
            self._slopes[key] = _slopes(node, active)
        if (slopes := self._slopes[key]) is None:
            return
        local = Scope(scope.algebra, Indices({}, scope.algebra.meter, in_loop=True), scope.steps)
        for at, (own, of_slope) in enumerate(
            zip(inputs, local.follow(slopes, inputs), strict=True)
        ):
            if of_slope and scope.indices is self._top.indices and (node, at) in self._unused:
                unused = self._unused[node, at]
                kept = np.where(unused, -1, np.arange(len(unused)))[None]
                own = scope.algebra.picked(own, Numbering(scope.steps, kept))
            self._pair(own, of_slope)

    def _pair(self, some: Dependence, others: Dependence) -> None:
        by_sets = defaultdict(list)
        for one, other in product(some, others):
            if other not in self._paired.setdefault(one, WeakSet()):
                self._paired[one].add(other)
                self._paired.setdefault(other, WeakSet()).add(one)
                by_sets[id(one.sets), id(other.sets)].append((one, other))
        for pairs in by_sets.values():
            left, right = (term.sets for term in pairs[0])
            shape, meter = (left.shape[0], right.shape[0]), self._algebra.meter
            links = relations.from_pairs(map(self._side_by_side, pairs), shape, meter)
            self._found.add(self._between(left, links, right))

    def _side_by_side(self, pair: tuple[Term, Term]) -> tuple[Array, Array]:
        (one, other), steps = pair, innermost(pair[0].steps, pair[1].steps)
        self._algebra.meter.reserve(16 * steps.count * one.ids.shape[1])
        return steps.spread(one.ids, one.steps), steps.spread(other.ids, other.steps)

    def _between(self, left: Relation, links: Relation, right: Relation) -> Relation:
        """`left.T @ links @ right` or its transpose, whichever has the smaller first product."""
        algebra = self._algebra
        if left is right is algebra.single:
            return links
        back = links.T.tocsr()
        if relations.steps_of_product(back, left) < relations.steps_of_product(links, right):
            left, links, right = right, back, left
        return algebra.expanded(algebra.expanded(links, right).T.tocsr(), left)


def _slopes(node: Node, active: Sequence[bool]) -> Body | None:
    """From its inputs to the gradient of each, unless none of those depends on an active one."""
    graph = Graph()
    inputs = [parameter(graph, "input", at, x.dtype, x.shape) for at, x in enumerate(node.inputs)]
    alone = graph.copy(node, tuple(inputs))
    seeds = [
        Flow(parameter(graph, "seed", at, x.dtype, x.shape)) if x.dtype in INEXACT else None
        for at, x in enumerate(alone.results)
    ]
    totals: dict[Node, Flow] = {}
    node.op.pull_onto(alone, seeds, active, totals)
    found = (totals[x].settled() if x in totals else x.filled(0) for x in inputs)
    slopes = Body(tuple(inputs), tuple(found))
    reached = carrying(slopes, range(len(inputs)))
    return (
        slopes
        if any(is_on and x in reached for x, is_on in zip(inputs, active, strict=True))
        else None
    )


def _unused_elements(scope: Scope, body: Body) -> dict[tuple[Node, int], Array]:
    """For a node and one of its inputs: any elements that reach no result that way."""
    reaching = carrying(body, range(len(body.results)))
    varied = dependents(body.steps, body.parameters)
    used: dict[Node, Array | bool] = dict.fromkeys(body.results, True)
    unused = {}
    for node in (x for x in reversed(body.steps) if x in reaching and x in varied):
        own = used.pop(node, False)
        for at in carried_inputs(node, reaching):
            source = node.inputs[at]
            if source not in varied:
                continue
            found = True if node.parts or node.op is RESULT else _used(scope, node, at, own)
            if found is not True:
                unused[node, at] = scope.algebra.meter.counted(~found)
            before = used.get(source, False)
            used[source] = True if before is True or found is True else before | found
    return unused


def _used(scope: Scope, node: Node, position: int, own: Array | bool) -> Array | Literal[True]:
    """Which elements of an input lead to those of its `own` that are used."""
    source, (of_result, of_input, _) = node.inputs[position], scope.groups(node, position)
    if own is True and of_result is None and of_input is None:
        return True
    ours, theirs = (
        np.arange(x.size) if groups is None else scope.numbering(groups, x).numbers[0]
        for groups, x in [(of_result, node), (of_input, source)]
    )
    # One too many, which -1 names.
    groups = np.zeros(2 + max(ours.max(initial=0), theirs.max(initial=0)), bool)
    groups[ours[np.broadcast_to(own, ours.shape)]] = True
    groups[-1] = False
    found: Array = groups[theirs]
    return True if found.all() else found
