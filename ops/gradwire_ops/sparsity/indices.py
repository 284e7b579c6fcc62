"""The values of the indices and conditions that rest on no floating input."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.reference import ReferenceEngine
from gradwire_ops.control.pruning import needed_by, needed_inputs, pruned
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Graph, Node, ancestors, dependents
from gradwire_ops.graph.primitive import RESULT, Form
from gradwire_ops.graph.shaping import Span
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.indexing import CHECK_INDICES
from gradwire_ops.primitives.leaves import INPUT, PARAMETER, placeholder
from gradwire_ops.primitives.ordering import ARGSORT
from gradwire_ops.sparsity.meter import Meter
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import BOOL, INT64, OPAQUE
from gradwire_ops.tensor.sparse import Pattern
from gradwire_ops.transforms.batch import batch_where_needed

# Gives a leaf's pattern, or its values after an axis of steps. It is called only if they matter.
Source: TypeAlias = Callable[[], Array | Pattern]
# Each gives indices below its attribute `extent`.
_BOUNDED = CHECK_INDICES, ARGSORT


class Known:
    """Says whether a node follows from some `leaves` and constants alone."""

    def __init__(self, leaves: Iterable[Node]) -> None:
        self._known = dict.fromkeys(leaves, True)

    def __call__(self, node: Node) -> bool:
        known = self._known
        for one in ancestors([node], stop_at=known):
            if one not in known:
                is_given = one.op in (INPUT, PARAMETER)
                known[one] = not is_given and all(known[x] for x in _sources_of(one))
        return known[node]


class Indices:
    """For the nodes of one body. Leaves that have no source can have any value.

    Within a loop an index out of range is no error here, since that step may never be taken.
    """

    def __init__(self, sources: Mapping[Node, Source], meter: Meter, in_loop: bool) -> None:
        self._sources = {leaf: cache(source) for leaf, source in sources.items()}
        self._meter, self._in_loop = meter, in_loop
        self.is_known = Known(sources)

    def value(self, node: Node) -> Array:
        """Of a node that `is_known`."""
        return self._evaluate([node])[0]

    def span(self, node: Node) -> Span:
        if self.is_known(node):
            found = self.value(node)
            return Span(found, found)
        ends = None if node.dtype == BOOL else self._ends(node)
        if ends is None:
            return Span(*(np.full((1,) * (1 + node.ndim), end) for end in (0, 2**62)))
        return Span(*self._evaluate(ends))

    def _ends(self, node: Node) -> list[Node] | None:
        """Ops find a place from checked indices by rising arithmetic, so their limits bound it."""
        checks = (x for x in ancestors([node]) if x.op in _BOUNDED and not self.is_known(x))
        body = Body(tuple(checks), (node,))
        moving = dependents(body.steps, body.parameters).difference(body.parameters)
        if any(x.op.form not in (Form.ELEMENTWISE, Form.VIEW) for x in moving):
            return None
        lowest = [check.filled(0) for check in body.parameters]
        highest = [check.filled(check.attrs.extent - 1) for check in body.parameters]
        ends = [body.replay(node.graph, limits)[0] for limits in (lowest, highest)]
        return ends if self.is_known(ends[0]) else None

    def _evaluate(self, nodes: Sequence[Node]) -> list[Array]:
        leaves = tuple(leaf for leaf in needed_by(nodes) if leaf in self._sources)
        graph, data, one_step, all_steps = Graph(), dict[str, Array | Pattern](), [], []
        for name, leaf in ((str(at), leaf) for at, leaf in enumerate(leaves)):
            value = self._sources[leaf]()
            if isinstance(value, Pattern):
                data[name], shape = value, leaf.shape
            else:
                data[name] = own = np.asarray(value[0] if len(value) == 1 else value, order="C")
                shape = own.shape
            one_step.append(placeholder(graph, name, "values", leaf.dtype, leaf.shape))
            all_steps.append(placeholder(graph, name, "values", leaf.dtype, shape))
        restate = partial(_clamping, graph) if self._in_loop else None
        roots = Body(leaves, tuple(pruned(nodes))).replay(graph, one_step, restate)
        if all_steps != one_step:
            roots = batch_where_needed(Body(tuple(one_step), tuple(roots)), all_steps)
        executable = ReferenceEngine().load(roots)
        self._meter.reserve(executable.peak_bytes)
        found = executable.run([data[x.attrs.name] for x in executable.inputs], RunContext(), ())
        return [
            value if node.dtype == OPAQUE or value.ndim > node.ndim else value[None]
            for node, value in zip(nodes, found, strict=True)
        ]


def _sources_of(node: Node) -> Sequence[Node]:
    if node.op is not RESULT or node.inputs[0].op.form is not Form.LOOP:
        return node.inputs
    loop = node.inputs[0]
    needed = needed_inputs(loop.attrs.body, len(loop.parts), [node.attrs.position])
    return [loop.inputs[at] for at in needed]


def _clamping(graph: Graph, node: Node, inputs: tuple[Node, ...]) -> Node:
    if node.op.form is Form.LOOP:
        return node.op.restated(node, inputs, partial(_clamping, graph))
    if node.op is not CHECK_INDICES:
        return graph.copy(node, inputs)
    given, extent = cast(inputs[0], INT64), node.attrs.extent
    wrapped = where(given < 0, given - node.attrs.lowest, given)
    return where(wrapped < 0, 0, where(wrapped < extent, wrapped, extent - 1))
