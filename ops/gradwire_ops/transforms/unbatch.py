"""Restates a tensor for one index of its first axis, where its rows are computed apart."""

from collections.abc import Sequence

from gradwire_ops.graph.node import Node, ancestors
from gradwire_ops.graph.primitive import Elementwise
from gradwire_ops.graph.shaping import batch_lanes
from gradwire_ops.primitives.indexing import GATHER
from gradwire_ops.primitives.joining import CONCAT
from gradwire_ops.primitives.leaves import CONSTANT, QUANTITY, refilled
from gradwire_ops.primitives.matmul import MATMUL
from gradwire_ops.primitives.tables import read_row
from gradwire_ops.primitives.views import BROADCAST, RESHAPE, SLICE, TRANSPOSE, reshape
from gradwire_ops.transforms.differentiate import on_the_way


def one_row(result: Node, row: Node, sources: Sequence[Node]) -> Node | None:
    """That row, with a first axis of extent 1. `None` unless all rows share the `sources`.

    Nor may anything on the way from those mix the rows.
    """
    count, order, needed = result.shape[0], ancestors([result]), {result}
    active = set(on_the_way(sources, [result]))
    for node in reversed(order):
        if node in needed and node in active:
            positions = None if node in sources else _with_rows(node)
            if positions is None or any(node.inputs[at].shape[0] % count for at in positions):
                return None
            needed.update(node.inputs[at] for at in positions)
    made: dict[Node, Node] = {}
    for node in filter(needed.__contains__, order):
        shape = node.shape[0] // count, *node.shape[1:]
        if node.op in (CONSTANT, QUANTITY):
            made[node] = refilled(node, shape)
        elif node not in active and _with_rows(node) != ():
            made[node] = read_row(reshape(node, (count, *shape)), row)
        else:
            positions = _with_rows(node) or ()
            inputs = [made[x] if at in positions else x for at, x in enumerate(node.inputs)]
            if node.op is SLICE:
                made[node] = node.remade(inputs, ranges=(range(shape[0]), *node.attrs.ranges[1:]))
            elif node.op in (BROADCAST, RESHAPE):
                made[node] = node.remade(inputs, shape=shape)
            else:
                made[node] = node.remade(inputs)
    return made[result]


def _with_rows(node: Node) -> Sequence[int] | None:
    """The inputs from whose rows its own come, one from one. `None` if they do not."""
    op, every = node.op, tuple(range(len(node.inputs)))
    if op is BROADCAST:
        return () if node.inputs[0].shape[0] == 1 else every
    if op is GATHER or (op is MATMUL and node.ndim == 2):
        return (1,) if op is GATHER else (0,)
    keeps_apart = (
        isinstance(op, Elementwise)
        or op is MATMUL
        or (op is RESHAPE and node.inputs[0].ndim > 0)
        or (op is TRANSPOSE and node.attrs.order[0] == 0)
        or (op is SLICE and node.attrs.ranges[0] == range(node.inputs[0].shape[0]))
        or (op is CONCAT and node.attrs.axis > 0)
        or (op.shaping.batch is batch_lanes and 0 not in node.attrs.axes)
    )
    return every if keeps_apart else None
