"""A branch, as a loop of one step or none. A side that is harmless and small just always runs."""

from collections.abc import Sequence
from typing import NamedTuple

from gradwire_ops.control.closing import Draft
from gradwire_ops.control.loop import close
from gradwire_ops.graph.node import Node, ancestors
from gradwire_ops.graph.primitive import Form
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.leaves import INPUT, PARAMETER, is_constant, variable
from gradwire_ops.tensor.dtypes import BOOL, INT64

# In elements: no more work than it takes to go round it.
_SMALL = 2**12


class Side(NamedTuple):
    """What one side gives, and the nodes that it asked for."""

    values: Sequence[Node]
    made: set[Node]


def choose(condition: Node, yes: Side, no: Side, before: Sequence[Node]) -> Sequence[Node]:
    """The values of one side. `before` holds what each of them replaces, or any of its kind."""
    always = [side for side in (no, yes) if _is_harmless(side)]
    if len(always) == 2:
        return [_either(condition, *pair) for pair in zip(yes.values, no.values, strict=True)]
    start = current = always[0].values if always else before
    for runs, side in (condition, yes), (~condition, no):
        if not (always and side is always[0]):
            current = _once(runs, side, start, current)
    return current


def _either(condition: Node, yes: Node, no: Node) -> Node:
    if yes is no:
        return yes
    if yes.dtype == BOOL and is_constant(yes, True) and is_constant(no, False):
        return condition.broadcast(yes.shape)
    return where(condition, yes, no)


def _is_harmless(side: Side) -> bool:
    own = [node for node in ancestors(side.values, within=side.made) if node in side.made]
    if any(node.op.form is Form.WRITE or not node.op.keeps_masks for node in own):
        return False
    return sum(node.size for node in own if node.op.form not in (Form.LEAF, Form.VIEW)) <= _SMALL


def _once(runs: Node, side: Side, start: Sequence[Node], inits: Sequence[Node]) -> list[Node]:
    """If it `runs`, `inits` still equal `start`, so the side may take over their memory."""
    graph, carries = runs.graph, dict[Node, None]()
    for node in start:
        is_outer = node not in side.made and (node.inputs or node.op in (INPUT, PARAMETER))
        stands = is_outer and node not in carries
        carries[node if stands else variable(graph, node.dtype, node.shape)] = None
    counter, bound = variable(graph, INT64), variable(graph, INT64)
    draft = Draft(counter, [bound, *carries], [bound, *side.values], side.made)
    return close(draft, [cast(runs, INT64), *inits], 1)[1:]
