"""Runs many passes as one batch, or in chunks if that would take too much memory."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from gradwire_ops.control.loop import repeat
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node, dependents
from gradwire_ops.graph.primitive import Form, overwritten
from gradwire_ops.plan.lifetimes import Usage, lifetimes
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.leaves import constant, iota, quantity
from gradwire_ops.primitives.tables import Window, write
from gradwire_ops.tensor.dense import row_major
from gradwire_ops.tensor.dtypes import INT64
from gradwire_ops.transforms.batch import batch

# A chunk is fastest if it stays in the cache, but needs enough passes to repay what they share.
_CACHED_BYTES, _FEWEST = 32 * 2**20, 16


class Place(NamedTuple):
    """Where a pass's result goes: in which table, and its offset and strides there.

    The first stride is from one pass to the next.
    """

    table: int
    offset: int
    strides: tuple[int, ...]


def side_by_side(
    tensors: Sequence[Node], outer: tuple[int, ...], start: int = 0, spacing: int = 1
) -> list[Place]:
    """In one table, where the axes before each tensor's own have the strides `outer`."""
    pairs = zip(
        tensors, accumulate((spacing * x.size for x in tensors), initial=start), strict=False
    )
    return [Place(0, at, (*outer, *(spacing * n for n in row_major(x.shape)))) for x, at in pairs]


def run_passes(
    one: Body, count: int, tables: Sequence[Node], places: Sequence[Place], most_bytes: int
) -> Sequence[Node]:
    """The tables, once the results of `one` for each number up to `count` are in their places.

    What does not follow from the number is computed once, before the chunks.
    """
    graph, each = tables[0].graph, max(1, _bytes_of_one(one))
    chunks = -(-count // max(1, min(max(_CACHED_BYTES // each, _FEWEST), most_bytes // each)))
    length = -(-count // chunks)

    def with_chunk(tables: Sequence[Node], first: Node, numbers: Node) -> list[Node]:
        found = list(tables)
        for rows, (at, offset, strides) in zip(batch(one, [numbers]), places, strict=True):
            start, window = first * quantity(first, strides[0]), Window(rows.shape, offset, strides)
            if rows.size:
                found[at] = write(found[at], start, window, cast(rows, found[at].dtype))
        return found

    def step(chunk: Node, carries: Sequence[Node]) -> list[Node]:
        # The last chunk overlaps the one before it, so all have one shape.
        ahead, last = chunk * quantity(chunk, length), quantity(chunk, count - length)
        first = where(ahead < last, ahead, last)
        return [carries[0], *with_chunk(carries[1:], first, first + iota(graph, length))]

    if chunks > 1:
        return repeat([constant(graph, chunks, INT64), *tables], chunks, step)[1:]
    return with_chunk(tables, constant(graph, 0, INT64), iota(graph, count))


def varying(body: Body) -> list[Node]:
    """The steps that follow from its parameters."""
    reached = dependents(body.steps, body.parameters)
    return [node for node in body.steps if node in reached]


def _bytes_of_one(body: Body) -> int:
    """The most that those would hold, with nothing fused."""
    nodes, usages = dict.fromkeys(varying(body)), []
    for node in nodes:
        is_in_place = overwritten(node) in nodes and not node.inputs[0].parts
        inner = _bytes_of_one(node.attrs.body) if node.op.form is Form.LOOP else 0
        size = 0 if is_in_place or node.op.form is Form.VIEW else node.nbytes
        usages.append(Usage(node.inputs, {node: size}, inner))
    return lifetimes(usages, body.results).peak_bytes
