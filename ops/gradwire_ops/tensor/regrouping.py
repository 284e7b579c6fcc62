"""The one analysis behind every sparse result that regroups the entries of its operands."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from gradwire_ops.tensor.dense import Array, Shape
from gradwire_ops.tensor.dtypes import INT64, DType
from gradwire_ops.tensor.sparse import CooPattern, Pattern
from gradwire_ops.tensor.structure import flat_keys, rank_of, sorted_pattern

# Each place once: in the order of first mention; sorted; or sorted, if every operand has it.
Keep: TypeAlias = Literal["first", "any", "all"]


def regrouped(
    patterns: Sequence[Pattern], keep: Keep, layout: str, index_dtype: DType
) -> tuple[Pattern, list[Array]]:
    """The result's pattern, and for each operand which of its entries each goes to, or -1."""
    first = patterns[0]
    is_as_wanted = (first.layout, first.index_dtype) == (layout, index_dtype)
    if is_as_wanted and _is_coalesced(first) and all(map(first.same_entries, patterns[1:])):
        return first, [np.arange(first.nnz)] * len(patterns)
    if len(patterns) > 1:
        found, ids = _regroup(patterns, keep, layout, index_dtype)
    else:
        key = "regrouped", keep, layout, index_dtype
        found, ids = first.analysis(key, lambda: _regroup(patterns, keep, layout, index_dtype))
    return (first, [np.arange(first.nnz)]) if found is None else (found, ids)


def reshaped(pattern: Pattern, shape: Shape, sparse_dim: int, index_dtype: DType) -> Pattern:
    """The entries keep their order."""
    keys, columns = flat_keys(pattern, tuple(range(pattern.sparse_dim))).astype(INT64), []
    for extent in reversed(shape[:sparse_dim]):
        keys, column = np.divmod(keys, max(extent, 1))
        columns.append(column)
    return CooPattern(shape, np.array(columns[::-1], index_dtype))


def _is_coalesced(pattern: Pattern) -> bool:
    def compute() -> bool:
        rises = np.zeros(max(pattern.nnz - 1, 0), bool)
        for axis in reversed(range(pattern.sparse_dim)):
            column = pattern.coordinates(axis)
            rises = (column[1:] > column[:-1]) | (rises & (column[1:] == column[:-1]))
        return bool(rises.all())

    return pattern.analysis("is_coalesced", compute)


def _regroup(
    patterns: Sequence[Pattern], keep: Keep, layout: str, index_dtype: DType
) -> tuple[Pattern | None, list[Array]]:
    """`None` stands for the first pattern itself, which an analysis must not keep alive."""
    first, edges = patterns[0], np.cumsum([pattern.nnz for pattern in patterns])
    axes = range(first.sparse_dim)
    columns = [np.concatenate([pattern.coordinates(axis) for pattern in patterns]) for axis in axes]
    ranks, entries = rank_of(columns, first.shape[: first.sparse_dim], int(edges[-1]))
    if keep == "first" and len(entries) == first.nnz:
        return None, []
    kept, renumbered = np.arange(len(entries)), np.full(len(entries), -1)
    if keep == "first":
        np.minimum.at(entries, ranks, np.arange(len(ranks)))
        kept = np.argsort(entries)
    elif keep == "all":
        counts = (np.bincount(own, minlength=len(entries)) for own in np.split(ranks, edges[:-1]))
        kept = np.flatnonzero(np.all(list(counts), axis=0))
    renumbered[kept] = np.arange(len(kept))
    ids = np.split(renumbered[ranks], edges[:-1])
    if not columns:  # Every axis is dense.
        return CooPattern(first.shape, np.empty((0, len(kept)), index_dtype)), ids
    return sorted_pattern(
        layout, first.shape, [x[entries[kept]] for x in columns], index_dtype
    ), ids
