"""Sums, products, extremes, and their running forms."""

from collections.abc import Callable, Sequence
from math import prod

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Sample
from gradwire_ops.catalog.declaring.families import (
    AXES,
    EVERY_LAYOUT,
    KEEPDIMS,
    REDUCTION_SAMPLES,
    Family,
    finish_reduction,
)
from gradwire_ops.catalog.declaring.operands import (
    Dense,
    Value,
    as_node,
    checked_axis,
    reduction_axes,
)
from gradwire_ops.catalog.numerics.means import mean, sparse_mean
from gradwire_ops.catalog.numerics.products import product, running_product
from gradwire_ops.catalog.ops.conversions import astype
from gradwire_ops.catalog.ops.exponentials import logaddexp
from gradwire_ops.errors import ShapeMismatchError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import equal, isnan, truth, where
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.joining import concat
from gradwire_ops.primitives.reductions import cumsum, max_over, min_over
from gradwire_ops.primitives.sparse import SparseNode, sparse_sum
from gradwire_ops.primitives.views import (
    pad_axis,
    positions,
    reshape,
    resized,
    slice_axis,
    sum_over,
    transpose,
)
from gradwire_ops.tensor.dense import reduced_shape
from gradwire_ops.tensor.dtypes import ALL, INEXACT, INT64, UINT64, UNSIGNED, DType

family = Family("Reductions and scans")

Axes = tuple[int, ...]
Extremum = Callable[[Node, Axes], Node]

_DTYPE = Attr("dtype", attrs.DTYPE, "convert x to this dtype first", None)
_ONE_AXIS = Attr("axis", attrs.INTEGER, "the axis; null flattens x first", None)
_EMPTY_LANES = Sample({"x": (2, 0)}, {"axis": 1})
_SCANS = Sample({"x": (2, 3)}), Sample({"x": (7, 2)}, {"axis": 0}), _EMPTY_LANES


def accumulable(x: Node, dtype: DType | None) -> Node:
    if dtype is not None:
        return astype(x, dtype)
    return x if x.dtype in INEXACT else cast(x, UINT64 if x.dtype in UNSIGNED else INT64)


def _sum(x: Value, axis: Sequence[int] | None, keepdims: bool, dtype: DType | None) -> Value:
    axes = reduction_axes(axis, len(x.shape))
    if isinstance(x, SparseNode):
        return sparse_sum(x.with_carrier(accumulable(x.carrier, dtype)), axes, keepdims)
    return finish_reduction(sum_over(accumulable(as_node(x), dtype), axes), axes, keepdims)


def _mean(x: Value, axis: Sequence[int] | None, keepdims: bool) -> Value:
    axes = reduction_axes(axis, len(x.shape))
    if isinstance(x, SparseNode):
        return sparse_mean(x, axes, keepdims)
    return finish_reduction(mean(as_node(x, floating=True), axes), axes, keepdims)


def _prod(x: Node, axes: Axes, dtype: DType | None) -> Node:
    x = accumulable(x, dtype)
    if len(axes) == 1:
        return product(x, axes[0])
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    count = prod(x.shape[axis] for axis in axes)
    lanes = reshape(transpose(x, [*kept, *axes]), (*(x.shape[axis] for axis in kept), count))
    return reshape(product(lanes, len(kept)), reduced_shape(x.shape, axes))


def _of_something(name: str, extremum: Extremum) -> Extremum:
    def checked(x: Node, axes: Axes) -> Node:
        for axis in axes:
            if not x.shape[axis]:
                raise ShapeMismatchError(
                    f"{name} of no elements is undefined: axis {axis} of {list(x.shape)} is empty",
                    "inputs.x",
                )
        return extremum(x, axes)

    return checked


def _lane(x: Node, axis: int | None) -> tuple[Node, int]:
    if axis is None or not x.ndim:
        return reshape(x, (x.size,)), checked_axis(axis or 0, 1)
    return x, checked_axis(axis, x.ndim)


def _running_logsumexp(x: Node, axis: int) -> Node:
    """Of the pairs first, and then of what lies between. No scale would suit a whole lane."""
    length = x.shape[axis]
    if length < 2:
        return x
    evens, odds = (slice_axis(x, axis, first, None, 2) for first in (0, 1))
    pairs = _running_logsumexp(logaddexp(slice_axis(evens, axis, 0, length // 2), odds), axis)
    later = logaddexp(
        slice_axis(pairs, axis, 0, (length - 1) // 2), slice_axis(evens, axis, 1, None)
    )
    halves = concat([slice_axis(x, axis, 0, 1), later], axis), pad_axis(pairs, axis, 0, length % 2)
    columns = [reshape(half, resized(half.shape, axis, half.shape[axis], 1)) for half in halves]
    woven = reshape(concat(columns, axis + 1), resized(x.shape, axis, length + length % 2))
    return slice_axis(woven, axis, 0, length)


def _logcumsumexp(x: Dense, axis: int | None) -> Node:
    result = _running_logsumexp(*_lane(as_node(x, floating=True), axis))
    return result if axis is None else reshape(result, x.shape)


def _position_of(name: str, extremum: Extremum, word: str) -> None:
    def build(x: Dense, axis: int | None, keepdims: bool) -> Node:
        lanes, along = _lane(as_node(x), axis)
        found = equal(lanes, _of_something(name, extremum)(lanes, (along,))) | isnan(lanes)
        index = positions(x.graph, lanes.shape, along)
        first = min_over(where(found, index, 2**63 - 1), (along,))
        if lanes.shape != x.shape:
            return reshape(first, (1,) * len(x.shape) if keepdims else ())
        return finish_reduction(first, (along,), keepdims)

    family.add(
        name,
        f"The index of the first {word} element, or of the first NaN.",
        build,
        samples=(Sample({"x": (2, 3)}), Sample({"x": (3, 4)}, {"axis": 0}), Sample({"x": ()})),
        attrs=(_ONE_AXIS, KEEPDIMS),
        differentiable=False,
    )


def _scan(name: str, summary: str, function: Callable[[Node, int], Node]) -> None:
    def build(x: Dense, axis: int | None, dtype: DType | None) -> Node:
        result = function(*_lane(accumulable(as_node(x), dtype), axis))
        return result if axis is None else reshape(result, x.shape)

    family.add(name, summary, build, samples=_SCANS, attrs=(_ONE_AXIS, _DTYPE), dtypes=ALL)


family.add(
    "sum",
    "The sum, of a dense or sparse tensor. It has a gradient for every dtype.",
    _sum,
    samples=(*REDUCTION_SAMPLES, _EMPTY_LANES),
    attrs=(AXES, KEEPDIMS, _DTYPE),
    dtypes=ALL,
    layouts=EVERY_LAYOUT,
    differentiates_integers=True,
)
family.add(
    "mean",
    "The mean. For a sparse tensor it counts the zeros that are not stored.",
    _mean,
    samples=REDUCTION_SAMPLES,
    attrs=(AXES, KEEPDIMS),
    dtypes=ALL,
    layouts=EVERY_LAYOUT,
)
family.reduction(
    "prod",
    "The product.",
    _prod,
    floating=False,
    attrs=(_DTYPE,),
    samples=(_EMPTY_LANES,),
    dtypes=ALL,
)
for _name, _word, _extremum in [("max", "largest", max_over), ("min", "smallest", min_over)]:
    family.reduction(
        _name,
        f"The {_word} element. Ties share the gradient evenly; with a NaN nothing gets any.",
        _of_something(_name, _extremum),
        floating=False,
    )
    _position_of(f"arg{_name}", _extremum, _word)
for _name, _summary, _function in [
    ("any", "Whether any element is nonzero.", lambda x, axes: sum_over(truth(x), axes)),
    ("all", "Whether every element is nonzero.", lambda x, axes: ~sum_over(~truth(x), axes)),
]:
    family.reduction(_name, _summary, _function, floating=False, dtypes=ALL, differentiable=False)
_scan("cumsum", "The running sum.", cumsum)
_scan("cumprod", "The running product.", running_product)
family.add(
    "logcumsumexp", "The running logsumexp.", _logcumsumexp, samples=_SCANS, attrs=(_ONE_AXIS,)
)
