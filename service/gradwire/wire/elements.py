"""The items of a list as an array, a slice at a time, with nothing guessed."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gradwire.wire.budget import Reading, let_others_run
from gradwire.wire.json.decimals import narrow, odd_double
from gradwire_ops.errors import InvalidTensorError, quoted
from gradwire_ops.tensor import dtypes
from gradwire_ops.tensor.dense import MAX_RANK, Array, BareList, Shape, check_dense_shape
from gradwire_ops.tensor.dtypes import BOOL, FLOAT64, INT64, DType

NON_FINITE = {text: float(text) for text in ("NaN", "Infinity", "-Infinity", "Inf", "-Inf")}
# A complex element is one list deeper.
MAX_DEPTH = MAX_RANK + 1
EXACT_IN_A_FLOAT = 2**53


class Items(NamedTuple):
    """A nested list: the length at each depth, and its leaves in order, in slices."""

    shape: Shape
    slices: Iterable[list[Any]]


def ragged() -> InvalidTensorError:
    return InvalidTensorError(
        "the list is ragged or holds something other than numbers: "
        "lists at one depth must all have the same length, with numbers only in the deepest"
    )


def too_deep() -> InvalidTensorError:
    return InvalidTensorError(f"the list is nested deeper than the rank limit of {MAX_RANK}")


def typed_array(items: Items, dtype: DType, shape: Shape | None, reading: Reading) -> Array:
    """`items` are flat, or nested as `shape` is. With no `shape`, the nesting gives it."""
    written = items.shape
    if dtype.kind == "c" and 0 not in written:
        if written[-1:] != (2,):
            raise InvalidTensorError(
                f"each {dtype} element is written [re, im], but data has shape {list(written)}"
            )
        written = written[:-1]
    shape = check_dense_shape(written if shape is None else shape)
    size = math.prod(shape)
    # Nesting cannot show the extents that follow a 0.
    nested = shape[: shape.index(0) + 1] if 0 in shape else shape
    if written not in (nested, (size,)) and (written, size) != ((), 1):
        pairs = " of [re, im] pairs" if dtype.kind == "c" else ""
        raise InvalidTensorError(
            f"shape {list(shape)} needs a flat list{pairs} of length {size}, or one nested "
            f"to that shape, but data has shape {list(written)}"
        )
    reading.reserve(size * dtype.itemsize)
    array = np.empty(size, dtype)
    parts = array.view(dtypes.component(dtype))
    start = 0
    for leaves in items.slices:
        parts[start : start + len(leaves)] = _convert(leaves, parts.dtype, start)
        start += len(leaves)
    return array.reshape(shape)


def bare_array(items: Items, reading: Reading) -> Array | BareList:
    """A list with no dtype: booleans, or numbers."""
    shape = check_dense_shape(items.shape)
    reading.reserve(2 * FLOAT64.itemsize * math.prod(shape))  # The join, and slices or a cast.
    parts: list[Array] = []
    start = 0
    booleans = False
    for leaves in items.slices:
        kinds = set(map(type, leaves))
        booleans = booleans if start else kinds == {bool}
        if (bool in kinds and not booleans) or (booleans and kinds != {bool}):
            raise InvalidTensorError("the list mixes booleans with other values; write one kind")
        whole = kinds == {int} and min(leaves) >= -(2**63) and max(leaves) < 2**63
        parts.append(_convert(leaves, BOOL if booleans else INT64 if whole else FLOAT64, start))
        start += len(leaves)
    array = np.concatenate(parts).reshape(shape) if start else np.empty(shape, INT64)
    return array if booleans else BareList(array)


def bare_scalar(value: object) -> Array | int | float:
    if isinstance(value, bool):
        return np.array(value)
    if isinstance(value, int | float):
        _as_float(value, 0)
        return value
    if isinstance(value, str) and value in NON_FINITE:
        return NON_FINITE[value]
    raise InvalidTensorError(
        f"{quoted(value)} is not a tensor: send a number, a list, or a map of dtype, shape and data"
    )


def _convert(leaves: list[Any], dtype: DType, start: int) -> Array:
    """Each branch converts plain items in bulk, and goes one by one only for the rest."""
    if start:
        let_others_run()
    kinds = set(map(type, leaves))
    if dtype == BOOL:
        if kinds != {bool}:
            leaves = [_as_bool(leaf, at) for at, leaf in enumerate(leaves, start)]
        return np.array(leaves, BOOL)
    try:
        if dtype in dtypes.INTEGERS and kinds <= {int}:
            return np.array(leaves, dtype)
        if dtype in dtypes.FLOATS and kinds <= {int, float}:
            return _narrowed(np.array(leaves, FLOAT64), leaves, dtype)
    except OverflowError:
        pass  # The loops below find which item it was.
    if dtype in dtypes.FLOATS:
        floats = [_as_float(leaf, at) for at, leaf in enumerate(leaves, start)]
        return _narrowed(np.array(floats, FLOAT64), leaves, dtype)
    low, high = dtypes.extremes(dtype)
    integers = [_as_integer(leaf, at) for at, leaf in enumerate(leaves, start)]
    for at, integer in enumerate(integers, start):
        if not low <= integer <= high:
            raise _bad_item(integer, at, f"{dtype} holds {low} to {high}")
    return np.array(integers, dtype)


def _narrowed(doubles: Array, leaves: list[Any], dtype: DType) -> Array:
    """An integer that float64 has rounded could round the other way a second time."""
    for at in np.flatnonzero(np.abs(doubles) > 2.0**53) if dtype != FLOAT64 else ():
        if type(leaves[at]) is int:
            doubles[at] = odd_double(leaves[at])
    return narrow(doubles, dtype)


def _as_bool(leaf: object, at: int) -> bool:
    if leaf not in (0, 1):
        raise _bad_item(leaf, at, "a bool is true, false, 0 or 1")
    return bool(leaf)


def _as_integer(leaf: object, at: int) -> int:
    if type(leaf) is int:
        return leaf
    if type(leaf) is not float or not leaf.is_integer():
        raise _bad_item(leaf, at, "an integer dtype takes whole numbers only")
    if abs(leaf) >= EXACT_IN_A_FLOAT:
        raise _bad_item(leaf, at, "it may have lost digits; write it with no point or exponent")
    return int(leaf)


def _as_float(leaf: object, at: int) -> float:
    if type(leaf) is str and leaf in NON_FINITE:
        return NON_FINITE[leaf]
    if isinstance(leaf, bool) or not isinstance(leaf, int | float):
        raise _bad_item(leaf, at, 'a float is a number, "NaN", "Infinity" or "-Infinity"')
    try:
        return float(leaf)
    except OverflowError:
        raise _bad_item(leaf, at, "that is beyond the range of float64") from None


def _bad_item(leaf: object, at: int, rule: str) -> InvalidTensorError:
    if isinstance(leaf, list):
        return ragged()
    return InvalidTensorError(f"item {at} is {'null' if leaf is None else quoted(leaf)}; {rule}")
