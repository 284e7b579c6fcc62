"""Sums, products, quotients, signs and rounding."""

import operator
from collections.abc import Callable
from functools import partial

from gradwire_ops.catalog.declaring.declaration import Op, Operand
from gradwire_ops.catalog.declaring.families import EVERY_LAYOUT, POSITIVE, Family, X, promoting
from gradwire_ops.catalog.declaring.operands import Dense, Value, as_node, coerce, common_dtype
from gradwire_ops.catalog.numerics.floats import RINT, floor
from gradwire_ops.catalog.numerics.kinks import smooth_product
from gradwire_ops.catalog.numerics.quotients import divide
from gradwire_ops.catalog.ops.polar import hypot
from gradwire_ops.errors import ShapeMismatchError, UnsupportedDtypeError
from gradwire_ops.graph.node import Node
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
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.primitives.sparse_algebra import regroup, sampled
from gradwire_ops.primitives.views import broadcast_shapes
from gradwire_ops.tensor import dtypes
from gradwire_ops.tensor.dtypes import ALL, BOOL, COMPLEXES, INEXACT, DType
from gradwire_ops.tensor.regrouping import Keep

family = Family("Arithmetic")


def _subtract(x: Node, y: Node) -> Node:
    if x.dtype == BOOL:
        raise UnsupportedDtypeError("subtract is not defined for bool: use logical_xor")
    return x - y


def _together(
    name: str, x: SparseNode, y: Value, keep: Keep, function: Callable[..., Node]
) -> SparseNode:
    if not isinstance(y, SparseNode):
        raise UnsupportedDtypeError(
            f"{name} takes two sparse tensors or two dense ones: use to_dense on the sparse one"
        )
    if (x.shape, x.pattern.sparse_dim) != (y.shape, y.pattern.sparse_dim):
        raise ShapeMismatchError(
            f"{name} needs sparse tensors of one shape and as many sparse axes, not "
            f"{list(x.shape)} with {x.pattern.sparse_dim} and {list(y.shape)} with "
            f"{y.pattern.sparse_dim}"
        )
    dtype, layout = common_dtype([x, y]), x.pattern.layout
    first, second = regroup(
        [side.with_values(cast(side.values, dtype)) for side in (x, y)], keep, layout
    )
    return first.with_values(function(first.values, second.values))


def _summing(name: str, function: Callable[[Node, Node], Node]) -> Callable[[Value, Value], Value]:
    def build(x: Value, y: Value) -> Value:
        if isinstance(x, SparseNode):
            return _together(name, x, y, "any", function)
        return (
            _together(name, y, x, "any", function)
            if isinstance(y, SparseNode)
            else promoting(function)(x, y)
        )

    return build


def _scaled(
    x: SparseNode, y: Dense, dtype: DType, function: Callable[[Node, Node], Node]
) -> SparseNode:
    if broadcast_shapes(x.shape, y.shape) != x.shape:
        raise ShapeMismatchError(
            f"the sparse operand, of shape {list(x.shape)}, would have to be broadcast to meet "
            f"{list(y.shape)}; only the dense operand can be"
        )
    return x.with_values(function(cast(x.values, dtype), sampled(coerce(y, dtype), x.pattern)))


def _multiply(x: Value, y: Value) -> Node | SparseNode:
    if not isinstance(x, SparseNode):
        return _multiply(y, x) if isinstance(y, SparseNode) else promoting(smooth_product)(x, y)
    if isinstance(y, SparseNode):
        return _together("multiply", x, y, "all", smooth_product)
    return _scaled(x, y, common_dtype([x, y]), operator.mul)


def _divide(x: Value, y: Value) -> Node | SparseNode:
    if isinstance(y, SparseNode):
        raise UnsupportedDtypeError("the divisor cannot be sparse: use to_dense first", "inputs.y")
    if isinstance(x, SparseNode):
        return _scaled(x, y, common_dtype([x, y], floating=True), divide)
    return promoting(divide, floating=True)(x, y)


def _negative(x: Value) -> Value:
    return x.with_carrier(-x.carrier) if isinstance(x, SparseNode) else -as_node(x)


def _floor_divide(x: Node, y: Node) -> Node:
    if x.dtype == BOOL:
        x, y = cast(x, dtypes.INT8), cast(y, dtypes.INT8)
    return apply(_FLOOR_QUOTIENT, x, y)


def _with_sign_of(x: Node, y: Node) -> Node:
    return abs(x) * copysign(1, y)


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
    exact = apply(RINT, (x - apply(_FMOD, x, y)) / y)
    return where(equal(rest, apply(_FMOD, x, y)), exact, exact - 1)


def _remainder(x: Node, y: Node) -> Node:
    if x.dtype == BOOL:
        x, y = cast(x, dtypes.INT8), cast(y, dtypes.INT8)
    return apply(_REMAINDER, x, y)


def _floor_quotient_value(x: Node, y: Node) -> Node:
    if x.dtype in INEXACT:
        whole = _whole_quotient(_remainder_value(x, y), x, y)
        return where(equal(y, 0), x / y, where(equal(whole, 0), copysign(0, x / y), whole))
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


def _rounding(
    name: str, summary: str, round_off: Callable[[Node], Node], kinks: tuple[float, ...]
) -> Op:
    def function(x: Node) -> Node:
        return round_off(x) if x.dtype in INEXACT else x

    return family.unary(name, summary, function, floating=False, kinks=kinks, sparse=True)


_CEIL = instruction("ceil", None)
_FMOD = instruction("fmod", None, None, cost=40)
_REMAINDER = formula(
    "remainder",
    _remainder_value,
    lambda t, *_: t,
    lambda t, out, x, y: t * -_whole_quotient(out, x, y),
)
_FLOOR_QUOTIENT = formula("floor_quotient", _floor_quotient_value, None, None)
_NONZERO = Operand("y", domain=POSITIVE)
_WHOLE_NUMBERS = (-2.0, -1.0, 0.0, 1.0, 2.0)

for _name, _sign, _function in [("add", "+", operator.add), ("subtract", "-", _subtract)]:
    family.binary(
        _name,
        f"x {_sign} y. Both may be sparse; the result has the entries of either.",
        _summing(_name, _function),
        dtypes=ALL,
        layouts=EVERY_LAYOUT,
    )
family.binary(
    "multiply",
    "x * y. With one sparse operand the result keeps its indices; with two it has those they "
    "share.",
    _multiply,
    dtypes=ALL,
    layouts=EVERY_LAYOUT,
)
family.binary(
    "divide",
    "x / y. Integers give float64. x may be sparse; the result keeps its indices.",
    _divide,
    inputs=(X, _NONZERO),
    dtypes=ALL,
    layouts=EVERY_LAYOUT,
)
family.binary(
    "floor_divide",
    "x // y: the quotient that leaves remainder(x, y). For integers, x // 0 is 0.",
    promoting(_floor_divide),
    inputs=(X, _NONZERO),
)
family.binary(
    "copysign",
    "The size of x with the sign of y. Its derivative at x = 0 is 0.",
    promoting(_with_sign_of, floating=True),
    inputs=(Operand("x", kinks=(0.0,)), Operand("y", kinks=(0.0,))),
)
family.binary(
    "remainder",
    "What is left of x after floor division by y, with the sign of y. For integers, x % 0 is 0.",
    promoting(_remainder),
    inputs=(X, _NONZERO),
)
family.add("negative", "-x.", _negative, dtypes=ALL[1:], elementwise=True, layouts=EVERY_LAYOUT)
family.unary("reciprocal", "1 / x.", _reciprocal, domain=POSITIVE, dtypes=ALL)
family.unary(
    "abs",
    "The magnitude of x. Its derivative at 0 is 0.",
    _abs,
    floating=False,
    kinks=(0.0,),
    dtypes=ALL,
    sparse=True,
)
family.unary("sign", "-1, 0 or 1; NaN for NaN.", sign, floating=False, kinks=(0.0,), sparse=True)
_rounding("floor", "The largest whole number not above x.", floor, _WHOLE_NUMBERS)
_rounding("ceil", "The smallest whole number not below x.", partial(apply, _CEIL), _WHOLE_NUMBERS)
_rounding("trunc", "x without its fraction.", lambda x: copysign(floor(abs(x)), x), _WHOLE_NUMBERS)
_rounding(
    "round",
    "The nearest whole number; halves go to even.",
    partial(apply, RINT),
    (-1.5, -0.5, 0.5, 2.5),
)
