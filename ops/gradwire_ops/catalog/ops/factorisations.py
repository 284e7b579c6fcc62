"""Linear systems, determinants and decompositions, batched over leading axes."""

from collections.abc import Callable, Sequence
from typing import Any

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Sample
from gradwire_ops.catalog.declaring.families import Family, X, Y
from gradwire_ops.catalog.declaring.operands import Dense, as_node, unify
from gradwire_ops.catalog.numerics.cofactors import det
from gradwire_ops.catalog.numerics.decompositions import eigh, qr, svd
from gradwire_ops.catalog.numerics.matrix_functions import expm, pinv
from gradwire_ops.errors import ShapeMismatchError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.determinants import DET_SIGN, LOG_DET
from gradwire_ops.primitives.joining import concat
from gradwire_ops.primitives.leaves import constant
from gradwire_ops.primitives.linalg import CHOLESKY, inverse, solve
from gradwire_ops.primitives.matmul import matmul
from gradwire_ops.primitives.views import matrix_transpose, reshape, slice_axis
from gradwire_ops.tensor.dense import Shape

family = Family("Factorisations")

_SQUARES = [Sample({"x": shape}, definite="x") for shape in [(3, 3), (2, 2, 2), (0, 0)]]
_REGULAR = [Sample({"x": shape}, regular="x") for shape in [(3, 3), (2, 2, 2), (5, 5), (0, 0)]]
_OBLONG = [Sample({"x": shape}, regular="x") for shape in [(4, 3), (2, 2, 3), (3, 3), (0, 2)]]


def _check_matrix(name: str, shape: Shape, square: bool) -> None:
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        wanted = "square" if square else "a matrix, or a batch of them"
        raise ShapeMismatchError(f"{name} needs x to be {wanted}, not {list(shape)}", "inputs.x")


def _of_matrix(
    name: str, summary: str, function: Callable[[Node], Any], samples: Sequence[Sample], **more: Any
) -> None:
    def build(x: Dense) -> Any:
        _check_matrix(name, x.shape, square=samples is not _OBLONG)
        return function(as_node(x, floating=True))

    family.add(name, summary, build, samples=samples, **more)


def _of_system(
    name: str, summary: str, function: Callable[..., Node], samples: Sequence[Sample], **more: Any
) -> None:
    def build(x: Dense, y: Dense, **settings: Any) -> Node:
        _check_matrix(name, x.shape, square=name != "lstsq")
        if not y.shape or y.shape[-2:][0] != x.shape[-2]:
            raise ShapeMismatchError(
                f"{name} needs y to have {x.shape[-2]} rows, as x {list(x.shape)} does, "
                f"but its shape is {list(y.shape)}",
                "inputs.y",
            )
        matrix, sides = unify([x, y], floating=True)
        if sides.ndim > 1:
            return function(matrix, sides, **settings)
        solved = function(matrix, reshape(sides, (*sides.shape, 1)), **settings)
        return reshape(solved, solved.shape[:-1])

    family.add(name, f"{summary} A 1-D y is one right-hand side.", build, (X, Y), samples, **more)


def _as_number(kept: Node) -> Node:
    return reshape(kept, kept.shape[:-2])


def _as_vector(row: Node) -> Node:
    return reshape(row, (*row.shape[:-2], row.shape[-1]))


def _slogdet(x: Node) -> tuple[Node, ...]:
    if not x.shape[-1]:
        return tuple(constant(x.graph, value, x.dtype, x.shape[:-2]) for value in (1, 0))
    return _as_number(DET_SIGN(x)), _as_number(LOG_DET(x))


def _eigh(x: Node) -> tuple[Node, Node]:
    values, vectors = eigh(x, "eigh")
    return _as_vector(values), vectors


def _svd(x: Node) -> tuple[Node, Node, Node]:
    values, u, vh = svd(x, "svd")
    return u, _as_vector(values), vh


def _qr(x: Node) -> tuple[Node, Node]:
    rows, across = x.shape[-2], x.ndim - 1
    q, r = qr(slice_axis(x, across, 0, rows))
    if rows >= x.shape[-1]:
        return q, r
    return q, concat([r, matmul(matrix_transpose(q), slice_axis(x, across, rows, None))], across)


_SYSTEMS = [((3, 3), (3,)), ((2, 2, 2), (2, 3)), ((0, 0), (0,))]

_of_system(
    "solve",
    "The z for which x @ z equals y.",
    solve,
    [Sample({"x": x, "y": y}, definite="x") for x, y in _SYSTEMS],
)
_of_system(
    "solve_triangular",
    "solve, reading only one triangle of x.",
    lambda x, y, lower: solve(x, y, "solve_triangular", lower),
    [Sample({"x": x, "y": y}, {"lower": len(x) == 2}, regular="x") for x, y in _SYSTEMS],
    attrs=(Attr("lower", attrs.FLAG, "read the lower triangle, or else the upper", True),),
)
_of_system(
    "lstsq",
    "The shortest of the z that bring x @ z nearest to y: pinv(x) @ y.",
    lambda x, y: matmul(pinv(x, "lstsq"), y),
    [
        Sample({"x": x, "y": y}, regular="x")
        for x, y in [((4, 3), (4,)), ((2, 2, 3), (2, 2)), ((0, 2), (0,))]
    ],
)
_of_matrix(
    "cholesky",
    "The lower triangular L with L @ L.T equal to x. It reads the lower triangle of x; "
    "its gradient is symmetric.",
    CHOLESKY,
    _SQUARES,
)
_of_matrix("inv", "The inverse.", lambda x: inverse(x, "inv"), _REGULAR)
_of_matrix(
    "pinv",
    "The pseudo-inverse. Singular values up to max(rows, columns) epsilons of the largest count "
    "as 0, and derivatives hold the rank fixed.",
    lambda x: pinv(x, "pinv"),
    _OBLONG,
)
_of_matrix(
    "det",
    "The determinant. Its derivatives are the true ones at a singular matrix too.",
    lambda x: _as_number(det(x)),
    _REGULAR,
)
_of_matrix(
    "slogdet",
    "The sign of the determinant and the logarithm of its size: 0 and -inf for a singular matrix.",
    _slogdet,
    _REGULAR,
    results=("sign", "logabsdet"),
)
_of_matrix(
    "eigh",
    "The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns. It reads the "
    "lower triangle of x; its gradient is symmetric.",
    _eigh,
    _SQUARES,
    results=("eigenvalues", "eigenvectors"),
)
_of_matrix(
    "eigvalsh",
    "The eigenvalues of eigh. Their gradient is finite where some are equal.",
    lambda x: _as_vector(eigh(x, "eigvalsh")[0]),
    _SQUARES,
)
_of_matrix(
    "svd",
    "The thin u, the falling s and the vh for which (u * s) @ vh is x.",
    _svd,
    _OBLONG,
    results=("u", "s", "vh"),
)
_of_matrix(
    "svdvals",
    "The singular values, falling. Their gradient is finite where some are equal.",
    lambda x: _as_vector(svd(x, "svdvals")[0]),
    _OBLONG,
)
_of_matrix(
    "qr",
    "The reduced q and r for which q @ r is x. No entry on the diagonal of r is negative.",
    _qr,
    _OBLONG,
    results=("q", "r"),
)
_of_matrix(
    "expm",
    "The matrix exponential.",
    expm,
    [Sample({"x": shape}, regular="x") for shape in [(3, 3), (2, 2, 2), (0, 0)]],
)
