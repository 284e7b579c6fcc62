"""Reading and writing a part of a tensor, at a place that is known only when it runs.

Both cost the part and not the tensor, and so do their derivatives. Element w of the part is
element `starts[w] + offset + w · strides` of the table, taken row-major. `starts` is `int64`, has
the part's rank and broadcasts to its shape. 0 is always a valid start.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gradwire_ops.graph.flow import Flow, mask_of, value_of
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Flows, Form, Linear, Primitive, Rounding
from gradwire_ops.graph.shaping import (
    Groups,
    IndexValues,
    Shaping,
    Span,
    is_batched,
    numbered,
    reached,
)
from gradwire_ops.primitives.arithmetic import equal
from gradwire_ops.primitives.leaves import UNSET, constant, filled, iota, quantity
from gradwire_ops.primitives.views import broadcast, reshape, with_rank
from gradwire_ops.tensor.dense import Array, Shape, row_major
from gradwire_ops.tensor.dtypes import COMPLEXES, INEXACT, INT64


class Window(NamedTuple):
    shape: Shape
    offset: int
    strides: tuple[int, ...]

    @property
    def repeating(self) -> list[int]:
        """The axes along which only the starts tell elements apart, so that some may coincide."""
        return [at for at, n in enumerate(self.shape) if n > 1 and not self.strides[at]]

    def positions(self) -> Array:
        """Of its elements, from a start of 0."""
        steps = zip(np.indices(self.shape, sparse=True), self.strides, strict=True)
        return sum((index * stride for index, stride in steps), np.array(self.offset))


def read(table: Node, starts: Node, window: Window) -> Node:
    return READ(table, with_rank(starts, len(window.shape)), window=window)


def write(table: Node, starts: Node, window: Window, part: Node, adds: bool = False) -> Node:
    """`table` with `part` in the window. Of coinciding elements the last wins, unless it `adds`."""
    inputs = broadcast(part, window.shape), with_rank(starts, len(window.shape))
    return WRITE(table, *inputs, window=window, adds=adds)


def read_row(table: Node, row: Node) -> Node:
    return read(table, *_row(table, row))


def write_row(table: Node, row: Node, part: Node) -> Node:
    return write(table, *_row(table, row), part)


def _row(table: Node, row: Node) -> tuple[Node, Window]:
    down, *strides = row_major(table.shape)
    return row * quantity(row, down), Window(table.shape[1:], 0, tuple(strides))


def _for_rows(node: Node, table: Node, starts: Node, rows: int) -> tuple[Node, Window]:
    shape, offset, strides = node.attrs.window
    step = node.inputs[0].size if table.ndim > node.inputs[0].ndim else 0
    return starts, Window((rows, *shape), offset, (step, *strides))


def _batch_read(node: Node, table: Node, starts: Node) -> Node:
    rows = (table if table.ndim > node.inputs[0].ndim else starts).shape[0]
    return read(table, *_for_rows(node, table, starts, rows))


def _batch_write(node: Node, table: Node, part: Node, starts: Node) -> Node:
    inputs = table, part, starts
    rows = inputs[is_batched(node, inputs).index(True)].shape[0]
    table = broadcast(table, (rows, *node.shape))
    return write(table, *_for_rows(node, table, starts, rows), part, node.attrs.adds)


def _valid_starts(node: Node, starts: Node, taken: Node) -> Node:
    return taken.by_row(starts, 0) if starts.ndim > node.inputs[-1].ndim else starts


def _written(
    like: Node, table: Flow | None, starts: Node, window: Window, part: Flow | None, adds: bool
) -> Flow | None:
    """The derivative of a write to a table `like` that, given those of the table and the part."""
    if part is None and adds:
        return table
    nothing = constant(like.graph, 0, like.dtype, window.shape)
    value = write(value_of(table, like), starts, window, value_of(part, nothing), adds)
    if table is not None and table.mask is None and (adds or (part and part.mask is None)):
        return Flow(value)
    mask = write(mask_of(table, like), starts, window, mask_of(part, nothing), adds)
    return Flow(value, mask, zeroed=True)


def _is_kept(node: Node) -> Node:
    """Which elements of the part no later one overwrites, found by writing their numbers."""
    (table, part, starts), window = node.inputs, node.attrs.window
    numbers = reshape(iota(node.graph, part.size), part.shape)
    written = write(filled(UNSET, node.graph, 0, INT64, table.shape), starts, window, numbers)
    return equal(read(written, starts, window), numbers)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Read(Linear):
    def pull_onto(
        self, node: Node, cotangents: Flows, active: Sequence[bool], totals: dict[Node, Flow]
    ) -> None:
        (table, starts), (part,) = node.inputs, cotangents
        total = _written(table, totals.get(table), starts, node.attrs.window, part, adds=True)
        assert total is not None
        totals[table] = total

    def only_rows(self, node: Node, inputs: Sequence[Node], taken: Node) -> Sequence[Node]:
        return inputs[0], _valid_starts(node, inputs[1], taken)


@dataclass(frozen=True, eq=False, repr=False)
class _Write(Primitive):
    @property
    def keeps_masks(self) -> bool:
        return True

    def carries(self, position: int) -> bool:
        return position < 2

    def push(self, node: Node, tangents: Flows) -> Flows:
        window, adds = node.attrs
        return [_written(node, tangents[0], node.inputs[2], window, tangents[1], adds)]

    def pull_one(self, node: Node, cotangent: Flow, position: int) -> Flow | None:
        starts, (window, adds) = node.inputs[2], node.attrs
        if not position:
            return _written(node, cotangent, starts, window, None, adds)
        part = cotangent.moved(lambda value: read(value, starts, window))
        return part.only(_is_kept(node)) if window.repeating and not adds else part

    def only_rows(self, node: Node, inputs: Sequence[Node], taken: Node) -> Sequence[Node]:
        (table, part, starts), rows = inputs, taken.size
        table, starts = broadcast(table, (rows, *node.shape)), _valid_starts(node, starts, taken)
        part = broadcast(part, (rows, *node.attrs.window.shape))
        if node.attrs.adds:  # -0 is the one number that changes nothing when added.
            zero = complex(-0.0, -0.0) if node.dtype in COMPLEXES else -0.0
            same = part.filled(zero if node.dtype in INEXACT else 0)
        else:
            same = read(table, *_for_rows(node, table, starts, rows))
        return table, taken.by_row(part, same), starts


def _strided(table: Array, starts: Array, window: Window) -> Array:
    size, start = table.itemsize, int(starts.item()) + window.offset
    strides = [size * stride for stride in window.strides]
    return np.ndarray(window.shape, table.dtype, table, size * start, strides)


def _evaluate_read(xp: Any, node: Node, table: Array, starts: Array) -> Array:
    table, window = np.asarray(table, order="C"), node.attrs.window
    if starts.size == 1:
        return _strided(table, starts, window).copy()
    part: Array = table.reshape(-1)[starts + window.positions()]
    return part


def _evaluate_write(xp: Any, node: Node, table: Array, part: Array, starts: Array) -> Array:
    """It overwrites `table`, which lowering has made its own."""
    window, adds = node.attrs
    if starts.size == 1 and not window.repeating:
        target = _strided(table, starts, window)
        target[...] = target + part if adds else part
    elif adds:
        np.add.at(table.reshape(-1), starts + window.positions(), part)
    else:
        np.put(table, starts + window.positions(), part)
    return table


def _in_window(node: Node, values: IndexValues) -> tuple[Array, Array | None]:
    """Groups for the part, and for the table."""
    table, (low, high) = node.inputs[0], values(node.inputs[-1])
    positions = np.broadcast_to(node.attrs.window.positions(), node.attrs.window.shape)
    if low is high:
        places = low + positions
        return reached(Span(places, places), table.size)
    # The whole window stays within the table, which keeps the rows of a batch apart.
    room = table.size - 1 - int(positions.max())
    ends = (np.clip(start, 0, room) + positions for start in (low, high))
    part, cells = reached(Span(*ends), table.size)
    return part, None if cells is None else cells.reshape(table.shape)


def _written_from(node: Node, position: int, values: IndexValues) -> Groups:
    if node.attrs.adds and not position:
        return Groups()
    part, cells = _in_window(node, values)
    if node.attrs.adds or cells is not None or len(part) > 1:  # Nothing is surely overwritten.
        return Groups(cells, part) if position else Groups()
    writers = np.full(node.size + 1, -1)
    writers[part.reshape(-1)] = np.arange(part.size)
    if position:
        return Groups(None, np.where(writers[part] == numbered(part.shape), part, -1))
    return Groups(None, np.where(writers[:-1].reshape(node.shape) < 0, numbered(node.shape), -1))


def _scratch(node: Node) -> int:
    part = node if node.op is READ else node.inputs[1]
    return part.nbytes + (16 * part.size if node.inputs[-1].size > 1 else 0)


READ = _Read(
    "read",
    Shaping(
        lambda attrs, table, starts: attrs.window.shape,
        _batch_read,
        lambda node, position, values: Groups(*_in_window(node, values)),
    ),
    attributes=("window",),
    form=Form.GATHER,
    rounding=Rounding.MOVES,
    evaluate=_evaluate_read,
    scratch=_scratch,
    transposes=(
        lambda node, g: write(
            node.inputs[0].filled(0, g.dtype), node.inputs[1], node.attrs.window, g, adds=True
        ),
        None,
    ),
    drops=True,
)
WRITE = _Write(
    "write",
    Shaping(lambda attrs, table, *_: table.shape, _batch_write, _written_from),
    attributes=("window", "adds"),
    form=Form.WRITE,
    rounding=Rounding.PLACES,
    evaluate=_evaluate_write,
    scratch=_scratch,
    work=lambda node: node.inputs[1].size,
    overwrites=lambda node: 1,
)
