"""Decompositions of tiny matrices by plane rotations. An entry is a node that spans the batch."""

from collections.abc import Sequence
from itertools import combinations
from typing import TypeAlias

from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import copysign, equal, sqrt, where
from gradwire_ops.primitives.joining import concat
from gradwire_ops.primitives.views import matrix_transpose, reshape, select_ranges

# Rows of entries, each of shape [1, the batch's size].
_Matrix: TypeAlias = list[list[Node]]
# A cosine and a sine.
_Turn: TypeAlias = tuple[Node, Node]

# By the order. Each sweep squares what is left beside the diagonal.
_SWEEPS = {1: 0, 2: 2, 3: 6}
LARGEST_ORDER = max(_SWEEPS)


def eigh(x: Node) -> list[Node]:
    """Jacobi's method, on the lower triangle."""
    given = _entries(x)
    order = range(len(given))
    a, vectors = [[given[max(i, j)][min(i, j)] for j in order] for i in order], _identity(given)
    for p, q in [*combinations(order, 2)] * _SWEEPS[len(a)]:
        slope, turn = _diagonalising(a[p][p], a[p][q], a[q][q])
        a[p][p], a[q][q] = a[p][p] - slope * a[p][q], a[q][q] + slope * a[p][q]
        a[p][q] = a[q][p] = slope.filled(0)
        for other in set(order) - {p, q}:
            a[p][other], a[q][other] = a[other][p], a[other][q] = _turned(
                turn, a[p][other], a[q][other]
            )
        _turn_rows(vectors, p, q, turn)
    rows = _sorted([[a[at][at], *vectors[at]] for at in order])
    return [
        _packed([[row[0] for row in rows]], x),
        _packed(_transposed([row[1:] for row in rows]), x),
    ]


def svd(x: Node) -> list[Node]:
    """Of a square matrix. One rotation makes a block symmetric, and a second diagonal."""
    a = _entries(x)
    order, left, right = range(len(a)), _identity(a), _identity(a)
    for p, q in [*combinations(order, 2)] * _SWEEPS[len(a)]:
        turn = _aligning(a[p][p] * 0.5 + a[q][q] * 0.5, a[q][p] * 0.5 - a[p][q] * 0.5)
        for rows in (a, left):
            _turn_rows(rows, p, q, turn)
        _, turn = _diagonalising(a[p][p], a[p][q], a[q][q])
        _turn_rows(a, p, q, turn)
        a = _transposed(a)
        for rows in (a, left, right):
            _turn_rows(rows, p, q, turn)
        a = _transposed(a)
        a[p][q] = a[q][p] = a[p][q].filled(0)
    signed = [[copysign(1, a[at][at]) * entry for entry in left[at]] for at in order]
    rows = _sorted([[abs(a[at][at]), *signed[at], *right[at]] for at in order])[::-1]
    u, vh = _transposed([row[1 : len(a) + 1] for row in rows]), [row[len(a) + 1 :] for row in rows]
    return [_packed(part, x) for part in ([[row[0] for row in rows]], u, vh)]


def qr(x: Node) -> list[Node]:
    """Givens' method, for a matrix with no more columns than rows."""
    r = _entries(x)
    columns, q = len(r[0]), _identity(r)
    for p, below in combinations(range(len(r)), 2):
        if p < columns:
            turn = _aligning(r[p][p], r[below][p])
            for rows in (r, q):
                _turn_rows(rows, p, below, turn)
            r[below][p] = r[p][p].filled(0)
    return [_packed(_transposed(q[:columns]), x), _packed(r[:columns], x)]


def _aligning(along: Node, across: Node) -> _Turn:
    """The rotation that leaves nothing of `across`."""
    size = where(abs(along) < abs(across), abs(across), abs(along))
    cosine, sine = where(equal(size, 0), 1, along / size), where(equal(size, 0), 0, across / size)
    length = sqrt(cosine * cosine + sine * sine)
    return cosine / length, -sine / length


def _diagonalising(first: Node, between: Node, second: Node) -> tuple[Node, _Turn]:
    """The smaller rotation that does it, and its tangent."""
    ratio = (second * 0.5 - first * 0.5) / between
    slope = where(equal(between, 0), 0, copysign(1, ratio) / (abs(ratio) + sqrt(ratio * ratio + 1)))
    cosine = 1 / sqrt(slope * slope + 1)
    return slope, (cosine, slope * cosine)


def _turned(turn: _Turn, first: Node, second: Node) -> tuple[Node, Node]:
    cosine, sine = turn
    return cosine * first - sine * second, sine * first + cosine * second


def _turn_rows(a: _Matrix, p: int, q: int, turn: _Turn) -> None:
    a[p], a[q] = _transposed([_turned(turn, *pair) for pair in zip(a[p], a[q], strict=True)])


def _sorted(rows: _Matrix) -> _Matrix:
    """By their first entries."""
    for p, q in combinations(range(len(rows)), 2):
        swaps, pairs = rows[q][0] < rows[p][0], list(zip(rows[p], rows[q], strict=True))
        rows[p] = [where(swaps, theirs, ours) for ours, theirs in pairs]
        rows[q] = [where(swaps, ours, theirs) for ours, theirs in pairs]
    return rows


def _entries(x: Node) -> _Matrix:
    rows, columns = x.shape[-2:]
    count = x.size // (rows * columns)
    table = matrix_transpose(reshape(x, (count, rows * columns)))
    flat = [select_ranges(table, [range(at, at + 1), range(count)]) for at in range(rows * columns)]
    return [flat[start : start + columns] for start in range(0, len(flat), columns)]


def _packed(a: _Matrix, like: Node) -> Node:
    table = concat([entry for row in a for entry in row], 0)
    return reshape(matrix_transpose(table), (*like.shape[:-2], len(a), len(a[0])))


def _identity(a: _Matrix) -> _Matrix:
    return [[a[0][0].filled(i == j) for j in range(len(a))] for i in range(len(a))]


def _transposed(a: Sequence[Sequence[Node]]) -> _Matrix:
    return [list(column) for column in zip(*a, strict=True)]
