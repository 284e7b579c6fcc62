"""The reference engine: the graph, op by op, on NumPy. It is the fallback and the yardstick."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.long_calls import long_call
from gradwire_ops.errors import RefusalError
from gradwire_ops.graph.node import Node, ancestors
from gradwire_ops.graph.primitive import RESULT, Elementwise, Form
from gradwire_ops.interruption import checkpoint
from gradwire_ops.plan.kernel import LibraryCall, Plan
from gradwire_ops.plan.lifetimes import Lifetimes, Usage, lifetimes
from gradwire_ops.plan.strided import is_regrouping, whole
from gradwire_ops.primitives.leaves import CONSTANT, INPUT, QUANTITY
from gradwire_ops.primitives.views import PAD, TRANSPOSE
from gradwire_ops.tensor.dtypes import OPAQUE
from gradwire_ops.transforms.lower import lower


class ReferenceEngine:
    def load(self, roots: Sequence[Node]) -> "ReferenceExecutable":
        return ReferenceExecutable(lower(roots))


class ReferenceExecutable:
    is_brief = False

    def __init__(self, outputs: Sequence[Node]) -> None:
        order = ancestors(outputs)
        self.inputs = tuple(node for node in order if node.op is INPUT)
        # NumPy sums an unaligned array in other blocks, which changes the last bits.
        reorders = any(
            node.op.form not in (Form.LEAF, Form.ELEMENTWISE, Form.VIEW) for node in order
        )
        self.aligned_inputs = set(self.inputs if reorders else ())
        self.nodes = len(outputs[0].graph)
        self._outputs = outputs
        self._constants = {
            node: evaluate(np, node) for node in order if node.op in (CONSTANT, QUANTITY)
        }
        steps = [node for node in order if node.op is not INPUT and node not in self._constants]
        releases, self.peak_bytes = op_by_op_lifetimes(steps, outputs)
        self._steps = list(zip(steps, map(host_function, steps), releases, strict=True))

    @property
    def in_python(self) -> list[Node]:
        return [node for node, _, _ in self._steps if node.op is not RESULT]

    @property
    def plan(self) -> Plan:
        """To be shown: every op is a library call."""
        steps = (
            LibraryCall(node, tuple(map(whole, node.inputs)), tuple(map(whole, node.results)))
            for node in self.in_python
        )
        return Plan(tuple(steps), self.inputs, self._constants, tuple(map(whole, self._outputs)))

    def run(
        self, inputs: Sequence[Any], context: RunContext, resident: Collection[int]
    ) -> list[Any]:
        values = self._constants | dict(zip(self.inputs, inputs, strict=True))
        value_of, stop = values.__getitem__, context.stop
        with np.errstate(all="ignore"):
            for node, function, released in self._steps:
                stop.check()
                values[node] = function(*map(value_of, node.inputs))
                for finished in released:
                    del values[finished]
        return [
            values[node] if node.dtype == OPAQUE else np.asarray(values[node], order="C")
            for node in self._outputs
        ]


def host_function(node: Node) -> Callable[..., Any]:
    """What computes `node` from its operands, with checkpoints if that takes long.

    It is NumPy's own where that will do: on small tensors a wrapper costs as much as the work.
    """
    if long := long_call(node):
        return long.run
    if isinstance(node.op, Elementwise) and node.op.ufunc is not None:
        ufunc: Callable[..., Any] = getattr(np, node.op.ufunc)
        return ufunc
    return partial(evaluate, np, node)


def host_scratch(node: Node) -> int:
    """The bytes that `host_function` holds beside its result."""
    long = long_call(node)
    return long.scratch if long else node.op.scratch(node)


def evaluate(xp: Any, node: Node, *operands: Any) -> Any:
    """One library call. A refusal, such as of an index, gets its place in the program."""
    assert node.op.evaluate is not None
    try:
        return node.op.evaluate(xp, node, *operands)
    except RefusalError as error:
        raise error.at(node.origin) from None


def by_result(node: Node, value: Any) -> dict[Node, Any]:
    """What `evaluate` gave on the host, as a pattern or a contiguous array for each result."""
    pairs = zip(node.results, value if node.parts else (value,), strict=True)
    return {n: x if n.dtype == OPAQUE else np.asarray(x, order="C") for n, x in pairs}


def op_by_op_lifetimes(steps: Sequence[Node], outputs: Sequence[Node]) -> Lifetimes:
    """A view is free but keeps its base alive. An output may need a contiguous copy."""
    bases: dict[Node, tuple[Node, ...]] = {}
    usages = []
    for node in steps:
        checkpoint()
        if node.op.form in (Form.VIEW, Form.RESULT) and node.op is not PAD:
            source = node.inputs[0]
            behind = bases.get(source, ())
            bases[node] = (*behind, source) if _allocates(source) else behind
        reads = [*node.inputs, *(base for source in node.inputs for base in bases.get(source, ()))]
        size = sum(result.nbytes for result in node.results) if _allocates(node) else 0
        usages.append(Usage(reads, {node: size}, host_scratch(node)))
    kept = {*outputs, *(base for node in outputs for base in bases.get(node, ()))}
    releases, peak = lifetimes(usages, kept)
    transposes = any(node.op is TRANSPOSE for node in steps)
    copied = [n for n in outputs if n.op is not INPUT and (transposes or not _allocates(n))]
    return Lifetimes(releases, peak + sum(node.nbytes for node in copied))


def _allocates(node: Node) -> bool:
    if node.op.form is Form.VIEW:
        return node.op is PAD or is_regrouping(node)
    return node.op not in (INPUT, CONSTANT, QUANTITY, RESULT)
