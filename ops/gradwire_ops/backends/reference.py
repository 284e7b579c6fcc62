"""The reference engine: the graph, op by op, on NumPy. It is the fallback and the yardstick."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.long_calls import long_call
from gradwire_ops.control.in_place import in_place
from gradwire_ops.errors import RefusalError
from gradwire_ops.graph.body import Body, nested
from gradwire_ops.graph.node import Node, ancestors
from gradwire_ops.graph.primitive import RESULT, Elementwise, Form
from gradwire_ops.interruption import checkpoint
from gradwire_ops.plan.kernel import LibraryCall, Loop, Plan, Step
from gradwire_ops.plan.lifetimes import Lifetimes, Usage, lifetimes
from gradwire_ops.plan.strided import is_regrouping, whole
from gradwire_ops.primitives.leaves import CONSTANT, INPUT, PARAMETER, QUANTITY, UNSET
from gradwire_ops.primitives.tables import WRITE
from gradwire_ops.primitives.views import PAD, TRANSPOSE
from gradwire_ops.tensor.dtypes import OPAQUE
from gradwire_ops.transforms.lower import lower


class ReferenceEngine:
    def load(self, roots: Sequence[Node]) -> "ReferenceExecutable":
        return ReferenceExecutable(in_place(lower(roots)))


class _OpByOp:
    """A body, ready to run. `peak_bytes` is the most that it holds beside its arguments."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self.constants = {
            node: evaluate(np, node)
            for node in body.steps
            if node.op in (CONSTANT, QUANTITY, UNSET)
        }
        self.nodes = [node for node in body.steps if node not in self.constants]
        releases, self.peak_bytes = op_by_op_lifetimes(self.nodes, body.results)
        self._steps = list(zip(self.nodes, map(host_function, self.nodes), releases, strict=True))

    @classmethod
    def of_step(cls, loop: Node) -> "_OpByOp":
        body = loop.attrs.body
        if cls not in body.derived:
            body.derived[cls] = cls(body)
        step: _OpByOp = body.derived[cls]
        return step

    def run(self, arguments: Sequence[Any], check: Callable[[], None]) -> list[Any]:
        values = self.constants | dict(zip(self._body.parameters, arguments, strict=True))
        value_of = values.__getitem__
        for node, function, released in self._steps:
            check()
            values[node] = function(*map(value_of, node.inputs))
            for finished in released:
                del values[finished]
        return list(map(value_of, self._body.results))

    def repeat(self, *inputs: Any) -> list[Any]:
        """As the step of a loop."""
        count, counter = len(self._body.results), 0
        carries, captured = list(inputs[:count]), [np.asarray(x, order="C") for x in inputs[count:]]
        while counter < carries[0].max():
            checkpoint()
            carries = self.run([np.array(counter), *carries, *captured], checkpoint)
            counter += 1
        return carries

    def shown(self) -> tuple[Step, ...]:
        """Every op is a library call."""
        return tuple(
            Loop(node, operands, _OpByOp.of_step(node).shown())
            if node.op.form is Form.LOOP
            else LibraryCall(node, operands, tuple(map(whole, node.results)))
            for node in self.nodes
            if node.op is not RESULT
            for operands in [tuple(map(whole, node.inputs))]
        )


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
        self.nodes = sum(1 for _ in nested(order)) - len(order) + len(outputs[0].graph)
        self._outputs, self._whole = outputs, _OpByOp(Body(self.inputs, tuple(outputs)))
        self.peak_bytes = self._whole.peak_bytes

    @property
    def in_python(self) -> list[Node]:
        return [node for node in nested(self._whole.nodes) if node.op is not RESULT]

    @property
    def plan(self) -> Plan:
        """To be shown."""
        outputs = tuple(map(whole, self._outputs))
        return Plan(self._whole.shown(), self.inputs, self._whole.constants, outputs)

    def run(
        self, inputs: Sequence[Any], context: RunContext, resident: Collection[int]
    ) -> list[Any]:
        with np.errstate(all="ignore"):
            values = self._whole.run(inputs, context.stop.check)
        return [
            value if node.dtype == OPAQUE else np.asarray(value, order="C")
            for node, value in zip(self._outputs, values, strict=True)
        ]


def host_function(node: Node) -> Callable[..., Any]:
    """What computes `node` from its operands, with checkpoints if that takes long.

    It is NumPy's own where that will do: on small tensors a wrapper costs as much as the work.
    """
    if node.op.form is Form.LOOP:
        return _OpByOp.of_step(node).repeat
    if long := long_call(node):
        return long.run
    if isinstance(node.op, Elementwise) and node.op.ufunc is not None:
        ufunc: Callable[..., Any] = getattr(np, node.op.ufunc)
        return ufunc
    return partial(evaluate, np, node)


def host_scratch(node: Node) -> int:
    """The bytes that `host_function` holds beside its result."""
    if node.op.form is Form.LOOP:
        copied = (x for x in node.inputs[len(node.parts) :] if x.op not in (INPUT, PARAMETER))
        return _OpByOp.of_step(node).peak_bytes + sum(x.nbytes for x in copied)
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
        if node.op.form in (Form.VIEW, Form.RESULT, Form.WRITE) and node.op is not PAD:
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
    return node.op not in (INPUT, CONSTANT, QUANTITY, UNSET, RESULT, WRITE)
