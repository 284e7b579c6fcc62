"""Comparisons, logic and tests. All give bool, and have no derivative."""

import operator
from collections.abc import Callable
from dataclasses import replace

from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.catalog.declaring.families import BINARY_SAMPLES, Family, X, Y
from gradwire_ops.catalog.declaring.operands import (
    Dense,
    Weak,
    coerce,
    common_dtype,
    overflows,
    unify,
)
from gradwire_ops.catalog.numerics.floats import is_finite, is_infinite
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import equal, isnan, not_equal, truth, where
from gradwire_ops.primitives.casts import cast, imag, real
from gradwire_ops.primitives.leaves import constant
from gradwire_ops.primitives.views import broadcast_shapes, reshape, sum_over
from gradwire_ops.tensor.dtypes import (
    ALL,
    BOOL,
    COMPLEXES,
    FLOAT64,
    INEXACT,
    INTEGERS,
    REALS,
    extremes,
    widest,
)

family = Family("Comparisons and logic")

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def _compare(relation: str, x: Dense, y: Dense) -> Node:
    dtype = common_dtype([x, y])
    if overflows(x, dtype) or overflows(y, dtype):
        # Every element is on the same side of such a literal, so any one stands for all.
        left, right = (side.literal or 0 if isinstance(side, Weak) else 0 for side in (x, y))
        answer = getattr(operator, relation)(left, right)
        return constant(x.graph, answer, BOOL, broadcast_shapes(x.shape, y.shape))
    if dtype in INEXACT and isinstance(x, Node) and x.dtype in INTEGERS:
        return _compare_exactly(relation, x, coerce(y, widest(dtype)))
    if dtype in INEXACT and isinstance(y, Node) and y.dtype in INTEGERS:
        return _compare_exactly(_MIRRORED[relation], y, coerce(x, widest(dtype)))
    return _relate(relation, *unify([x, y], rounds=True))


def _relate(relation: str, x: Node, y: Node) -> Node:
    function = {"eq": equal, "ne": not_equal}.get(relation) or getattr(operator, relation)
    return function(x, y)


def _compare_exactly(relation: str, whole: Node, other: Node) -> Node:
    """An integer with a float64 or a complex128, neither of which holds every integer."""
    if other.dtype in COMPLEXES:
        same = _compare_exactly("eq", whole, real(other)) & equal(imag(other), 0)
        return same if relation == "eq" else ~same
    nearest = cast(whole, FLOAT64)
    by_floats = _relate(relation, nearest, other)
    if whole.dtype.itemsize < 8:
        return by_floats
    # Rounding keeps order, so only a tie is in doubt; and then `other` is a whole number.
    by_integers = _relate(relation, whole, cast(other, whole.dtype))
    beyond = other >= float(extremes(whole.dtype)[1] + 1)
    at_a_tie = where(beyond, getattr(operator, relation)(0, 1), by_integers)
    return where(equal(nearest, other), at_a_tie, by_floats)


def _equal_all(x: Dense, y: Dense) -> Node:
    if x.shape != y.shape:
        return constant(x.graph, False, BOOL)
    return ~reshape(sum_over(_compare("ne", x, y), range(len(x.shape))), ())


def _truth(value: Dense) -> Node:
    return truth(value.node if isinstance(value, Weak) else value)


def _with_twin(op: Op) -> None:
    """Adds the in-place twin, with the samples in which x is not broadcast."""
    samples = tuple(
        sample
        for sample in op.samples
        if sample.attrs or broadcast_shapes(*sample.shapes.values()) == sample.shapes["x"]
    )
    twin = replace(
        op,
        name=f"{op.name}_",
        summary=f"{op.name} in place: the result has the shape of x, and replaces a stored x.",
        aliases=tuple(f"{alias}_" for alias in op.aliases),
        samples=samples,
        in_place=True,
    )
    family.ops.append(twin)


def _comparison(name: str, symbol: str, relation: str, *aliases: str) -> Op:
    return family.binary(
        name,
        f"x {symbol} y, with no tolerance.",
        lambda x, y: _compare(relation, x, y),
        aliases=aliases,
        dtypes=ALL if relation in ("eq", "ne") else REALS,
        differentiable=False,
    )


def _logic(name: str, summary: str, function: Callable[..., Node]) -> Op:
    return family.add(
        name,
        f"{summary} Nonzero and NaN are true.",
        lambda x, y: function(_truth(x), _truth(y)),
        (X, Y),
        BINARY_SAMPLES,
        dtypes=ALL,
        elementwise=True,
        differentiable=False,
    )


def _test(name: str, summary: str, test: Callable[[Node], Node], of_integers: bool) -> None:
    def function(x: Node) -> Node:
        if x.dtype in COMPLEXES:
            parts = test(real(x)), test(imag(x))
            return parts[0] & parts[1] if of_integers else parts[0] | parts[1]
        return test(x) if x.dtype in INEXACT else constant(x.graph, of_integers, BOOL, x.shape)

    family.unary(name, summary, function, floating=False, dtypes=ALL, differentiable=False)


_with_twin(_comparison("less", "<", "lt", "less_than"))
_with_twin(_comparison("less_equal", "<=", "le"))
_with_twin(_comparison("greater", ">", "gt", "greater_than"))
_with_twin(_comparison("greater_equal", ">=", "ge"))
_with_twin(_comparison("equal", "==", "eq"))
_with_twin(_comparison("not_equal", "!=", "ne"))
family.add(
    "equal_all",
    "One bool: whether the shapes and all the elements are equal.",
    _equal_all,
    (X, Y),
    BINARY_SAMPLES,
    dtypes=ALL,
    differentiable=False,
)
_with_twin(_logic("logical_and", "Whether both are true.", operator.and_))
_with_twin(_logic("logical_or", "Whether either is true.", operator.or_))
_with_twin(_logic("logical_xor", "Whether exactly one is true.", operator.xor))
_with_twin(
    family.add(
        "logical_not",
        "Whether x is zero.",
        lambda x: ~_truth(x),
        dtypes=ALL,
        elementwise=True,
        differentiable=False,
    )
)
_test("isnan", "Whether x is NaN.", isnan, of_integers=False)
_test("isinf", "Whether x is infinite.", is_infinite, of_integers=False)
_test("isfinite", "Whether x is neither infinite nor NaN.", is_finite, of_integers=True)
