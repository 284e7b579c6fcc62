"""Eigenvalues, singular values and QR as a library gives them: any signs, and no derivatives.

Each takes float64. Values are a row, so that every result has the rank of the input.
"""

from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Any

import numpy as np

from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Primitive, bundle
from gradwire_ops.graph.shaping import ELEMENTWISE
from gradwire_ops.primitives import rotations
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.matrices import factorising, in_lapack, unfit_matrix
from gradwire_ops.primitives.views import sum_over
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import DType

# With fewer matrices LAPACK has finished long before a kernel would have been compiled.
_MANY = 512
# In matrix products: what an iteration to convergence costs.
ITERATING = 8

Shapes = Callable[[int, int], list[Shape]]


def eigh_shapes(rows: int, columns: int) -> list[Shape]:
    return [(1, rows), (rows, rows)]


def svd_shapes(rows: int, columns: int) -> list[Shape]:
    least = min(rows, columns)
    return [(1, least), (rows, least), (least, columns)]


def qr_shapes(rows: int, columns: int) -> list[Shape]:
    return [(rows, columns), (columns, columns)]


def results_of(shapes: Shapes) -> Callable[[Node], list[tuple[DType, Shape]]]:
    def results(node: Node) -> list[tuple[DType, Shape]]:
        (x,) = node.inputs
        return [(x.dtype, (*x.shape[:-2], *shape)) for shape in shapes(*x.shape[-2:])]

    return results


def of_finite(routine: Primitive, x: Node, wanted: int, by: str) -> list[Node]:
    """Its results, or a refusal by that op. Given a NaN, LAPACK might never return."""
    spoilt = sum_over(~(abs(x) < inf), [x.ndim - 2, x.ndim - 1])
    refused = _REFUSE(spoilt, by=by)
    return [where(refused, 0, part) for part in routine(where(spoilt, 0, x), wanted=wanted).parts]


def _refuse(xp: Any, node: Node, spoilt: Any) -> Any:
    if spoilt.any():
        index = np.unravel_index(int(spoilt.argmax()), node.shape[:-2])
        raise unfit_matrix(node.attrs.by, "no_convergence", index)
    return spoilt.copy()


def _eigh(xp: Any, node: Node, x: Any) -> Sequence[Any]:
    values, *vectors = xp.linalg.eigh(x) if node.parts[1:] else [xp.linalg.eigvalsh(x)]
    return values[..., None, :], *vectors


def _svd(xp: Any, node: Node, x: Any) -> Sequence[Any]:
    if not node.parts[1:]:
        return (xp.linalg.svd(x, compute_uv=False)[..., None, :],)
    u, values, vh = xp.linalg.svd(x, full_matrices=False)
    return values[..., None, :], u, vh


def _decomposition(
    name: str, routine: Callable[..., Any], shapes: Shapes, tiny: Callable[[Node], list[Node]]
) -> Primitive:
    """It gives its first `wanted` results."""

    def in_kernels(node: Node) -> Node | None:
        (x,), (*batch, rows, columns) = node.inputs, node.inputs[0].shape
        is_tiny = rows <= rotations.LARGEST_ORDER and (rows == columns or tiny is rotations.qr)
        return bundle(tiny(x)[: node.attrs.wanted]) if is_tiny and prod(batch) >= _MANY else None

    return Primitive(
        name,
        attributes=("wanted",),
        results=lambda node: results_of(shapes)(node)[: node.attrs.wanted],
        evaluate=in_lapack(routine, "no_convergence"),
        in_kernels=in_kernels,
        **factorising(ITERATING),
    )


_REFUSE = Primitive("refuse", ELEMENTWISE, attributes=("by",), evaluate=_refuse)
SYEVD = _decomposition("syevd", _eigh, eigh_shapes, rotations.eigh)
GESDD = _decomposition("gesdd", _svd, svd_shapes, rotations.svd)
GEQRF = _decomposition("geqrf", lambda xp, node, x: xp.linalg.qr(x), qr_shapes, rotations.qr)
