"""Sparse matrices of bool, made within a budget. Row i is the set of columns that i relates to."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from gradwire_ops.sparsity.meter import Meter
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import INT32, INT64, DType

Relation: TypeAlias = Any  # A `csr_array` with no duplicates. Its columns need not be sorted.

# Some hundredths of a second, between two looks at the deadline and the budget.
_STEPS_AT_ONCE = 2**23
_BYTES_PER_PAIR = 40
# BLAS takes this many steps in the time of one between sparse matrices.
_DENSE_SPEED = 32


def index_dtype(*extents: int) -> DType:
    return INT32 if max(extents) < 2**31 else INT64


def lengths(relation: Relation) -> Array:
    return np.asarray(np.diff(relation.indptr))


def row_numbers(relation: Relation) -> Array:
    """Of each entry."""
    rows = relation.shape[0]
    return np.repeat(np.arange(rows, dtype=index_dtype(rows)), lengths(relation))


def nothing(shape: tuple[int, int]) -> Relation:
    return sparse.csr_array(shape, dtype=bool)


def from_pairs(
    pairs: Iterable[tuple[Array, Array]], shape: tuple[int, int], meter: Meter
) -> Relation:
    """Each is rows and columns that broadcast together. Those with a -1 are left out."""
    sides = [np.broadcast_arrays(*pair) for pair in pairs]
    meter.reserve(_BYTES_PER_PAIR * sum(rows.size for rows, _ in sides) + 8 * shape[0])
    dtype = index_dtype(*shape)
    rows, columns = (
        np.concatenate(side, axis=None, dtype=dtype) for side in zip(*sides, strict=True)
    )
    if min(rows.min(initial=0), columns.min(initial=0)) < 0:
        kept = (rows >= 0) & (columns >= 0)
        rows, columns = rows[kept], columns[kept]
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)


def steps_of_product(left: Relation, right: Relation) -> int:
    return int(lengths(right)[left.indices].sum(dtype=INT64))


def product(left: Relation, right: Relation, meter: Meter) -> Relation:
    """One that cannot fit is refused at once, or as soon as some of its rows show that."""
    terms, filled = lengths(right)[left.indices], np.flatnonzero(lengths(left))
    if not len(filled):
        return nothing((left.shape[0], right.shape[1]))
    # A union is no smaller than its largest set.
    least = np.maximum.reduceat(terms, left.indptr[filled])
    meter.reserve_entries(expected := int(least.sum(dtype=INT64)))
    steps = np.cumsum(np.add.reduceat(terms, left.indptr[filled], dtype=INT64))
    (height, inner), width = left.shape, right.shape[1]
    if steps[-1] > _STEPS_AT_ONCE and height * inner * width < _DENSE_SPEED * steps[-1]:
        return _dense_product(left, right, meter)
    at_once = max(_STEPS_AT_ONCE, right.shape[1])
    cuts = np.unique([0, *np.searchsorted(steps, np.arange(0, steps[-1], at_once)), len(filled)])
    bounds, blocks = np.concatenate([[0], filled[1:], [left.shape[0]]]), []
    for first, stop in pairwise(cuts):
        rows = left if len(cuts) == 2 else left[bounds[first] : bounds[stop]]
        blocks.append(rows @ right)
        expected += blocks[-1].nnz - int(least[first:stop].sum(dtype=INT64))
        meter.reserve_entries(expected)
    return stacked(blocks)


def _dense_product(left: Relation, right: Relation, meter: Meter) -> Relation:
    (height, inner), width = left.shape, right.shape[1]
    at_once = max(1, _DENSE_SPEED * _STEPS_AT_ONCE // (inner * width))
    meter.reserve(5 * (inner * width + at_once * (inner + width)))
    table, blocks = right.toarray().astype(np.float32), []
    for first in range(0, height, at_once):
        counts = left[first : first + at_once].toarray().astype(np.float32) @ table
        blocks.append(sparse.csr_array(counts > 0))
        meter.reserve_entries(sum(block.nnz for block in blocks))
    return stacked(blocks)


def stacked(relations: Sequence[Relation]) -> Relation:
    return relations[0] if len(relations) == 1 else sparse.vstack(relations, format="csr")


class Union:
    """Adds relations of like sizes first, so that many small ones do not each cost the whole."""

    def __init__(self, shape: tuple[int, int], meter: Meter) -> None:
        self._shape, self._meter = shape, meter
        self._stack: list[Relation] = []

    def add(self, relation: Relation) -> None:
        stack = self._stack
        stack.append(self._meter.counted(relation))
        while len(stack) > 1 and stack[-2].nnz <= 2 * stack[-1].nnz:
            self._add_last_two()

    def total(self) -> Relation:
        while len(self._stack) > 1:
            self._add_last_two()
        return self._stack[0] if self._stack else nothing(self._shape)

    def _add_last_two(self) -> None:
        one, other = self._stack.pop(), self._stack.pop()
        self._meter.reserve_entries(max(one.nnz, other.nnz))
        self._stack.append(self._meter.counted(one + other))


def running(relation: Relation, lanes: Array, meter: Meter) -> Relation:
    """Each row, with the columns of all earlier rows in its lane. The lanes are of one length."""
    order = np.argsort(lanes, kind="stable")
    length, by_column = len(lanes) // (1 + int(lanes.max())), relation[order].T.tocsr()
    columns, places = row_numbers(by_column), by_column.indices.astype(INT64)
    is_first = np.ones(len(places), bool)
    is_first[1:] = (np.diff(columns) > 0) | (np.diff(places // length) > 0)
    firsts = places[is_first]
    counts = length - firsts % length
    meter.reserve_entries(int(counts.sum()))
    later = np.repeat(firsts, counts) + counting_within(counts)
    return from_pairs([(order[later], np.repeat(columns[is_first], counts))], relation.shape, meter)


def counting_within(counts: Array) -> Array:
    """0 up to each count, one after another."""
    starts = np.cumsum(counts) - counts
    return np.asarray(np.arange(counts.sum()) - np.repeat(starts, counts))
