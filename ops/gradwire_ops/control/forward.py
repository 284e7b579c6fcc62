"""A loop's tangents: the same loop, which carries them too."""

from collections.abc import Sequence

from gradwire_ops.control.carrying import Carried, Kind, carry
from gradwire_ops.control.closing import repeat
from gradwire_ops.control.sharing import note_twins, shared
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Flows
from gradwire_ops.transforms.differentiate import push_forward


def push_loop(node: Node, tangents: Flows) -> Flows:
    carried, both = _with_tangents(node.attrs.body, tuple(map(Kind.of, tangents)))
    count, moving = len(node.parts), len(carried.found)
    if not moving:
        return [None] * count
    flows = carried.packed(tangents, node.inputs)

    def step(counter: Node, carries: Sequence[Node]) -> list[Node]:
        values = counter, *carries[:count], *node.inputs[count:]
        return both.replay(node.graph, [*values, *carries[count:], *flows[moving:]])

    results = repeat(node.op, [*node.inputs[:count], *flows[:moving]], node.attrs.limit, step)
    note_twins(node.parts, results)
    return carried.unpacked(results[count:], count)


def _with_tangents(body: Body, kinds: tuple[Kind, ...]) -> tuple[Carried, Body]:
    subjects = body.parameters[1:]

    def step(flows: Flows) -> Flows:
        seeds = [(subject, flow) for subject, flow in zip(subjects, flows, strict=True) if flow]
        return push_forward(seeds, body.results)

    if (push_loop, kinds) not in body.derived:
        carried = carry(subjects, kinds, step)
        results = shared([*body.results, *carried.found])
        both = Body((*body.parameters, *carried.given), tuple(results))
        body.derived[push_loop, kinds] = carried, both
    found: tuple[Carried, Body] = body.derived[push_loop, kinds]
    return found
