"""Determinants as they are computed. `catalog/numerics/cofactors` differentiates a plain one."""

from typing import Any

import numpy as np

from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import General
from gradwire_ops.primitives.linalg import inverse
from gradwire_ops.primitives.matrices import OF_EACH_MATRIX, factorising, in_lapack
from gradwire_ops.primitives.views import matrix_transpose, sum_over


def _log_slopes(x: Node) -> Node:
    return matrix_transpose(inverse(x, "slogdet"))


def _part(name: str, function: Any, push: Any = None, pull: Any = None) -> General:
    evaluate = in_lapack(lambda xp, node, x: function(x)[..., None, None], "singular")
    return General(
        name, OF_EACH_MATRIX, evaluate=evaluate, jvp=(push,), vjp=(pull,), **factorising()
    )


DET = _part("determinant", np.linalg.det)
DET_SIGN = _part("determinant_sign", lambda x: np.linalg.slogdet(x).sign)
LOG_DET = _part(
    "log_determinant",
    lambda x: np.linalg.slogdet(x).logabsdet,
    lambda t, out, x: t.mixed(lambda v: sum_over(v * _log_slopes(x), [x.ndim - 2, x.ndim - 1])),
    lambda g, out, x: g.moved(lambda v: v.broadcast(x.shape)) * _log_slopes(x),
)
