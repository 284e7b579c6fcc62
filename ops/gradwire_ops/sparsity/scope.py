"""Follows dependence through a body, by each primitive's rule."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import RESULT, Form, MissingRuleError, first_state
from gradwire_ops.graph.shaping import ELEMENTWISE, Groups
from gradwire_ops.sparsity import relations
from gradwire_ops.sparsity.dependence import Algebra, Dependence, Numbering
from gradwire_ops.sparsity.indices import Indices
from gradwire_ops.sparsity.loops import through_loop
from gradwire_ops.sparsity.reach import carried_inputs, carrying
from gradwire_ops.sparsity.steps import Steps, innermost
from gradwire_ops.tensor.dense import Array

# It is shown each node that is not a loop, with the dependences of its inputs.
Observer: TypeAlias = Callable[["Scope", Node, Sequence[Dependence]], None]

_BYTES_PER_ELEMENT = 24


@dataclass(frozen=True)
class Scope:
    """A body at some `steps`, which is being followed for one of so many `visits`.

    `shared` holds the tables that many steps write to, each with the steps that have their own.
    """

    algebra: Algebra
    indices: Indices
    steps: Steps
    observe: Observer | None = None
    shared: Mapping[Node, Steps] = field(default_factory=dict)
    visits: int = 1

    def follow(
        self, body: Body, given: Sequence[Dependence], wanted: Sequence[int] | None = None
    ) -> list[Dependence]:
        """From those of its parameters to those of its results. Any not `wanted` may be empty."""
        reaching = carrying(body, range(len(body.results)) if wanted is None else wanted)
        nodes = [node for node in body.steps if node in reaching and node.op is not RESULT]
        uses = Counter([*body.results, *(source for node in nodes for source in node.inputs)])
        found = dict(zip(body.parameters, given, strict=True))
        for node in nodes:
            carried = set(carried_inputs(node, reaching))
            inputs = [found.get(x, ()) if at in carried else () for at, x in enumerate(node.inputs)]
            if any(inputs) and node.op.form is Form.LOOP:
                last = through_loop(self, node, inputs, sorted(carried))
                found.update(zip(node.parts, last, strict=True))
            elif any(inputs):
                if self.observe is not None:
                    self.observe(self, node, inputs)
                found.update((x, self._through(node, x, inputs)) for x in node.results if x.size)
            for source in node.inputs:
                uses[source] -= 1
                if not uses[source]:
                    found.pop(source, None)
        return [found.get(result, ()) for result in body.results]

    def groups(self, node: Node, position: int) -> Groups:
        if node.op.shaping.dependence is None:
            raise MissingRuleError(node.op, "dependence")
        part = node.inputs[1] if node.op.form is Form.WRITE else node
        largest = max(node.size, node.inputs[position].size, self._varying(node) * part.size)
        self.algebra.meter.reserve(0 if _is_plain(node) else _BYTES_PER_ELEMENT * largest)
        return node.op.shaping.dependence(node, position, self.indices.span)

    def numbering(self, numbers: Array, of: Node) -> Numbering:
        """One side of `Groups`."""
        count = len(numbers) if numbers.ndim > of.ndim else 1
        self.algebra.meter.reserve(8 * count * of.size)
        flat = np.broadcast_to(numbers, (count, *of.shape)).reshape(count, of.size)
        return Numbering(self.steps if count > 1 else self.steps.outermost, flat)

    def _varying(self, node: Node) -> int:
        return self.steps.count if node.op.form in (Form.GATHER, Form.WRITE) else 1

    def _through(self, node: Node, result: Node, inputs: Sequence[Dependence]) -> Dependence:
        algebra, found, scattered = self.algebra, [], []
        own = self.shared.get(first_state(result), self.steps)
        for at, (source, dependence) in enumerate(zip(node.inputs, inputs, strict=True)):
            if not dependence:
                continue
            of_result, of_input, is_running = self.groups(node, at)
            if of_input is not None:
                groups = self.numbering(of_input, source)
                if of_result is None:
                    scattered.append((dependence, groups))
                    continue
                if is_running:
                    found.append(self._running(dependence, groups.numbers[0]))
                    continue
                count = 1 + int(max(of_result.max(), groups.numbers.max()))
                dependence = algebra.summed([(dependence, groups)], count, own)
            if of_result is not None:
                dependence = algebra.picked(dependence, self.numbering(of_result, result))
            found.append(dependence)
        return algebra.union([*found, algebra.summed(scattered, result.size, own)])

    def _running(self, dependence: Dependence, lanes: Array) -> Dependence:
        steps, algebra = innermost(*(term.steps for term in dependence)), self.algebra
        of_all = np.arange(steps.count)[:, None] * (1 + lanes.max()) + lanes
        sets = algebra.relation(dependence, steps, len(lanes))
        found = relations.running(sets, of_all.reshape(-1), algebra.meter)
        return algebra.of_rows(steps, algebra.meter.counted(found))


def _is_plain(node: Node) -> bool:
    return node.op.shaping is ELEMENTWISE
