"""Plans a loop whose step is kernels and library calls."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Form
from gradwire_ops.plan.kernel import Launch, Loop, Plan, Step
from gradwire_ops.plan.strided import View, whole
from gradwire_ops.primitives.arithmetic import COPY
from gradwire_ops.primitives.views import RESHAPE


def plan_loop(
    node: Node, operands: tuple[View, ...], plan_body: Callable[[Body, Sequence[View]], Plan]
) -> Loop:
    """`plan_body` is given where each parameter lies."""
    body = node.attrs.body
    results = tuple(map(_without_needless_copy, body.results))
    plan = plan_body(Body(body.parameters, results), [whole(body.parameters[0]), *operands])
    steps, moves = list(plan.steps), []
    writers = {buffer: at for at, step in enumerate(steps) for buffer in step.writes}
    last_uses = {b: at for at, step in enumerate(steps) for b in (*step.reads, *step.writes)}
    for result, made, carry in zip(results, plan.outputs, operands, strict=False):
        if made.buffer is carry.buffer:
            continue
        at = writers[made.buffer]
        is_last = result.op is COPY and last_uses.get(carry.buffer, 0) <= at
        direct = _writing_to(steps[at], made.buffer, carry.buffer) if is_last else None
        if direct is None:
            moves.append((made, carry))
        else:
            steps[at] = direct
    return Loop(node, operands, tuple(steps), tuple(moves))


def _without_needless_copy(result: Node) -> Node:
    """What has a buffer of its own anyway is moved from there."""
    source = result.inputs[0] if result.op is COPY else result
    base = source.inputs[0] if source.op is RESHAPE else source
    return source if base.op.form is Form.REDUCTION or base.op.reads_matrices else result


def _writing_to(step: Step, buffer: Node, carry: Node) -> Launch | None:
    """The same launch straight into the carry, if it reads each element just where it writes it."""
    if not isinstance(step, Launch):
        return None
    renamed: Mapping[Node | None, Node] = {buffer: carry}
    accesses = tuple(x._replace(buffer=renamed.get(x.buffer, x.buffer)) for x in step.accesses)
    written = {
        new for new, old in zip(accesses, step.accesses, strict=True) if old.buffer is buffer
    }
    # A GPU runs a kernel once for each set of axes that it reduces.
    passes = len({sink.axes for sink in step.kernel.sinks if sink.combine})
    if passes > 1 or not written.issuperset(x for x in step.accesses if x.buffer is carry):
        return None
    return replace(step, accesses=accesses, overwrites=True)
