"""`eigh`, `svd` and `qr`, with one rule for signs, and derivatives that reuse their factors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Flows, Primitive, bundle
from gradwire_ops.primitives import decompositions as library
from gradwire_ops.primitives.arithmetic import equal, where
from gradwire_ops.primitives.casts import raw_cast
from gradwire_ops.primitives.leaves import constant
from gradwire_ops.primitives.linalg import solve
from gradwire_ops.primitives.matmul import matmul
from gradwire_ops.primitives.matrices import (
    WITHIN_MATRICES,
    factorising,
    in_triangle,
    on_diagonal,
    rows_and_columns,
    symmetric,
)
from gradwire_ops.primitives.reductions import max_over, min_over
from gradwire_ops.primitives.views import matrix_transpose as transposed
from gradwire_ops.primitives.views import positions, sum_over
from gradwire_ops.tensor.dtypes import FLOAT64

# Not the very largest entry, since rounding would choose between equal ones.
LEADING = 0.99


def eigh(x: Node, by: str) -> Sequence[Node]:
    """A row of eigenvalues, and the eigenvectors as columns."""
    return _EIGH(x, by=by).results


def svd(x: Node, by: str) -> Sequence[Node]:
    """A row of singular values, u and vh."""
    return _SVD(x, by=by).results


def qr(x: Node) -> Sequence[Node]:
    """For a matrix with no more columns than rows."""
    return _QR(x, by="qr").results


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Decomposition(Primitive):
    """`jvp` is given a tangent and the results, and `vjp` a flow or `None` for each and those."""

    jvp: Callable[..., Sequence[Node]]
    vjp: Callable[..., list[Node]]

    def push(self, node: Node, tangents: Flows) -> Flows:
        assert tangents[0] is not None
        return list(map(Flow, self.jvp(tangents[0].settled(), *node.parts)))

    def pull(self, node: Node, cotangents: Flows, active: Sequence[bool]) -> Flows:
        return [Flow(reduce(add, self.vjp(*cotangents, *node.parts)))]


def _signs(vectors: Node) -> Node:
    """For each column, that of its leading entry: the first that is nearly the largest."""
    down = vectors.ndim - 2
    rows, sizes = positions(vectors.graph, vectors.shape, down), abs(vectors)
    is_large = sizes >= max_over(sizes, [down]) * LEADING
    leads = equal(rows, min_over(where(is_large, rows, 2**62), [down]))
    is_negative = sum_over(leads & (vectors < 0), [down])
    return where(is_negative, -1, is_negative.filled(1, vectors.dtype))


def _factors(routine: Primitive, x: Node, by: str, wanted: int) -> Sequence[Node]:
    read = where(in_triangle(x, lower=True), x, 0) if routine is library.SYEVD else x
    if routine is library.GEQRF:
        return routine(raw_cast(read, FLOAT64), wanted=wanted).parts
    return library.of_finite(routine, raw_cast(read, FLOAT64), wanted, by)


def _eigh_value(x: Node, by: str) -> list[Node]:
    values, vectors = _factors(library.SYEVD, x, by, 2)
    return [values, vectors * _signs(vectors)]


def _svd_value(x: Node, by: str) -> list[Node]:
    values, u, vh = _factors(library.GESDD, x, by, 3)
    return [values, u * _signs(u), transposed(_signs(u)) * vh]


def _qr_value(x: Node, by: str) -> list[Node]:
    q, r = _factors(library.GEQRF, x, by, 2)
    signs = where(_diagonal(r) < 0, -1, _diagonal(r).filled(1))
    return [q * signs, where(in_triangle(r, lower=False), transposed(signs) * r, 0)]


def _diagonal(x: Node) -> Node:
    """As a row."""
    return sum_over(where(on_diagonal(x.graph, x.shape), x, 0), [x.ndim - 2])


def _off_diagonal(x: Node, divisors: Node, taken: Node | None = None) -> Node:
    """x / divisors, but 0 on the diagonal and in columns that are not taken."""
    counts = ~on_diagonal(x.graph, x.shape)
    return where(counts if taken is None else counts & taken, x / divisors, 0)


def _taken(flow: Flow) -> Node | None:
    """The vectors that are used. A repeated value spoils the derivatives of its own only."""
    return None if flow.mask is None else sum_over(flow.mask, [flow.mask.ndim - 2])


def _push_eigh(t: Node, values: Node, vectors: Node) -> list[Node]:
    moved = matmul(symmetric(t), vectors)
    mixing = _off_diagonal(matmul(transposed(vectors), moved), values - transposed(values))
    return [sum_over(vectors * moved, [t.ndim - 2]), matmul(vectors, mixing)]


def _pull_eigh(
    of_values: Flow | None, of_vectors: Flow | None, values: Node, vectors: Node
) -> list[Node]:
    parts = [] if of_values is None else [vectors * of_values.settled()]
    if of_vectors is not None:
        inner, gaps = matmul(transposed(vectors), of_vectors.settled()), values - transposed(values)
        parts.append(matmul(vectors, _off_diagonal(inner, gaps, _taken(of_vectors))))
    return [symmetric(matmul(reduce(add, parts), transposed(vectors)))]


def _push_svd(t: Node, values: Node, u: Node, vh: Node) -> list[Node]:
    v, column = transposed(vh), transposed(values)
    moved = matmul(t, v)
    inner = matmul(transposed(u), moved)
    together = _off_diagonal(symmetric(inner), values - column)
    against = _off_diagonal((inner - transposed(inner)) * 0.5, values + column)
    of_u, of_v = matmul(u, together + against), matmul(v, together - against)
    if t.shape[-2] > t.shape[-1]:
        of_u = of_u + (moved - matmul(u, inner)) / values
    if t.shape[-2] < t.shape[-1]:
        of_v = of_v + (matmul(transposed(t), u) - matmul(v, transposed(inner))) / values
    return [sum_over(u * moved, [t.ndim - 2]), of_u, transposed(of_v)]


def _pull_side(flow: Flow, values: Node, own: Node, other: Node) -> Node:
    """From the gradient of the singular vectors `own`, to that of own @ diag(values) @ other.T."""
    g, taken, column = flow.settled(), _taken(flow), transposed(values)
    inner = matmul(transposed(own), g)
    together, against = (_off_diagonal(inner, x, taken) for x in (values - column, values + column))
    total = matmul(own, symmetric(together) + (against - transposed(against)) * 0.5)
    if own.shape[-2] > own.shape[-1]:
        outside = (g - matmul(own, inner)) / values
        total = total + (outside if taken is None else where(taken, outside, 0))
    return matmul(total, transposed(other))


def _pull_svd(
    of_values: Flow | None, of_u: Flow | None, of_vh: Flow | None, values: Node, u: Node, vh: Node
) -> list[Node]:
    parts = [] if of_values is None else [matmul(u * of_values.settled(), vh)]
    if of_u is not None:
        parts.append(_pull_side(of_u, values, u, transposed(vh)))
    if of_vh is not None:
        parts.append(transposed(_pull_side(of_vh.moved(transposed), values, transposed(vh), u)))
    return parts


def _push_qr(t: Node, q: Node, r: Node) -> list[Node]:
    moved = transposed(solve(transposed(r), transposed(t), "qr", lower=True))
    inner = matmul(transposed(q), moved)
    row, column = rows_and_columns(t.graph, inner.shape)
    upper = where(row < column, inner + transposed(inner), where(row > column, 0, inner))
    return [moved - matmul(q, upper), where(row <= column, matmul(upper, r), 0)]


def _pull_qr(of_q: Flow | None, of_r: Flow | None, q: Node, r: Node) -> list[Node]:
    is_upper = in_triangle(r, lower=False)
    parts = [] if of_q is None else [-matmul(transposed(q), of_q.settled())]
    if of_r is not None:
        parts.append(matmul(of_r.only(is_upper).settled(), transposed(r)))
    inner = reduce(add, parts)
    total = matmul(q, where(is_upper, inner, transposed(inner)))
    total = total if of_q is None else total + of_q.settled()
    return [transposed(solve(r, transposed(total), "qr", lower=False))]


def _declared(
    name: str,
    shapes: library.Shapes,
    value: Callable[[Node, str], list[Node]],
    values_by: Primitive | None,
    **rules: Any,
) -> _Decomposition:
    def expand(node: Node) -> Node:
        (x,) = node.inputs
        if not x.size:
            return bundle([constant(x.graph, 0, *one) for one in library.results_of(shapes)(node)])
        return bundle([raw_cast(part, x.dtype) for part in value(x, node.attrs.by)])

    def first_alone(node: Node, x: Node) -> Node | None:
        if values_by is None or not x.size:
            return None
        return raw_cast(_factors(values_by, x, node.attrs.by, 1)[0], x.dtype)

    return _Decomposition(
        name,
        WITHIN_MATRICES,
        attributes=("by",),
        results=library.results_of(shapes),
        expand=expand,
        first_alone=first_alone,
        **rules,
        **factorising(library.ITERATING),
    )


_EIGH = _declared(
    "eigh", library.eigh_shapes, _eigh_value, library.SYEVD, jvp=_push_eigh, vjp=_pull_eigh
)
_SVD = _declared("svd", library.svd_shapes, _svd_value, library.GESDD, jvp=_push_svd, vjp=_pull_svd)
_QR = _declared("qr", library.qr_shapes, _qr_value, None, jvp=_push_qr, vjp=_pull_qr)
