"""The rules that Gradwire chose where mathematics gives none, so that libraries may differ."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gradwire_ops.catalog.declaring.declaration import Op

BROADCASTING = "broadcasting"
COMPLEX = "complex"
KINKS = "kinks"
MASKED_ROWS = "fully masked rows"
NO_GRADIENT = "no gradient"
ORDER = "order and repeated writes"
PROMOTION = "promotion"
REDUCTIONS = "reductions"
SPARSE = "sparse sum"

_AT_TIES = {
    "maximum": "maximum, minimum",
    "minimum": "maximum, minimum",
    "fmax": "fmax, fmin",
    "fmin": "fmax, fmin",
    "clip": KINKS,
    "max": REDUCTIONS,
    "min": REDUCTIONS,
    "std": KINKS,
    "vector_norm": KINKS,
    "remainder": KINKS,
    **dict.fromkeys(["sort", "topk", "max_pool", "index_max", "index_min", "interp"], ORDER),
}
_AT_ZERO = ("hypot", "atan2", "pow", "std", "vector_norm", "xlogy", "xlog1py")


def is_chiefly_dense(op: Op) -> bool:
    """Whether few libraries have it for sparse tensors."""
    usual = ("sum", "mean", "multiply", "matmul", "transpose", "to_dense")
    return not op.needs_sparse and op.name not in usual


def of_values(
    op: Op, inputs: Mapping[str, Any], attrs: Mapping[str, Any], of_derivatives: str | None
) -> str | None:
    """The rule behind its results themselves."""
    if "indices" in op.results:
        return of_derivatives
    if op.name == "attention" and "mask" in inputs:
        return None if np.atleast_1d(inputs["mask"]).any(-1).all() else MASKED_ROWS
    writes = op.name in ("put_along_axis", "index_put")
    return (
        ORDER if writes and attrs.get("reduce") != "add" and not attrs.get("accumulate") else None
    )


def selects(op: Op) -> bool:
    """Whether each element of its result is one of its inputs', which alone then matters."""
    return op.family == "Selection" or op.name == "relu"


def at_ties(op: Op) -> str | None:
    """The rule behind the op's derivatives where inputs are equal, or one is NaN."""
    return _AT_TIES.get(op.name)


def has_tie_rule(op: Op, attrs: Mapping[str, Any]) -> bool:
    """Whether two equal elements, among others that differ, are enough to call on that rule."""
    if op.name == "vector_norm":
        return math.isinf(float(attrs.get("ord", 2)))
    return _AT_TIES.get(op.name, ORDER) != ORDER and op.name not in ("std", "remainder")


def on_short_lanes(op: Op) -> str | None:
    """The same where a reduction has one element or none: std is then 0, and logsumexp -inf."""
    return KINKS if op.name in ("std", "logsumexp") else None


def at_zero(op: Op) -> str | None:
    """The same where inputs are 0, and so also equal."""
    kinked = op.name in _AT_ZERO or any(0 in operand.kinks for operand in op.inputs)
    return KINKS if kinked else at_ties(op)
