"""Sums, products, quotients, signs and rounding."""

import operator

from gradwire_ops.catalog.declaring.declaration import Op, Operand
from gradwire_ops.catalog.declaring.families import POSITIVE, Family, X, promoting
from gradwire_ops.catalog.declaring.operands import Value, coerce, common_dtype
from gradwire_ops.catalog.numerics.floats import FLOOR
from gradwire_ops.catalog.numerics.kinks import smooth_product
from gradwire_ops.catalog.numerics.quotients import divide
from gradwire_ops.catalog.ops.polar import hypot
from gradwire_ops.errors import ShapeMismatchError, UnsupportedDtypeError
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Elementwise
from gradwire_ops.primitives.arithmetic import (
    apply,
    copysign,
    equal,
    formula,
    instruction,
    not_equal,
    quotient,
    sign,
    where,
)
from gradwire_ops.primitives.casts import cast, imag, real
from gradwire_ops.primitives.leaves import full_like
from gradwire_ops.primitives.sparse import SparseNode, at_entries
from gradwire_ops.primitives.views import broadcast_shapes
from gradwire_ops.tensor import dtypes
from gradwire_ops.tensor.dtypes import ALL, BOOL, COMPLEXES, INEXACT

family = Family("Arithmetic")


def _subtract(x: Node, y: Node) -> Node:
    if x.dtype == BOOL:
        raise UnsupportedDtypeError("subtract is not defined for bool: use logical_xor")
    return x - y


def _multiply(x: Value, y: Value) -> Node | SparseNode:
    if not isinstance(x, SparseNode):
        return _multiply(y, x) if isinstance(y, SparseNode) else promoting(smooth_product)(x, y)
    if isinstance(y, SparseNode):
        raise UnsupportedDtypeError("multiply takes one sparse operand: use to_dense on the other")
    if broadcast_shapes(x.shape, y.shape) != x.shape:
        raise ShapeMismatchError(
            f"the sparse operand, of shape {list(x.shape)}, would have to be broadcast to meet "
            f"{list(y.shape)}; only the dense operand can be"
        )
    dtype = common_dtype([x, y])
    return x.with_values(cast(x.values, dtype) * at_entries(coerce(y, dtype), x.pattern))


def _remainder_value(x: Node, y: Node) -> Node:
    if x.dtype in INEXACT:
        rest = apply(_FMOD, x, y)
        return where(equal(rest, 0), copysign(0, y), where((rest < 0) ^ (y < 0), rest + y, rest))
    rest = apply(_FMOD, x, _safe_divisor(y))
    return where(_has_other_sign(rest, y), rest + y, rest)


def _safe_divisor(y: Node) -> Node:
    """1 for the integers on which the processor traps. Like it, they leave no remainder."""
    return where(equal(y, 0) | equal(y, -1) if y.dtype in dtypes.SIGNED else equal(y, 0), 1, y)


def _has_other_sign(rest: Node, y: Node) -> Node:
    return not_equal(rest, 0) & ((rest < 0) ^ (y < 0))


def _whole_quotient(rest: Node, x: Node, y: Node) -> Node:
    # Not floor(x / y): that quotient can round up to the next whole number, as 1 / 0.1 does.
    exact = apply(_RINT, (x - apply(_FMOD, x, y)) / y)
    return where(equal(rest, apply(_FMOD, x, y)), exact, exact - 1)


def _remainder(x: Node, y: Node) -> Node:
    if x.dtype == BOOL:
        x, y = cast(x, dtypes.INT8), cast(y, dtypes.INT8)
    return apply(_REMAINDER, x, y)


def floor_quotient(x: Node, y: Node) -> Node:
    """`x // y`, of integers. As with a remainder, dividing by 0 gives 0."""
    return apply(_FLOOR_QUOTIENT, x, y)


def _floor_quotient_value(x: Node, y: Node) -> Node:
    is_negation = equal(y, -1) if x.dtype in dtypes.SIGNED else full_like(y, False, BOOL)
    divisor = _safe_divisor(y)
    rest = apply(_FMOD, x, divisor)
    towards_zero = quotient(x - rest, divisor)
    floored = where(_has_other_sign(rest, y), towards_zero - 1, towards_zero)
    return where(equal(y, 0), 0, where(is_negation, -x, floored))


def _abs(x: Node) -> Node:
    return hypot(real(x), imag(x)) if x.dtype in COMPLEXES else abs(x)


def _reciprocal(x: Node) -> Node:
    return divide(full_like(x, 1), x)


def _rounding(name: str, summary: str, primitive: Elementwise, kinks: tuple[float, ...]) -> Op:
    def function(x: Node) -> Node:
        return apply(primitive, x) if x.dtype in INEXACT else x

    return family.unary(name, summary, function, floating=False, kinks=kinks)


_FMOD = instruction("fmod", None, None, cost=40)
_RINT = instruction("rint", None)
_REMAINDER = formula(
    "remainder",
    _remainder_value,
    lambda t, *_: t,
    lambda t, out, x, y: t * -_whole_quotient(out, x, y),
)
_FLOOR_QUOTIENT = formula("floor_quotient", _floor_quotient_value, None, None)
_NONZERO = Operand("y", domain=POSITIVE)
_WHOLE_NUMBERS = (-2.0, -1.0, 0.0, 1.0, 2.0)

family.binary("add", "x + y.", promoting(operator.add), dtypes=ALL)
family.binary(
    "subtract",
    "x - y.",
    promoting(_subtract),
    dtypes=ALL,
)
family.binary(
    "multiply",
    "x * y. One operand may be sparse; the result keeps its indices.",
    _multiply,
    dtypes=ALL,
    layouts=("dense", "coo", "csr"),
)
family.binary(
    "divide",
    "x / y. Integers give float64.",
    promoting(divide, floating=True),
    inputs=(X, _NONZERO),
    dtypes=ALL,
)
family.binary(
    "remainder",
    "What is left of x after floor division by y, with the sign of y. For integers, x % 0 is 0.",
    promoting(_remainder),
    inputs=(X, _NONZERO),
)
family.unary(
    "negative",
    "-x.",
    operator.neg,
    floating=False,
    dtypes=ALL[1:],
)
family.unary("reciprocal", "1 / x.", _reciprocal, domain=POSITIVE, dtypes=ALL)
family.unary(
    "abs",
    "The magnitude of x. Its derivative at 0 is 0.",
    _abs,
    floating=False,
    kinks=(0.0,),
    dtypes=ALL,
)
family.unary("sign", "-1, 0 or 1; NaN for NaN.", sign, floating=False, kinks=(0.0,))
_rounding("floor", "The largest whole number not above x.", FLOOR, _WHOLE_NUMBERS)
_rounding(
    "ceil", "The smallest whole number not below x.", instruction("ceil", None), _WHOLE_NUMBERS
)
_rounding("round", "The nearest whole number; halves go to even.", _RINT, (-1.5, -0.5, 0.5, 2.5))
