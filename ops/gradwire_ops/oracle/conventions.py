"""The rules that Gradwire chose where mathematics gives none, so that libraries may differ."""

import math
from collections.abc import Mapping
from typing import Any

from gradwire_ops.catalog.declaring.declaration import Op

BROADCASTING = "broadcasting"
COMPLEX = "complex"
KINKS = "kinks"
NO_GRADIENT = "no gradient"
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
}
_AT_ZERO = ("hypot", "atan2", "pow", "std", "vector_norm")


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
    return op.name in _AT_TIES and op.name not in ("std", "remainder")


def on_short_lanes(op: Op) -> str | None:
    """The same where a reduction has one element or none: std is then 0, and logsumexp -inf."""
    return KINKS if op.name in ("std", "logsumexp") else None


def at_zero(op: Op) -> str | None:
    """The same where inputs are 0, and so also equal."""
    kinked = op.name in _AT_ZERO or any(0 in operand.kinks for operand in op.inputs)
    return KINKS if kinked else at_ties(op)
