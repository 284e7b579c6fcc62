"""Chooses the passes that a sparse matrix is read from, and where each entry lies in them.

A forward pass seeds all the columns of one colour, and a reverse pass all the rows of one. Their
results stand one after another: the forward passes first.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gradwire_ops.backends.cpu.runtime.linker import Compiler
from gradwire_ops.sparsity.colouring import colour_columns
from gradwire_ops.sparsity.relations import Relation, lengths, row_numbers
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import INT64

# A Hessian's columns are put in tiers whose lengths differ by one of these factors.
_TIER_RATIOS = (4, 16, 256)


class Compression(NamedTuple):
    """A colour is -1 if it is not seeded. `places` follows the entries of the matrix."""

    column_colours: Array
    row_colours: Array
    places: Array


def passes_of(colours: Array) -> int:
    return 1 + int(colours.max(initial=-1))


def compress_jacobian(pattern: Relation, compiler: Compiler) -> Compression:
    """The longest rows are found in reverse and the rest forward, or the other way for columns."""
    by_column = pattern.T.tocsr()
    rows, columns = row_numbers(pattern), pattern.indices
    (by_rows, longest_row), (by_columns, longest_column) = map(_best_split, (pattern, by_column))
    if by_rows <= by_columns:
        is_forward = lengths(pattern)[rows] <= longest_row
    else:
        is_forward = lengths(by_column)[columns] > longest_column
    column_colours = colour_columns(_only(pattern, is_forward).T.tocsr(), compiler)
    row_colours = colour_columns(_only(pattern, ~is_forward), compiler)
    height, width = pattern.shape
    places = np.where(
        is_forward,
        column_colours[columns] * height + rows,
        passes_of(column_colours) * height + row_colours[rows] * width + columns,
    )
    return Compression(column_colours, row_colours, places)


def compress_hessian(pattern: Relation, compiler: Compiler) -> Compression:
    """An entry and its mirror image are read from one place, in the longer of their columns.

    So a column need differ in colour only from those of its tier, in rows of no higher tier.
    """
    rows, columns, size = row_numbers(pattern), pattern.indices, pattern.shape[0]
    tiers = min(_tierings(lengths(pattern)), key=lambda tiers: _least_colours(pattern, tiers))
    colours, of_rows, of_columns = np.full(size, -1), tiers[rows], tiers[columns]
    for tier in np.flatnonzero(np.bincount(tiers)):
        own = colour_columns(_only(pattern, (of_rows == tier) & (of_columns <= tier)), compiler)
        colours = np.where(own < 0, colours, passes_of(colours) + own)
    as_it_lies = (of_columns > of_rows) | ((of_columns == of_rows) & (columns <= rows))
    places = np.where(as_it_lies, colours[columns] * size + rows, colours[rows] * size + columns)
    return Compression(colours, np.full(0, -1), places)


def _best_split(pattern: Relation) -> tuple[int, int]:
    """The fewest colours that could do with long rows set apart, and the longest other row."""
    own = lengths(pattern)
    sizes = np.flatnonzero(np.bincount(own, minlength=1))
    # The longest row below each power of two.
    limits = sizes[np.flatnonzero(np.diff(np.frexp(sizes)[1], append=99))]
    found = [
        (int(limit + np.bincount(pattern[own > limit].indices).max(initial=0)), int(limit))
        for limit in {0, *limits}
    ]
    return min(found, key=lambda option: (option[0], -option[1]))


def _tierings(own: Array) -> Iterator[Array]:
    yield np.zeros(len(own), np.int8)
    shortest = max(1, int(np.median(own[own > 0]))) if own.any() else 1
    for ratio in _TIER_RATIOS:
        if own.max(initial=0) >= ratio * shortest:
            yield np.digitize(own, shortest * float(ratio) ** np.arange(1, 16)).astype(np.int8)


def _least_colours(pattern: Relation, tiers: Array) -> int:
    if not tiers.any():
        return int(lengths(pattern).max(initial=0))
    rows, of_columns = row_numbers(pattern), tiers[pattern.indices]
    is_read = tiers[rows] <= of_columns
    return sum(
        int(np.bincount(rows[is_read & (of_columns == tier)]).max(initial=0))
        for tier in np.flatnonzero(np.bincount(tiers))
    )


def _only(pattern: Relation, kept: Array) -> Relation:
    """Those of its entries."""
    if kept.all():
        return pattern
    pointers = np.concatenate([[0], np.cumsum(kept, dtype=INT64)])[pattern.indptr]
    entries = pattern.data[kept], pattern.indices[kept], pointers.astype(pattern.indptr.dtype)
    return type(pattern)(entries, shape=pattern.shape)
