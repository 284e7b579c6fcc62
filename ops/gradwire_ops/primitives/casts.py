"""Conversions between dtypes, and the parts of complex numbers."""

from typing import Any

import numpy as np

from gradwire_ops.graph.node import Node, Term
from gradwire_ops.graph.primitive import Elementwise, Rounding
from gradwire_ops.primitives.arithmetic import (
    OR,
    apply,
    instruction,
    isnan,
    not_equal,
    truth,
    where,
)
from gradwire_ops.primitives.leaves import full_like
from gradwire_ops.tensor import dtypes
from gradwire_ops.tensor.dtypes import BOOL, COMPLEXES, FLOAT32, FLOAT64, HALVES, INT32, DType


def cast(x: Node, dtype: DType, rounds: bool = False) -> Node:
    """`x` as `dtype`. A half type is carried in float32 unless `rounds` asks for its precision.

    Complex to real keeps the real part. Float to integer truncates and saturates; NaN gives 0.
    """
    if x.dtype == dtype and not (rounds and dtype in HALVES):
        return x
    if dtype in COMPLEXES and x.dtype not in COMPLEXES:
        return make_complex(cast(x, dtypes.component(dtype)), 0)
    if x.dtype in COMPLEXES and dtype not in (*COMPLEXES, BOOL):
        return cast(real(x), dtype, rounds)
    return apply(CONVERT, x, dtype=dtype, target=dtype, rounds=rounds)


def raw_cast(x: Node, dtype: DType) -> Node:
    """The instruction: for values that `dtype` can hold, and half types to and from float32."""
    if x.op is CAST and x.inputs[0].dtype == dtype and dtype in HALVES:
        return x.inputs[0]
    return x if x.dtype == dtype else apply(CAST, x, dtype=dtype)


def real(x: Node) -> Node:
    return apply(REAL, x, dtype=dtypes.component(x.dtype)) if x.dtype in COMPLEXES else x


def imag(x: Node) -> Node:
    if x.dtype not in COMPLEXES:
        return full_like(x, 0)
    return apply(IMAG, x, dtype=dtypes.component(x.dtype))


def conj(x: Node) -> Node:
    if x.dtype not in COMPLEXES:
        return x
    return x.inputs[0] if x.op is CONJ else apply(CONJ, x)


def make_complex(re: Term, im: Term) -> Node:
    part = re if isinstance(re, Node) else im
    assert isinstance(part, Node)
    return apply(COMPLEX, re, im, dtype=dtypes.complex_of(part.dtype))


def _convert(node: Node) -> Node:
    (x,), dtype = node.inputs, node.attrs.target
    if dtype == BOOL:
        return truth(x)
    if dtype in dtypes.INTEGERS and x.dtype in dtypes.FLOATS:
        return _saturate(x, dtype)
    if dtype not in HALVES:
        return raw_cast(x, dtype)
    if x.dtype == FLOAT64:
        x = _round_to_odd(x)
    elif x.dtype in dtypes.INTEGERS and x.dtype.itemsize >= 4:
        x = _round_to_odd(raw_cast(_within_53_bits(x), FLOAT64))
    x = raw_cast(x, FLOAT32)
    return raw_cast(raw_cast(x, dtype), FLOAT32) if node.attrs.rounds else x


def _saturate(x: Node, dtype: DType) -> Node:
    limits = np.iinfo(dtype)
    too_low, too_high = x <= float(limits.min), x >= float(limits.max + 1)
    inside = raw_cast(where(too_low | too_high | isnan(x), 0, x), dtype)
    return where(too_low, limits.min, where(too_high, limits.max, inside))


def _within_53_bits(x: Node) -> Node:
    """An integer that float64 holds exactly, and that rounds to a half type as `x` does."""
    if x.dtype.itemsize < 8:
        return x
    spare = x & 2047
    large = abs(raw_cast(x, FLOAT64)) >= 2.0**53
    return where(large & not_equal(spare, 0), apply(OR, x - spare, 2048), x)


def _round_to_odd(x: Node) -> Node:
    """float64 to float32, such that rounding on to a half type equals rounding once."""
    nearest = raw_cast(x, FLOAT32)
    back, bits = raw_cast(nearest, FLOAT64), apply(BITCAST, nearest, dtype=INT32)
    truncated = where(abs(back) > abs(x), bits - 1, bits)
    return apply(BITCAST, where(not_equal(back, x), apply(OR, truncated, 1), bits), dtype=FLOAT32)


def _evaluate_complex(xp: Any, node: Node, re: Any, im: Any) -> Any:
    # Not re + 1j * im, which turns an infinite imaginary part into a NaN real one.
    result = xp.empty(re.shape, node.dtype)
    result.real, result.imag = re, im
    return result


CAST = Elementwise("cast", evaluate=lambda xp, node, x: x.astype(node.dtype))
BITCAST = Elementwise("bitcast", evaluate=lambda xp, node, x: x.copy().view(node.dtype))
CONVERT = Elementwise(
    "convert",
    attributes=("target", "rounds"),
    rounding=Rounding.EXACT,
    expand=_convert,
    rules=(lambda t, out, x: t.map(lambda value: cast(value, out.attrs.target)),),
    transposes=(lambda g, out, x: g.map(lambda value: cast(value, x.dtype)),),
)
REAL = Elementwise(
    "real",
    rounding=Rounding.EXACT,
    evaluate=lambda xp, node, x: x.real.copy(),
    rules=(lambda t, *_: t.map(real),),
    transposes=(lambda g, *_: g.map(lambda value: make_complex(value, -0.0)),),
)
IMAG = Elementwise(
    "imag",
    rounding=Rounding.EXACT,
    evaluate=lambda xp, node, x: x.imag.copy(),
    rules=(lambda t, *_: t.map(imag),),
    transposes=(lambda g, *_: g.map(lambda value: make_complex(0, -value)),),
)
CONJ = instruction("conj", lambda t, *_: t.map(conj), rounding=Rounding.EXACT)
COMPLEX = Elementwise(
    "complex",
    rounding=Rounding.EXACT,
    evaluate=_evaluate_complex,
    rules=(
        lambda t, *_: t.map(lambda value: make_complex(value, 0)),
        lambda t, *_: t.map(lambda value: make_complex(0, value)),
    ),
    transposes=(lambda g, *_: g.map(real), lambda g, *_: -g.map(imag)),
)
