"""Groups stored nodes into kernels, and orders those among the library calls.

Nodes share a kernel when they loop over the same shape and none needs another from memory.
A kernel stays open to more of them until something needs one of its results.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from gradwire_ops.control.in_place import in_place
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Form
from gradwire_ops.interruption import checkpoint
from gradwire_ops.plan.builder import KernelBuilder, is_accumulated, loop_shape
from gradwire_ops.plan.control import plan_loop
from gradwire_ops.plan.costs import scattered_work, work_of
from gradwire_ops.plan.kernel import Launch, LibraryCall, Loop, Plan
from gradwire_ops.plan.layout import short_axes_first
from gradwire_ops.plan.registers.batches import with_batch_kernels
from gradwire_ops.plan.registers.choice import with_loop_kernels
from gradwire_ops.plan.storage import MOST_IN_A_KERNEL, Abilities, Storage, own_cost
from gradwire_ops.plan.strided import View, whole
from gradwire_ops.primitives.arithmetic import COPY
from gradwire_ops.primitives.leaves import CONSTANT, INPUT, QUANTITY, UNSET, constant_value
from gradwire_ops.primitives.tables import WRITE
from gradwire_ops.tensor.dense import Shape

_MOST_RESULTS = 24
_SUSPECT_SHARE = 3

# The shape of a kernel's loop, and whether it writes into tables.
_Kind: TypeAlias = tuple[Shape, bool]


def fuse(outputs: Sequence[Node], abilities: Abilities) -> Plan:
    """`outputs` are lowered."""
    return _plan_body(abilities, Body((), tuple(in_place(outputs))), ())


def _plan_body(abilities: Abilities, body: Body, arguments: Sequence[View]) -> Plan:
    body = (
        with_batch_kernels(with_loop_kernels(body), abilities.reorders) if abilities.fuses else body
    )
    given = dict(zip(body.parameters, arguments, strict=True))
    plan_loop_once = cache(partial(plan_loop, plan_body=partial(_plan_body, abilities)))
    fused = partial(_fused, body.results, given, plan_loop_once)
    plan = fused(abilities)
    if not abilities.reorders:
        return plan
    # The caller's tensors keep their order, so reordering can scatter more than it saves.
    reordered = [step for step in plan.steps if isinstance(step, Launch) and _is_reordered(step)]
    if sum(map(scattered_work, reordered)) * _SUSPECT_SHARE > _work(plan):
        return min(plan, fused(abilities._replace(reorders=False)), key=_work)
    return plan


def _is_reordered(launch: Launch) -> bool:
    buffers = (*launch.reads, *launch.writes)
    return any(short_axes_first(node.shape) != list(range(node.ndim)) for node in buffers)


def _work(plan: Plan) -> int:
    return sum(work_of(step) for step in plan.steps if isinstance(step, Launch))


def _fused(
    outputs: Sequence[Node],
    given: Mapping[Node, View],
    plan_a_loop: Callable[[Node, tuple[View, ...]], Loop],
    abilities: Abilities,
) -> Plan:
    storage = Storage(outputs, abilities, given)
    costly: dict[Node, KernelBuilder] = {}

    def build(group: Node | list[Node]) -> KernelBuilder | LibraryCall | Loop:
        if isinstance(group, list):
            return KernelBuilder(group, storage, costly)
        operands = tuple(storage.views[source] for source in group.inputs)
        if group.op.form is Form.LOOP:
            return plan_a_loop(group, operands)
        results = (storage.views.get(result) or whole(result) for result in group.results)
        return LibraryCall(group, operands, tuple(results))

    built = list(map(build, _schedule(storage)))
    steps = tuple(step.launch() if isinstance(step, KernelBuilder) else step for step in built)
    views = tuple(storage.views[node] for node in outputs)
    read = dict.fromkeys([*(b for step in steps for b in step.reads), *(v.buffer for v in views)])
    unwritten = [n for n in read if n.op in (CONSTANT, QUANTITY) and n not in storage.stored]
    return Plan(
        steps,
        inputs=tuple(node for node in read if node.op is INPUT),
        constants={
            node: np.full(node.shape, constant_value(node), node.dtype) for node in unwritten
        },
        outputs=views,
    )


class _Needs(NamedTuple):
    """The stored nodes that one needs: element for element, or else from memory."""

    in_step: set[Node]
    from_memory: set[Node]
    computes: set[Node]


def _needs(root: Node, storage: Storage) -> _Needs:
    checkpoint()
    readers = {x for old in root.inputs[: root.op.overwrites(root)] for x in storage.readers[old]}
    if storage.is_library(root):
        return _Needs(set(), readers.union(map(storage.maker, root.inputs)), set())
    needs = _Needs(set(), readers, {root})
    pending = _operands(root, in_step=True)
    seen = set(pending)
    while pending:
        node, in_step = pending.pop()
        if node in storage.views:
            joins = in_step and node in storage.stored and not is_accumulated(node)
            direct = joins and not storage.is_library(node) and node.op is not WRITE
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


def _kind(root: Node) -> _Kind:
    """Writes keep to themselves, so that keeping a history changes no other kernel."""
    return loop_shape(root), root.op is WRITE


def _is_computed(stored: Node) -> bool:
    return stored.op is not INPUT and not (stored.op is COPY and stored.inputs[0].op is UNSET)


def _schedule(storage: Storage) -> list[Node | list[Node]]:
    """Library calls, and the roots of kernels, in an order that can run."""
    roots = [node for node in storage.order if node in storage.stored and _is_computed(node)]
    needs = {root: _needs(root, storage) for root in roots}
    stage: dict[Node, int] = {}
    for root in roots:
        beside = [stage.get(node, 0) for node in needs[root].in_step]
        after = [stage[node] + 1 for node in needs[root].from_memory if node in stage]
        stage[root] = max([0, *beside, *after])

    schedule: list[Node | list[Node]] = []
    open_roots: dict[_Kind, list[Node]] = {}
    open_work: dict[_Kind, set[Node]] = {}

    def close(kind: _Kind) -> None:
        schedule.append(open_roots.pop(kind))
        del open_work[kind]

    for root in sorted(roots, key=lambda node: (stage[node], node.index)):
        for needed in sorted(needs[root].from_memory, key=lambda node: node.index):
            if needed in open_roots.get(_kind(needed), ()):
                close(_kind(needed))
        if storage.is_library(root):
            schedule.append(root)
            continue
        kind = _kind(root)
        if kind in open_roots:
            cost = sum(map(own_cost, open_work[kind] | needs[root].computes))
            if cost > MOST_IN_A_KERNEL or len(open_roots[kind]) >= _MOST_RESULTS:
                close(kind)
        open_roots.setdefault(kind, []).append(root)
        open_work.setdefault(kind, set()).update(needs[root].computes)
    return schedule + list(open_roots.values())
