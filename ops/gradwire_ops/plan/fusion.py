"""Groups stored nodes into kernels, and orders those among the library calls.

Nodes share a kernel when they loop over the same shape and none needs another from memory.
A kernel stays open to more of them until something needs one of its results.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Form
from gradwire_ops.interruption import checkpoint
from gradwire_ops.plan.builder import KernelBuilder, is_accumulated, loop_shape
from gradwire_ops.plan.costs import scattered_work, work_of
from gradwire_ops.plan.kernel import Launch, LibraryCall, Plan
from gradwire_ops.plan.layout import short_axes_first
from gradwire_ops.plan.storage import MOST_IN_A_KERNEL, Abilities, Storage, own_cost
from gradwire_ops.primitives.leaves import INPUT, constant_value
from gradwire_ops.tensor.dense import Shape

_MOST_RESULTS = 24
_SUSPECT_SHARE = 3


def fuse(outputs: Sequence[Node], abilities: Abilities) -> Plan:
    """`outputs` are lowered."""
    plan = _fused(outputs, abilities)
    if not abilities.reorders:
        return plan
    # The caller's tensors keep their order, so reordering can scatter more than it saves.
    reordered = [step for step in plan.steps if isinstance(step, Launch) and _is_reordered(step)]
    if sum(map(scattered_work, reordered)) * _SUSPECT_SHARE > _work(plan):
        return min(plan, _fused(outputs, abilities._replace(reorders=False)), key=_work)
    return plan


def _is_reordered(launch: Launch) -> bool:
    buffers = (*launch.reads, *launch.writes)
    return any(short_axes_first(node.shape) != list(range(node.ndim)) for node in buffers)


def _work(plan: Plan) -> int:
    return sum(work_of(step) for step in plan.steps if isinstance(step, Launch))


def _fused(outputs: Sequence[Node], abilities: Abilities) -> Plan:
    storage = Storage(outputs, abilities)
    costly: dict[Node, KernelBuilder] = {}
    built = [
        KernelBuilder(group, storage, costly)
        if isinstance(group, list)
        else _library_call(group, storage)
        for group in _schedule(storage)
    ]
    steps = tuple(step.launch() if isinstance(step, KernelBuilder) else step for step in built)
    views = tuple(storage.views[node] for node in outputs)
    read = dict.fromkeys([*(b for step in steps for b in step.reads), *(v.buffer for v in views)])
    unwritten = [node for node in read if not node.inputs and node not in storage.stored]
    return Plan(
        steps,
        inputs=tuple(node for node in read if node.op is INPUT),
        constants={
            node: np.full(node.shape, constant_value(node), node.dtype) for node in unwritten
        },
        outputs=views,
    )


def _library_call(node: Node, storage: Storage) -> LibraryCall:
    operands = tuple(storage.views[source] for source in node.inputs)
    return LibraryCall(node, operands, tuple(map(storage.layout, node.results)))


class _Needs(NamedTuple):
    """The stored nodes that one needs: element for element, or else from memory."""

    in_step: set[Node]
    from_memory: set[Node]
    computes: set[Node]


def _needs(root: Node, storage: Storage) -> _Needs:
    checkpoint()
    if storage.is_library(root):
        return _Needs(set(), {storage.maker(source) for source in root.inputs}, set())
    needs = _Needs(set(), set(), {root})
    pending = _operands(root, in_step=True)
    seen = set(pending)
    while pending:
        node, in_step = pending.pop()
        if node in storage.views:
            joins = in_step and node in storage.stored and not is_accumulated(node)
            direct = joins and not storage.is_library(node)
            (needs.in_step if direct else needs.from_memory).add(storage.maker(node))
            continue
        needs.computes.add(node)
        fresh = [operand for operand in _operands(node, in_step) if operand not in seen]
        seen.update(fresh)
        pending += fresh
    return needs


def _operands(node: Node, in_step: bool) -> list[tuple[Node, bool]]:
    """The inputs, each with whether it is read at the loop's own position."""
    if node.op.form is Form.ELEMENTWISE:
        return [(source, in_step) for source in node.inputs]
    return [(source, is_accumulated(node) and not at) for at, source in enumerate(node.inputs)]


def _schedule(storage: Storage) -> list[Node | list[Node]]:
    """Library calls, and the roots of kernels, in an order that can run."""
    roots = [node for node in storage.order if node in storage.stored and node.op is not INPUT]
    needs = {root: _needs(root, storage) for root in roots}
    stage: dict[Node, int] = {}
    for root in roots:
        beside = [stage.get(node, 0) for node in needs[root].in_step]
        after = [stage[node] + 1 for node in needs[root].from_memory if node in stage]
        stage[root] = max([0, *beside, *after])

    schedule: list[Node | list[Node]] = []
    open_roots: dict[Shape, list[Node]] = {}
    open_work: dict[Shape, set[Node]] = {}

    def close(shape: Shape) -> None:
        schedule.append(open_roots.pop(shape))
        del open_work[shape]

    for root in sorted(roots, key=lambda node: (stage[node], node.index)):
        for needed in sorted(needs[root].from_memory, key=lambda node: node.index):
            if needed in open_roots.get(loop_shape(needed), ()):
                close(loop_shape(needed))
        if storage.is_library(root):
            schedule.append(root)
            continue
        shape = loop_shape(root)
        if shape in open_roots:
            cost = sum(map(own_cost, open_work[shape] | needs[root].computes))
            if cost > MOST_IN_A_KERNEL or len(open_roots[shape]) >= _MOST_RESULTS:
                close(shape)
        open_roots.setdefault(shape, []).append(root)
        open_work.setdefault(shape, set()).update(needs[root].computes)
    return schedule + list(open_roots.values())
