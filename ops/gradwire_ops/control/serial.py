"""A write whose elements may coincide, as a loop of writes whose elements do not."""

from collections.abc import Sequence
from math import prod

from gradwire_ops.control.loop import repeat
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.leaves import constant
from gradwire_ops.primitives.tables import WRITE, Window, read_row, write
from gradwire_ops.primitives.views import broadcast, reshape, transpose
from gradwire_ops.tensor.dtypes import INT64


def one_at_a_time(node: Node) -> Node | None:
    """A rewrite for engines whose kernels take elements in no fixed order."""
    if node.op is not WRITE or not node.attrs.window.repeating:
        return None
    (table, part, starts), (window, adds) = node.inputs, node.attrs
    repeating = window.repeating
    others = [axis for axis in range(part.ndim) if axis not in repeating]
    count = prod(part.shape[axis] for axis in repeating)

    def in_turns(x: Node) -> Node:
        shape = [part.shape[at] if at in repeating else n for at, n in enumerate(x.shape)]
        first = transpose(broadcast(x, tuple(shape)), [*repeating, *others])
        return reshape(first, (count, *(x.shape[axis] for axis in others)))

    parts, places = in_turns(part), in_turns(starts)
    one = Window(parts.shape[1:], window.offset, tuple(window.strides[axis] for axis in others))

    def step(turn: Node, carries: Sequence[Node]) -> list[Node]:
        bound, before = carries
        return [bound, write(before, read_row(places, turn), one, read_row(parts, turn), adds)]

    return repeat([constant(node.graph, count, INT64), table], count, step)[1]
