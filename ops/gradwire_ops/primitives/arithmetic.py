"""Arithmetic, comparison and selection on nodes: the core of the kernels' instruction set.

An `Elementwise` that has `evaluate` is an instruction, which every renderer knows by name.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gradwire_ops.graph.node import OPERATORS, Node, Term
from gradwire_ops.graph.primitive import Elementwise, Root, Rounding, Rule
from gradwire_ops.graph.shaping import ELEMENTWISE, Groups, IndexValues, numbered
from gradwire_ops.primitives.leaves import constant, full_like, is_constant
from gradwire_ops.primitives.views import broadcast, broadcast_shapes, reshape
from gradwire_ops.tensor.dtypes import BOOL, INEXACT, UNSIGNED, DType


def instruction(
    name: str,
    *rules: Rule | None,
    function: str | None = None,
    rounding: Rounding = Rounding.FUNCTION,
    **traits: Any,
) -> Elementwise:
    """An instruction that NumPy computes with `function`, by default the one of the same name."""
    ufunc = function or name

    def evaluate(xp: Any, node: Node, *arrays: Any) -> Any:
        return getattr(xp, ufunc)(*arrays)

    return Elementwise(
        name, evaluate=evaluate, rules=rules, rounding=rounding, ufunc=ufunc, **traits
    )


def formula(
    name: str, compute: Callable[..., Node], *rules: Rule | None, **traits: Any
) -> Elementwise:
    """An op whose value is `compute(*inputs)`, but whose derivative is `rules`."""
    return Elementwise(name, expand=lambda node: compute(*node.inputs), rules=rules, **traits)


def euclidean(op: Elementwise) -> Elementwise:
    """`op`, declared to be the square root of the sum of its inputs' squares."""
    return replace(op, root=lambda node: Root(2, node.inputs))


def aligned(*terms: Term) -> tuple[Node, ...]:
    """The terms as nodes of one shape. A number takes the dtype of the last node."""
    nodes = [term for term in terms if isinstance(term, Node)]
    like, shape = nodes[-1], broadcast_shapes(*(node.shape for node in nodes))
    return tuple(
        broadcast(term, shape)
        if isinstance(term, Node)
        else constant(like.graph, term, like.dtype, shape)
        for term in terms
    )


def apply(op: Elementwise, *terms: Term, dtype: DType | None = None, **attrs: Any) -> Node:
    """Broadcasts the terms. The result has the dtype of the last, unless given another."""
    inputs = aligned(*terms)
    return op(*inputs, dtype=inputs[-1].dtype if dtype is None else dtype, **attrs)


def add(x: Term, y: Term) -> Node:
    left, right = aligned(x, y)
    return logical_or(left, right) if left.dtype == BOOL else apply(ADD, left, right)


def multiply(x: Term, y: Term) -> Node:
    left, right = aligned(x, y)
    if left.dtype == BOOL:
        return logical_and(left, right)
    if is_constant(left, 1):
        return right
    return left if is_constant(right, 1) else apply(MULTIPLY, left, right)


def quotient(x: Node, y: Term) -> Node:
    """Of integers, where the division is exact or both are positive. It has no derivative."""
    return apply(_WHOLE_QUOTIENT, x, y)


def negative(x: Node) -> Node:
    return x.inputs[0] if x.op is NEGATIVE else apply(NEGATIVE, x)


def absolute(x: Node) -> Node:
    if x.dtype == BOOL or x.dtype in UNSIGNED:
        return x
    return apply(ABS, x)


def sign(x: Node) -> Node:
    if x.dtype == BOOL:
        return x
    return apply(SIGN, x)


def sqrt(x: Node) -> Node:
    return apply(SQRT, x)


def copysign(magnitude: Term, signed: Node) -> Node:
    """Has no derivative: it serves formulas that bring their own."""
    return apply(COPYSIGN, magnitude, signed)


def equal(x: Term, y: Term) -> Node:
    return apply(EQUAL, x, y, dtype=BOOL)


def not_equal(x: Term, y: Term) -> Node:
    return apply(NOT_EQUAL, x, y, dtype=BOOL)


def isnan(x: Node) -> Node:
    return not_equal(x, x) if x.dtype in INEXACT else full_like(x, False, BOOL)


def truth(x: Node) -> Node:
    return x if x.dtype == BOOL else not_equal(x, 0)


def logical_not(x: Node) -> Node:
    return x.inputs[0] if x.op is NOT else apply(NOT, x)


def logical_and(x: Node, y: Node) -> Node:
    x, y = aligned(x, y)
    if x.dtype != BOOL:
        return apply(AND, x, y)
    if x is y or is_constant(y, True):
        return x
    return y if is_constant(x, True) else apply(AND, x, y)


def logical_or(x: Node, y: Node) -> Node:
    x, y = aligned(x, y)
    if _are_complements(x, y) or is_constant(x, True) or is_constant(y, True):
        return full_like(x, True)
    return x if x is y else apply(OR, x, y)


def _are_complements(x: Node, y: Node) -> bool:
    return (x.op is NOT and x.inputs[0] is y) or (y.op is NOT and y.inputs[0] is x)


def where(condition: Node, x: Term, y: Term) -> Node:
    """At least one of `x` and `y` must be a node."""
    condition, chosen, other = aligned(condition, *aligned(x, y))
    if is_constant(condition, True):
        return chosen
    if condition.op is NOT:
        condition, chosen, other = condition.inputs[0], other, chosen
    return apply(WHERE, condition, chosen, other)


def _sign(x: Node) -> Node:
    if x.dtype in UNSIGNED:
        return where(x > 0, 1, x)
    return where(x > 0, 1, where(x < 0, -1, abs(x)))


def _where_chosen(node: Node, position: int, values: IndexValues) -> Groups:
    always, ever = values(node.inputs[0])
    if always is not ever:
        return Groups()
    return Groups(np.where(always == (position == 1), numbered(node.shape), -1))


ADD = instruction("add", lambda t, *_: t, lambda t, *_: t)
SUBTRACT = instruction("subtract", lambda t, *_: t, lambda t, *_: -t)
MULTIPLY = instruction("multiply", lambda t, out, x, y: t * y, lambda t, out, x, y: t * x)
# Not -x / y², whose denominator leaves the float range long before the quotient does.
DIVIDE = instruction(
    "divide", lambda t, out, x, y: t / y, lambda t, out, x, y: t * -(out / y), cost=4
)
_WHOLE_QUOTIENT = instruction("whole_quotient", None, None, function="floor_divide", cost=40)
NEGATIVE = instruction("negative", lambda t, *_: -t)
ABS = euclidean(
    instruction("abs", lambda t, out, x: t.only(not_equal(x, 0)) * sign(x), rounding=Rounding.EXACT)
)
SIGN = formula("sign", _sign, None)
SQRT = instruction("sqrt", lambda t, out, x: t * (0.5 / out), cost=6)
COPYSIGN = instruction("copysign", None, None)
LESS = instruction("less", None, None)
LESS_EQUAL = instruction("less_equal", None, None)
EQUAL = instruction("equal", None, None)
NOT_EQUAL = instruction("not_equal", None, None)
AND = instruction("and", None, None, function="bitwise_and")
OR = instruction("or", None, None, function="bitwise_or")
XOR = instruction("xor", None, None, function="bitwise_xor")
NOT = instruction("not", None, function="invert")
WHERE = instruction(
    "where",
    None,
    lambda t, out, condition, x, y: t.only(condition),
    lambda t, out, condition, x, y: t.only(~condition),
    shaping=ELEMENTWISE._replace(dependence=_where_chosen),
)
STOP_GRADIENT = formula("stop_gradient", lambda x: x, None, rounding=Rounding.UNCHANGED)
# Its attribute tells one from another, so that equal values can have separate gradients.
IDENTITY = formula(
    "identity", lambda x: x, lambda t, *_: t, attributes=("serial",), rounding=Rounding.UNCHANGED
)
# Memory of its own, which may be overwritten. It is made only once a graph is lowered.
COPY = Elementwise(
    "copy", attributes=("serial",), evaluate=lambda xp, node, x: xp.array(x, order="C"), cost=0
)


def stop_gradient(x: Node) -> Node:
    return apply(STOP_GRADIENT, x)


def distinct(x: Node) -> Node:
    """`x` under a node that is interned with no other."""
    return apply(IDENTITY, x, serial=len(x.graph))


OPERATORS.update(
    {
        "add": add,
        "subtract": partial(apply, SUBTRACT),
        "multiply": multiply,
        "divide": partial(apply, DIVIDE),
        "negative": negative,
        "abs": absolute,
        "less": partial(apply, LESS, dtype=BOOL),
        "less_equal": partial(apply, LESS_EQUAL, dtype=BOOL),
        "and": logical_and,
        "or": logical_or,
        "xor": partial(apply, XOR),
        "not": logical_not,
        "select": where,
        "broadcast": broadcast,
        "reshape": reshape,
        "filled": full_like,
    }
)
