"""Analyses of a sparse pattern: which entry of a result each stored entry belongs to.

All take time and memory that grow with the number of entries, not with the shape.
"""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from gradwire_ops.tensor.dense import Array, Shape
from gradwire_ops.tensor.dtypes import INT64, DType
from gradwire_ops.tensor.sparse import CooPattern, CsrPattern, Pattern

Axes = tuple[int, ...]
# Given `seen` and `keys`, it sets `seen[keys]`.
Mark = Callable[[Array, Array], None]

# NumPy indexes fastest with aligned intp; converting this many at a time keeps them in cache.
_CACHED_KEYS = 2**14


def flat_keys(pattern: Pattern, axes: Axes) -> Array:
    """Each entry's row-major position among `axes`, whose extents must fit one 64-bit key."""
    if len(axes) == 1 and is_stored_axis(pattern.layout, pattern.sparse_dim, axes[0]):
        return pattern.coordinates(axes[0])
    return pattern.analysis(("keys", axes), lambda: _ravel(*_columns(pattern, axes), pattern.nnz))


def is_stored_axis(layout: str, sparse_dim: int, axis: int) -> bool:
    """Whether the coordinates along `axis` are one of the index arrays as sent."""
    return layout == "coo" or axis == sparse_dim - 1


def is_row_axes(layout: str, sparse_dim: int, axes: Axes) -> bool:
    """Whether `axes` together number the rows of a CSR tensor."""
    return layout == "csr" and axes == tuple(range(sparse_dim - 1))


def _mark(seen: Array, keys: Array) -> None:
    for start in range(0, len(keys), _CACHED_KEYS):
        seen[keys[start : start + _CACHED_KEYS].astype(np.intp)] = True


def occupied_keys(pattern: Pattern, axes: Axes, mark: Mark = _mark) -> Array:
    """The distinct `flat_keys`, ascending. It takes a byte for each possible key."""

    def compute() -> Array:
        if isinstance(pattern, CsrPattern) and is_row_axes("csr", pattern.sparse_dim, axes):
            return np.flatnonzero(np.diff(pattern.row_offsets()))
        seen = np.zeros(prod(pattern.shape[axis] for axis in axes), bool)
        mark(seen, flat_keys(pattern, axes))
        return np.flatnonzero(seen)

    return pattern.analysis(("occupied", axes), compute)


def ranked(pattern: Pattern, axes: Axes) -> tuple[Array, list[Array]]:
    """Each entry's rank among the distinct coordinates along `axes`, and those coordinates."""

    def compute() -> tuple[Array, list[Array]]:
        columns, extents = _columns(pattern, axes)
        ranks, firsts = rank_of(columns, extents, pattern.nnz)
        narrow = pattern.index_dtype if pattern.nnz < 2**31 else INT64
        return ranks.astype(narrow), [column[firsts] for column in columns]

    return pattern.analysis(("ranked", axes), compute)


def sorted_pattern(
    layout: str, shape: Shape, columns: Sequence[Array], index_dtype: DType
) -> Pattern:
    """The pattern with these coordinates, which are in row-major order."""
    if layout == "coo":
        return CooPattern(shape, np.array(columns, index_dtype))
    batches, rows = (1, *shape)[-3:-1]
    keys = _ravel(columns[:-1], shape[:-1], len(columns[-1]))
    counts = np.bincount(keys, minlength=batches * rows).reshape(batches, rows)
    crow = np.zeros((batches, rows + 1), index_dtype)
    np.cumsum(counts, axis=1, out=crow[:, 1:])
    return CsrPattern(shape, crow.ravel(), columns[-1].astype(index_dtype))


def long_axes(shape: Shape, sparse_dim: int) -> Axes:
    """The sparse axes whose extent is not 1: all that two equivalent shapes must share."""
    return tuple(axis for axis in range(sparse_dim) if shape[axis] != 1)


def match(target: Pattern, source: Pattern) -> tuple[Array, Array]:
    """Keys for the entries of both that are equal where their coordinates are, or else -1.

    The shapes are equal but for axes of extent 1. The pattern with fewer sparse axes is the
    coarse one: key `k * width + i` is position `i` within its `k`-th entry, or rather within the
    first entry at that place. Its own keys are just `k`. With equal counts `source` is coarse.
    """
    sides = [_columns(side, long_axes(side.shape, side.sparse_dim)) for side in (target, source)]
    (target_columns, _), (source_columns, _) = sides
    if len(target_columns) == len(source_columns) and target.nnz == source.nnz:
        pairs = zip(target_columns, source_columns, strict=True)
        if all(np.array_equal(ours, theirs) for ours, theirs in pairs):
            return np.arange(target.nnz), np.arange(source.nnz)
    if len(source_columns) <= len(target_columns):
        coarse_keys, fine_keys = _join(source_columns, source.nnz, *sides[0], target.nnz)
        return fine_keys, coarse_keys
    return _join(target_columns, target.nnz, *sides[1], source.nnz)


def _join(
    coarse: list[Array], coarse_nnz: int, fine: list[Array], extents: Shape, fine_nnz: int
) -> tuple[Array, Array]:
    shared = len(coarse)
    together = [np.concatenate(pair) for pair in zip(coarse, fine, strict=False)]
    if prod(extents[:shared]) <= 2 * (coarse_nnz + fine_nnz):
        groups = _ravel(together, extents[:shared], coarse_nnz + fine_nnz)
        count = prod(extents[:shared])
    else:
        groups, firsts = rank_of(together, extents[:shared], coarse_nnz + fine_nnz)
        count = len(firsts)
    owner = np.full(count, -1)
    owner[groups[:coarse_nnz][::-1]] = np.arange(coarse_nnz)[::-1]
    owners = owner[groups[coarse_nnz:]]
    within = _ravel(fine[shared:], extents[shared:], fine_nnz)
    fine_keys = np.where(owners < 0, -1, owners * prod(extents[shared:]) + within)
    return owner[groups[:coarse_nnz]], fine_keys


def _columns(pattern: Pattern, axes: Axes) -> tuple[list[Array], Shape]:
    return [pattern.coordinates(axis) for axis in axes], tuple(pattern.shape[a] for a in axes)


def _ravel(columns: Sequence[Array], extents: Shape, count: int) -> Array:
    keys = np.zeros(count, INT64)
    for column, extent in zip(columns, extents, strict=True):
        keys *= extent
        keys += column
    return keys


def rank_of(columns: Sequence[Array], extents: Shape, count: int) -> tuple[Array, Array]:
    """Each coordinate's rank among the distinct ones, and one entry that has each rank."""
    if prod(extents) < 2**63:
        columns = [_ravel(columns, extents, count)]
    order = np.lexsort(columns[::-1]) if len(columns) > 1 else np.argsort(columns[0])
    starts = np.zeros(count, bool)
    starts[:1] = True
    for column in columns:
        in_order = column[order]
        starts[1:] |= in_order[1:] != in_order[:-1]
    ranks = np.empty(count, INT64)
    ranks[order] = np.cumsum(starts) - 1
    return ranks, order[starts]
