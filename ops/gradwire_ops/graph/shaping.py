"""How a result's elements lie against those of its inputs. Families of primitives share this."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradwire_ops.graph.node import Node
from gradwire_ops.tensor.dense import Array, Shape, reduced_shape
from gradwire_ops.tensor.dtypes import INT64

# The data of a node that holds indices.
IndexValues: TypeAlias = Callable[[Node], Array]


class Groups(NamedTuple):
    """An element of the result may depend on the elements of the input that have its number.

    Each array broadcasts to its node's shape, and -1 is in no group.
    """

    of_result: Array
    of_input: Array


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
    """The dependence of a primitive that only moves elements, found by moving their numbers."""
    assert node.op.evaluate is not None
    numbers = numbered(node.inputs[position].shape)
    operands = [
        np.zeros(source.shape, INT64) if node.op.carries(at) else values(source)
        for at, source in enumerate(node.inputs)
    ]
    operands[position] += numbers + 1  # Which leaves 0 for an element that comes from nowhere.
    on_numbers = Node(node.graph, node.op, node.inputs, node.attrs, INT64, node.shape)
    return Groups(node.op.evaluate(np, on_numbers, *operands) - 1, numbers)


def batch_lanes(node: Node, *inputs: Node) -> Node:
    axes = tuple(axis + 1 for axis in node.attrs.axes)
    return node.remade(all_batched(node, inputs), axes=axes)


def _same_lane(node: Node, position: int, values: IndexValues) -> Groups:
    lanes = numbered(node.inputs[position].shape, node.attrs.axes)
    return Groups(lanes, lanes)


def _same_element(node: Node, position: int, values: IndexValues) -> Groups:
    elements = numbered(node.inputs[position].shape)
    return Groups(elements, elements)


def _first_shape(attrs: Any, first: Node, *others: Node) -> Shape:
    return first.shape


UNSHAPED = Shaping()
ELEMENTWISE = Shaping(
    _first_shape, lambda node, *inputs: node.remade(all_batched(node, inputs)), _same_element
)
# These two have the attribute `axes`. A lane is the elements that differ only along those.
WITHIN_LANES = Shaping(_first_shape, batch_lanes, _same_lane)
REDUCES_LANES = WITHIN_LANES._replace(
    shape=lambda attrs, first, *others: reduced_shape(first.shape, attrs.axes)
)
