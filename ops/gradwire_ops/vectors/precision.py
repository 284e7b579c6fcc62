"""How close to the truth a correct kernel comes, in each float dtype."""

from typing import Any, NamedTuple

import ml_dtypes

from gradwire_ops.tensor.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType, component

_finfo: Any = ml_dtypes.finfo


class Precision(NamedTuple):
    """`eps` is the gap above 1, and `sum_eps` that of the type in which arithmetic runs.

    `function` is the relative error allowed to one function such as tanh or its derivative, which
    leaves room for any formula that does not cancel badly. `rtol` and `atol` apply to every
    result, whatever computed it.
    """

    eps: float
    sum_eps: float
    smallest_normal: float
    function: float
    rtol: float
    atol: float


def _precision(dtype: DType, arithmetic: DType, function: float, rtol: float) -> Precision:
    limits = _finfo(dtype)
    smallest = float(limits.smallest_normal)
    # Kernels may flush denormals to 0. Those of float16 are ordinary numbers in float32.
    floor = 2 * float(limits.smallest_subnormal) if dtype == FLOAT16 else 16 * smallest
    sum_eps = float(_finfo(arithmetic).eps)
    return Precision(float(limits.eps), sum_eps, smallest, function, rtol, floor)


_PRECISIONS = {
    FLOAT16: _precision(FLOAT16, FLOAT32, function=2e-3, rtol=1e-3),
    BFLOAT16: _precision(BFLOAT16, FLOAT32, function=1.6e-2, rtol=8e-3),
    FLOAT32: _precision(FLOAT32, FLOAT32, function=3e-5, rtol=1e-6),
    FLOAT64: _precision(FLOAT64, FLOAT64, function=1e-12, rtol=2e-15),
}
DOUBLE = _PRECISIONS[FLOAT64]


def precision_of(dtype: DType) -> Precision:
    """For a floating or complex dtype."""
    return _PRECISIONS[component(dtype)]


def coarser(left: Precision, right: Precision) -> Precision:
    return left if left.eps >= right.eps else right
