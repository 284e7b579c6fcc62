"""How a result's elements lie against those of its inputs. Families of primitives share this."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradwire_ops.graph.node import Node
from gradwire_ops.tensor.dense import Array, Shape, reduced_shape
from gradwire_ops.tensor.dtypes import INT64


class Span(NamedTuple):
    """The least and the most that each index or condition can be: one array, if it is known.

    Before the node's own axes comes one for the steps of a loop, or of extent 1.
    """

    low: Array
    high: Array


IndexValues: TypeAlias = Callable[[Node], Span]


class Groups(NamedTuple):
    """An element of the result may depend on the elements of the input that have its number.

    Each array broadcasts to its node's shape, after an axis of steps if a `Span` gave it one.
    -1 is in no group, and with `None` each element's number is its own position. If they are
    `running`, a group is a lane, and no element depends on a later one.
    """

    of_result: Array | None = None
    of_input: Array | None = None
    running: bool = False


class Shaping(NamedTuple):
    """The rules that follow from where elements lie, and not from what is computed.

    shape       (attrs, *inputs) -> the result's
    batch       (node, *inputs) -> the node for each row, where some inputs have gained an axis 0
    dependence  (node, an input's position, `IndexValues`) -> `Groups`, which all results share
    """

    shape: Callable[..., Shape] | None = None
    batch: Callable[..., Node] | None = None
    dependence: Callable[[Node, int, IndexValues], Groups] | None = None


def is_batched(node: Node, inputs: Sequence[Node]) -> list[bool]:
    """For a batching rule: which of the inputs that it was given have gained an axis."""
    return [new.ndim > old.ndim for new, old in zip(inputs, node.inputs, strict=True)]


def all_batched(node: Node, inputs: Sequence[Node]) -> list[Node]:
    """For a batching rule: its inputs, with those that all rows share repeated for each."""
    rows = inputs[is_batched(node, inputs).index(True)].shape[0]
    pairs = zip(inputs, node.inputs, strict=True)
    return [new.broadcast((rows, *old.shape)) for new, old in pairs]


def numbered(shape: Shape, ignoring: Sequence[int] = ()) -> Array:
    """Row-major positions, in which elements that differ only along `ignoring` count as one."""
    kept = reduced_shape(shape, (axis % len(shape) for axis in ignoring))
    return np.arange(prod(kept)).reshape(kept)


def moved_from(node: Node, position: int, values: IndexValues) -> Groups:
    """The dependence of a view, found by moving its elements' numbers."""
    assert node.op.evaluate is not None
    on_numbers = Node(node.graph, node.op, node.inputs, node.attrs, INT64, node.shape)
    # From 1, which leaves 0 for an element that comes from nowhere.
    return Groups(node.op.evaluate(np, on_numbers, numbered(node.inputs[0].shape) + 1) - 1)


def reached(places: Span, extent: int) -> tuple[Array, Array | None]:
    """Groups for some places in a table, and for its `extent` cells. Overlapping spans are one."""
    low, high = places
    if low is high:
        return np.where((low >= 0) & (low < extent), low, -1), None
    low, high = np.clip(low, 0, extent - 1), np.clip(high, 0, extent - 1)
    starts, ends = (np.bincount(x.reshape(-1), minlength=extent) for x in (low, high))
    still_open = np.cumsum(starts - ends)
    cells = np.cumsum(np.concatenate([[0], still_open[:-1] == 0]))
    return cells[low], cells


def batch_lanes(node: Node, *inputs: Node) -> Node:
    axes = tuple(axis + 1 for axis in node.attrs.axes)
    return node.remade(all_batched(node, inputs), axes=axes)


def same_lane(node: Node, position: int, values: IndexValues) -> Groups:
    lanes = numbered(node.inputs[position].shape, node.attrs.axes)
    return Groups(lanes, lanes)


def _up_to_itself(node: Node, position: int, values: IndexValues) -> Groups:
    return same_lane(node, position, values)._replace(running=True)


def _first_shape(attrs: Any, first: Node, *others: Node) -> Shape:
    return first.shape


UNSHAPED = Shaping()
ELEMENTWISE = Shaping(
    _first_shape, lambda node, *inputs: node.remade(all_batched(node, inputs)), lambda *_: Groups()
)
# These have the attribute `axes`. A lane is the elements that differ only along those.
WITHIN_LANES = Shaping(_first_shape, batch_lanes, same_lane)
ALONG_LANES = WITHIN_LANES._replace(dependence=_up_to_itself)
REDUCES_LANES = WITHIN_LANES._replace(
    shape=lambda attrs, first, *others: reduced_shape(first.shape, attrs.axes)
)
