"""NumPy's indexing: integers, slices, None, an ellipsis and integer tensors."""

from typing import Any

from gradwire_ops.catalog.declaring.operands import as_node
from gradwire_ops.catalog.ops.indexing import take_jointly
from gradwire_ops.errors import (
    IndexDtypeError,
    InvalidProgramError,
    ShapeMismatchError,
    quoted,
)
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.indexing import checked_indices
from gradwire_ops.primitives.views import reshape, select_ranges
from gradwire_ops.program.arguments import as_dense, describe
from gradwire_ops.tensor.dense import MAX_RANK
from gradwire_ops.tensor.dtypes import BOOL, INT64, INTEGERS


def make_slice(start: Any, stop: Any, step: Any) -> slice:
    for bound in (start, stop, step):
        if bound is not None and type(bound) is not int:
            raise InvalidProgramError(
                f"a slice takes integers, written out or from a shape, not {describe(bound)}"
            )
    if step == 0:
        raise InvalidProgramError("a slice's step cannot be 0")
    return slice(start, stop, step)


def subscript(graph: Graph, indexed: Any, index: Any) -> Any:
    if isinstance(indexed, list | tuple) and type(index) in (int, slice):
        if type(index) is int:
            _check_index(index, len(indexed), f"a list of {len(indexed)} items")
        return indexed[index]
    x = as_node(as_dense(graph, indexed))
    items = [_as_item(graph, item) for item in (index if isinstance(index, tuple) else [index])]
    result = _index(x, items)
    if result.ndim > MAX_RANK:
        raise ShapeMismatchError(
            f"the result would have rank {result.ndim}; the limit is {MAX_RANK}"
        )
    return result


def _as_item(graph: Graph, item: Any) -> Any:
    if item is None or item is Ellipsis or type(item) in (int, slice):
        return item
    node = as_node(as_dense(graph, item))
    if isinstance(item, list | tuple) and not node.size:
        return cast(node, INT64)
    if node.dtype not in INTEGERS:
        fix = "to pick by a mask, use where" if node.dtype == BOOL else 'use astype(i, "int64")'
        raise IndexDtypeError(f"an index must be an integer, not {node.dtype}; {fix}")
    return node


def _index(x: Node, items: list[Any]) -> Node:
    named = sum(item is not None and item is not Ellipsis for item in items)
    ellipses = [at for at, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        raise InvalidProgramError("an index can have only one ...")
    if named > x.ndim:
        raise ShapeMismatchError(f"{named} indices are too many for shape {list(x.shape)}")
    # Beside a tensor, integers are advanced indices too. If those stand together their axes
    # replace them; otherwise they go first.
    advanced = [at for at, item in enumerate(items) if isinstance(item, Node | int)]
    together = bool(advanced) and advanced[-1] - advanced[0] + 1 == len(advanced)
    gap = ellipses[0] if ellipses else len(items)
    items = [*items[:gap], *[slice(None)] * (x.ndim - named), *items[gap + 1 :]]

    ranges: list[range] = []
    shape: list[int] = []
    tensors: dict[int, Node] = {}
    for item in items:
        if item is None:
            shape.append(1)
            continue
        axis = len(ranges)
        extent = x.shape[axis]
        if isinstance(item, int):
            _check_index(item, extent, f"axis {axis} of shape {list(x.shape)}")
            ranges.append(range(item % extent, item % extent + 1))
            continue
        if isinstance(item, Node):
            tensors[len(shape)] = checked_indices(item, extent, axis)
        ranges.append(range(extent)[item if isinstance(item, slice) else slice(None)])
        shape.append(len(ranges[-1]))
    basic = reshape(select_ranges(x, ranges), shape)
    if not tensors:
        return basic
    return take_jointly(
        basic, list(tensors), list(tensors.values()), min(tensors) if together else 0
    )


def _check_index(index: int, extent: int, place: str) -> None:
    if not -extent <= index < extent:
        raise ShapeMismatchError(f"index {quoted(index)} is out of range for {place}")
