"""Powers and roots."""

import math
from functools import partial
from typing import Any

from gradwire_ops.catalog.declaring.declaration import Operand
from gradwire_ops.catalog.declaring.families import EVERY_LAYOUT, POSITIVE, Family, Y
from gradwire_ops.catalog.declaring.operands import Value, Weak, carrier_of, unify
from gradwire_ops.catalog.numerics.floats import (
    by_precision,
    by_squaring,
    floor,
    is_finite,
    is_infinite,
    libm,
)
from gradwire_ops.catalog.numerics.kinks import smooth_power, smooth_variable_power
from gradwire_ops.catalog.ops.exponentials import log
from gradwire_ops.errors import UnsupportedDtypeError
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node, Term
from gradwire_ops.graph.primitive import Elementwise, Form, Rounding
from gradwire_ops.primitives.arithmetic import (
    aligned,
    apply,
    equal,
    formula,
    not_equal,
    sqrt,
    where,
)
from gradwire_ops.primitives.casts import cast, real
from gradwire_ops.primitives.leaves import full_like
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.primitives.sparse_algebra import on_entries
from gradwire_ops.tensor.dtypes import ALL, BOOL, COMPLEXES, INEXACT, INT8

family = Family("Arithmetic")

_LARGEST_UNROLLED = 64


def power(x: Node, y: Term) -> Node:
    """For floating or complex operands."""
    if isinstance(y, Node) or abs(y) > _LARGEST_UNROLLED or y != int(y):
        return apply(_POW, x, y)
    return _whole_power(x, int(y))


def rsqrt(x: Node) -> Node:
    return apply(_RSQRT, x)


def _pow(base: Value, exponent: Value) -> Value:
    known = exponent.literal if isinstance(exponent, Weak) else None
    if isinstance(exponent, SparseNode) or isinstance(base, SparseNode):
        if isinstance(base, SparseNode) and isinstance(known, int | float) and known > 0:
            return on_entries(base, lambda values: carrier_of(_pow(values, exponent)))
        raise UnsupportedDtypeError(
            "pow takes a sparse x only to a positive power that is written in the program: use "
            "to_dense first"
        )
    x, y = aligned(*unify([base, exponent]))
    if x.dtype in INEXACT and isinstance(known, int | float) and math.isfinite(known):
        return smooth_power(x, known, power(x, known))
    if x.dtype in INEXACT:
        return smooth_variable_power(x, y, power)
    if x.dtype == BOOL:
        x, y = cast(x, INT8), cast(y, INT8)
    if known is not None and known < 0:
        raise UnsupportedDtypeError(
            f"{x.dtype} cannot be raised to the negative power {known}: write {float(known)}",
            "inputs.y",
        )
    if known is not None and known <= _LARGEST_UNROLLED:
        return _whole_power(x, int(known))
    return apply(_INTEGER_POW, x, y)


def _square(x: Node) -> Node:
    return smooth_power(x, 2, _whole_power(x, 2))


def _whole_power(x: Node, n: int, scale: float = 1) -> Node:
    """scale * x**n."""
    if n == 0:
        return full_like(x, scale)
    return scale * x if n == 1 else apply(_WHOLE_POWER, x, n=n, scale=scale)


def _whole_power_value(node: Node) -> Node:
    (x,), n = node.inputs, int(node.attrs.n)
    scale: float = node.attrs.scale
    base, count = x if n > 0 else 1 / x, abs(n)
    if scale == 1 or count == 1:
        return scale * by_squaring(base, count)
    # The scale goes in halfway, since the power alone may be denormal while the result is not.
    half = by_squaring(base, count // 2)
    return scale * half * (half * base if count % 2 else half)


def _along_whole_power(t: Flow, out: Node, x: Node) -> Flow:
    n, scale = out.attrs.n, out.attrs.scale
    return t * _whole_power(x, n - 1, float(scale) * n)


def _integer_pow(xp: Any, node: Node, x: Any, y: Any) -> Any:
    # A negative exponent truncates towards zero, so only 1 and -1 leave anything.
    negative = y < 0
    powers = xp.power(x, xp.where(negative, y & 1, y))
    return xp.where(negative & (xp.abs(x) != 1), 0, powers).astype(node.dtype)


def _term(scale: Term, x: Node, y: Node, lowered: int, logs: int) -> Node:
    """scale * x**(y - lowered) * log(x)**logs. Every derivative of x**y is a sum of these."""
    if x.dtype in COMPLEXES:
        return scale * apply(_POW, x, y - lowered) * _whole_power(log(x), logs)
    return apply(_TERM, scale, x, y, lowered=lowered, logs=logs)


def _term_value(node: Node) -> Node:
    (scale, x, y), lowered, logs = node.inputs, node.attrs.lowered, node.attrs.logs
    size, exponent = abs(x), y - lowered
    log_size = log(size)
    ordinary = is_finite(log_size) & is_finite(y)
    # The power alone may leave the float range while the scaled one does not, and for a denormal
    # x so may its square root: take it in quarters.
    split = ordinary & (abs(exponent * log_size) > by_precision(x, 80, 700))
    part = apply(_POW, size, where(split, exponent * 0.25, exponent))
    # For a small y, y - 1 rounds off digits that log(x) then magnifies.
    lost = y - (exponent + lowered)
    factor = scale * where(ordinary, 1 + lost * log_size, 1) * _whole_power(log(x), logs)
    value = where(split, factor * part * part * part, factor) * part
    value = where(equal(part, 0) | (equal(scale, 0) & ordinary), 0, value)
    odd = not_equal(floor(y * 0.5) * 2, y)
    signed = where(~odd if lowered % 2 else odd, -value, value)
    return where(x < 0, where(equal(floor(y), y), signed, math.nan), value)


def _along_base(t: Flow, scale: Term, x: Node, y: Node, lowered: int = 0, logs: int = 0) -> Flow:
    steeper = _term(scale * (y - lowered if lowered else y), x, y, lowered + 1, logs)
    flow = t.only(~(equal(x, 0) & equal(y, lowered))) * steeper
    return flow + t * _term(scale * logs, x, y, lowered + 1, logs - 1) if logs else flow


def _along_exponent(
    t: Flow, scale: Term, x: Node, y: Node, lowered: int = 0, logs: int = 0
) -> Flow:
    flat = equal(x, 0) & (real(y) >= lowered)
    return t.only(~flat) * _term(scale, x, y, lowered, logs + 1)


_POW = libm(
    "pow",
    lambda t, out, x, y: _along_base(t, 1, x, y),
    lambda t, out, x, y: _along_exponent(t, 1, x, y),
)
_TERM = Elementwise(
    "power_term",
    attributes=("lowered", "logs"),
    expand=_term_value,
    rules=(
        lambda t, out, scale, x, y: t * _term(1, x, y, *out.attrs),
        lambda t, out, scale, x, y: _along_base(t, scale, x, y, *out.attrs),
        lambda t, out, scale, x, y: _along_exponent(t, scale, x, y, *out.attrs),
    ),
)
_WHOLE_POWER = Elementwise(
    "whole_power",
    attributes=("n", "scale"),
    rounding=Rounding.FUNCTION,
    expand=_whole_power_value,
    rules=(_along_whole_power,),
)
_INTEGER_POW = Elementwise(
    "integer_pow",
    form=Form.LIBRARY,
    evaluate=_integer_pow,
    scratch=lambda node: 6 * node.nbytes,
    cost=256,
)
_RSQRT = formula(
    "rsqrt",
    lambda x: 1 / sqrt(x),
    lambda t, out, x: t * (-0.5 * out / x),
    rounding=Rounding.FUNCTION,
)
_CBRT = libm("cbrt", lambda t, out, x: t * apply(_CBRT_SLOPE, x))
_CBRT_SLOPE: Elementwise = formula(
    "cbrt_slope",
    lambda x: where(equal(x, 0) | is_infinite(x), 1 / abs(x), apply(_CBRT, x) / x / 3),
    lambda t, out, x: t * (-2 / 3 * out / x),
)

family.binary(
    "pow",
    "x to the power y. For integers, a negative power truncates towards zero.",
    _pow,
    inputs=(Operand("x", domain=POSITIVE), Y),
    layouts=EVERY_LAYOUT,
    dtypes=ALL,
)
family.unary("square", "x * x.", _square, floating=False, dtypes=ALL, sparse=True)
family.unary("sqrt", "The square root.", sqrt, domain=POSITIVE, dtypes=ALL, sparse=True)
family.unary("rsqrt", "1 / sqrt(x).", rsqrt, domain=POSITIVE, dtypes=ALL)
family.unary("cbrt", "The real cube root.", partial(apply, _CBRT), domain=POSITIVE, sparse=True)
