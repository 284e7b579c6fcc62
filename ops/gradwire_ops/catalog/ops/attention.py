"""Attention, and the ops that take classes: `cross_entropy` and `one_hot`."""

import math

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Operand, Sample
from gradwire_ops.catalog.declaring.families import INDICES, Family, X
from gradwire_ops.catalog.declaring.operands import Dense, as_node, unify
from gradwire_ops.catalog.ops.softmax import cross_entropy, softmax
from gradwire_ops.errors import ShapeMismatchError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import equal, where
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.indexing import checked_indices
from gradwire_ops.primitives.leaves import constant
from gradwire_ops.primitives.matmul import matmul
from gradwire_ops.primitives.matrices import in_triangle
from gradwire_ops.primitives.views import (
    broadcast_shapes,
    matrix_transpose,
    positions,
    reshape,
    sum_over,
    with_rank,
)
from gradwire_ops.tensor.dtypes import BOOL, INT64, DType

family = Family("Networks")


def _hits(indices: Dense, classes: int) -> Node:
    rank = len(indices.shape)
    picks = reshape(
        checked_indices(as_node(indices), classes, rank, from_end=False), (*indices.shape, 1)
    )
    return equal(positions(indices.graph, (*indices.shape, classes), rank), picks)


def _one_hot(indices: Dense, classes: int, dtype: DType) -> Node:
    return cast(_hits(indices, classes), dtype)


def _cross_entropy(x: Dense, indices: Dense) -> Node:
    if not x.shape or indices.shape != x.shape[:-1]:
        raise ShapeMismatchError(
            f"cross_entropy needs classes on the last axis of x and an index for each row; the "
            f"shapes are {list(x.shape)} and {list(indices.shape)}",
            "inputs.indices",
        )
    return reshape(
        cross_entropy(as_node(x, floating=True), _hits(indices, x.shape[-1])), indices.shape
    )


def _attention(
    query: Dense, key: Dense, value: Dense, mask: Dense | None, causal: bool, scale: float | None
) -> Node:
    q, k, v = unify([query, key, value], floating=True)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeMismatchError(
            "attention needs query [..., n, d], key [..., m, d] and value [..., m, e], not "
            f"{list(q.shape)}, {list(k.shape)} and {list(v.shape)}"
        )
    factor = 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale
    scores = matmul(q, matrix_transpose(k)) * factor
    last, seen = scores.ndim - 1, constant(q.graph, True, BOOL, scores.shape[-2:])
    seen = in_triangle(seen, lower=True) if causal else seen
    if mask is None:
        return matmul(softmax(where(seen, scores, -math.inf), (last,)), v)
    if broadcast_shapes(scores.shape, mask.shape) != scores.shape:
        raise ShapeMismatchError(
            f"mask, of shape {list(mask.shape)}, must broadcast to the scores' "
            f"{list(scores.shape)}",
            "inputs.mask",
        )
    seen = with_rank(seen & as_node(mask), scores.ndim)
    sees_any = sum_over(seen, [last])
    shares = softmax(where(seen, scores, where(sees_any, -math.inf, scores.filled(0))), (last,))
    return where(sees_any, matmul(where(sees_any, shares, 0), v), 0)


family.add(
    "cross_entropy",
    "For each row of x, minus the log_softmax of the class at its index. Classes are the last "
    "axis.",
    _cross_entropy,
    (X, INDICES),
    [
        Sample({"x": (*rows, 4), "indices": rows}, index_bound=4)
        for rows in [(3,), (2, 2), (), (0,)]
    ],
)
family.add(
    "one_hot",
    "A new last axis that is 1 at each index and 0 elsewhere.",
    _one_hot,
    (INDICES,),
    [Sample({"indices": shape}, {"classes": 4}, index_bound=4) for shape in [(2, 3), (), (0,)]],
    attrs=(
        Attr("classes", attrs.whole(1), "the extent of the new axis"),
        Attr("dtype", attrs.DTYPE, "the dtype of the result", INT64),
    ),
    differentiable=False,
)
family.add(
    "attention",
    "softmax(query @ key.mT * scale) @ value, over the keys where mask is true. A row with no such "
    "key gives 0.",
    _attention,
    (
        *(Operand(name, domain=(-1.5, 1.5)) for name in ("query", "key", "value")),
        Operand("mask", role="condition", optional=True),
    ),
    (
        Sample({"query": (3, 2), "key": (4, 2), "value": (4, 5)}),
        Sample({"query": (2, 3, 2), "key": (2, 3, 2), "value": (2, 3, 2)}, {"causal": True}),
        Sample({"query": (4, 3), "key": (2, 3), "value": (2, 3), "mask": (4, 2)}, {"scale": 0.3}),
        Sample({"query": (2, 2), "key": (0, 2), "value": (0, 3)}),
    ),
    attrs=(
        Attr("causal", attrs.FLAG, "query i sees only the keys up to i", False),
        Attr("scale", attrs.NUMBER, "null is 1 / sqrt(the last extent of query)", None),
    ),
)
