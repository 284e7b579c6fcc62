"""Diagonals, triangles, and products of vectors."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Sample
from gradwire_ops.catalog.declaring.families import Family, X, Y, without
from gradwire_ops.catalog.declaring.operands import Dense, as_node, checked_axes, unify
from gradwire_ops.catalog.ops.reductions import accumulable
from gradwire_ops.errors import ShapeMismatchError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.joining import concat
from gradwire_ops.primitives.matmul import matmul
from gradwire_ops.primitives.matrices import rows_and_columns
from gradwire_ops.primitives.views import (
    place_at_ranges,
    reshape,
    select_ranges,
    slice_axis,
    sum_over,
    transpose,
)
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import ALL

family = Family("Linear algebra")

AxisLists = tuple[tuple[int, ...], ...]


def _check_matrix(name: str, x: Node) -> None:
    if x.ndim < 2:
        raise ShapeMismatchError(f"{name} needs at least two axes, not {list(x.shape)}", "inputs.x")


def _diagonal_places(rows: int, columns: int, offset: int) -> range:
    """In the flattened matrix."""
    count = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    first = (offset if offset > 0 else -offset * columns) if count else 0
    return range(first, first + count * (columns + 1), columns + 1)


def _diagonal(x: Node, offset: int, name: str = "diagonal") -> Node:
    _check_matrix(name, x)
    *batch, rows, columns = x.shape
    flat = reshape(x, (*batch, rows * columns))
    return select_ranges(flat, [*map(range, batch), _diagonal_places(rows, columns, offset)])


def _trace(x: Node, offset: int) -> Node:
    entries = accumulable(_diagonal(x, offset, "trace"), None)
    return reshape(sum_over(entries, [x.ndim - 2]), x.shape[:-2])


def _diag(x: Node, k: int) -> Node:
    if x.ndim == 2:
        return _diagonal(x, k)
    if x.ndim != 1:
        raise ShapeMismatchError(
            f"diag takes a vector or a matrix, not {list(x.shape)}; diagonal takes a batch",
            "inputs.x",
        )
    order = x.size + abs(k)
    return reshape(
        place_at_ranges(x, [_diagonal_places(order, order, k)], (order**2,)), (order, order)
    )


def _triangle(name: str, x: Node, k: int) -> Node:
    _check_matrix(name, x)
    row, column = rows_and_columns(x.graph, x.shape)
    return where(column - row <= k if name == "tril" else column - row >= k, x, 0)


def _outer(x: Node, y: Node) -> Node:
    return reshape(x, (x.size, 1)) * reshape(y, (1, y.size))


def _cross(x: Node, y: Node) -> Node:
    if x.shape[-1:] != (3,) or y.shape[-1:] != (3,):
        raise ShapeMismatchError(
            f"cross needs a last axis of 3, but the shapes are {list(x.shape)} and {list(y.shape)}"
        )
    a, b = ([slice_axis(v, v.ndim - 1, at, at + 1) for at in range(3)] for v in (x, y))
    parts = [a[at - 2] * b[at - 1] - a[at - 1] * b[at - 2] for at in range(3)]
    return concat(parts, parts[0].ndim - 1)


def _contracted(name: str, x: Node, y: Node, of_x: Shape, of_y: Shape) -> Node:
    inner, theirs = ([side.shape[axis] for axis in axes] for side, axes in [(x, of_x), (y, of_y)])
    if inner != theirs:
        raise ShapeMismatchError(
            f"{name} sums over axes {list(of_x)} of {list(x.shape)} and {list(of_y)} of "
            f"{list(y.shape)}, whose extents must be equal"
        )
    rows, columns = without(x.shape, of_x), without(y.shape, of_y)
    left = transpose(x, [*without(tuple(range(x.ndim)), of_x), *of_x])
    right = transpose(y, [*of_y, *without(tuple(range(y.ndim)), of_y)])
    matrices = (
        reshape(left, (prod(rows), prod(inner))),
        reshape(right, (prod(inner), prod(columns))),
    )
    return reshape(matmul(*matrices), (*rows, *columns))


def _dot(x: Node, y: Node) -> Node:
    return (
        _contracted("dot", x, y, (x.ndim - 1,), (max(y.ndim - 2, 0),))
        if x.ndim and y.ndim
        else x * y
    )


def _tensordot(x: Node, y: Node, axes: int | AxisLists) -> Node:
    if isinstance(axes, int):
        if axes > min(x.ndim, y.ndim):
            raise ShapeMismatchError(
                f"axes is {axes}, but the shapes are {list(x.shape)} and {list(y.shape)}",
                "attrs.axes",
            )
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    of_x, of_y = (
        checked_axes(own, side.ndim, "axes") for own, side in zip(axes, (x, y), strict=True)
    )
    return _contracted("tensordot", x, y, of_x, of_y)


def _of_one(
    name: str, summary: str, function: Callable[..., Node], attr: str, *shapes: Shape
) -> None:
    family.add(
        name,
        summary,
        lambda x, **given: function(as_node(x), **given),
        samples=[
            Sample({"x": shape}, {attr: k}) for shape, k in zip(shapes, (0, 1, -1, 0), strict=True)
        ],
        attrs=(Attr(attr, attrs.INTEGER, "how far the diagonal lies above the main one", 0),),
        dtypes=ALL,
    )


def _of_two(
    name: str, summary: str, function: Callable[..., Node], *samples: Any, **more: Any
) -> None:
    def build(x: Dense, y: Dense, **given: Any) -> Node:
        return function(*unify([x, y]), **given)

    drawn = [Sample({"x": x, "y": y}, *given) for x, y, *given in samples]
    family.add(name, summary, build, (X, Y), drawn, **{"dtypes": ALL, **more})


_MATRICES = (3, 3), (2, 2, 3), (3, 2), (0, 2)

_of_one("trace", "The sum of a diagonal of the last two axes.", _trace, "offset", *_MATRICES)
_of_one("diagonal", "A diagonal of the last two axes.", _diagonal, "offset", *_MATRICES)
_of_one(
    "diag",
    "A matrix's diagonal, or the matrix with a vector as its diagonal.",
    _diag,
    "k",
    (3, 3),
    (3,),
    (3, 2),
    (0,),
)
for _name, _side in [("tril", "above"), ("triu", "below")]:
    _of_one(
        _name,
        f"x with zeros {_side} a diagonal of the last two axes.",
        partial(_triangle, _name),
        "k",
        *_MATRICES,
    )
_of_two(
    "outer",
    "Each element of x times each of y. Both are flattened.",
    _outer,
    ((3,), (2,)),
    ((0,), (2,)),
)
_of_two(
    "cross",
    "The cross product along the last axis. The others broadcast.",
    _cross,
    ((2, 3), (3,)),
    ((3,), (3,)),
    dtypes=ALL[1:],
)
_of_two(
    "dot",
    "As in NumPy: the sum over the last axis of x and the second-last, or only, axis of y.",
    _dot,
    *(((2, 3), (3,)), ((3,), (3,)), ((2, 3), (2, 3, 2)), ((), (2,)), ((0,), (0,))),
)
_of_two(
    "tensordot",
    "The sum of products over pairs of axes.",
    _tensordot,
    ((2, 3, 2), (3, 2)),
    ((2, 3), (2, 2), {"axes": [[0], [-1]]}),
    ((2,), (3,), {"axes": 0}),
    attrs=(
        Attr(
            "axes", attrs.CONTRACTED, "so many last axes of x and first of y, or a list for each", 2
        ),
    ),
)
