"""Comparisons, logic and tests. All give bool, and have no derivative."""

import operator
from collections.abc import Callable
from dataclasses import replace

from gradwire_ops.catalog.declaration import Op
from gradwire_ops.catalog.families import BINARY_SAMPLES, Family, X, Y
from gradwire_ops.catalog.numerics import is_finite, is_infinite
from gradwire_ops.catalog.operands import Dense, Weak, common_dtype, overflows, unify
from gradwire_ops.graph.arithmetic import equal, isnan, not_equal, truth
from gradwire_ops.graph.casts import imag, real
from gradwire_ops.graph.leaves import constant
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.views import broadcast_shapes, reshape, sum_over
from gradwire_ops.tensor.dtypes import ALL, BOOL, COMPLEXES, INEXACT, REALS

family = Family("Comparisons and logic")


def _compare(relation: str, x: Dense, y: Dense) -> Node:
    dtype = common_dtype([x, y])
    if overflows(x, dtype) or overflows(y, dtype):
        # Every element is on the same side of such a literal, so any one stands for all.
        left, right = (side.literal or 0 if isinstance(side, Weak) else 0 for side in (x, y))
        answer = getattr(operator, relation)(left, right)
        return constant(x.graph, answer, BOOL, broadcast_shapes(x.shape, y.shape))
    function = {"eq": equal, "ne": not_equal}.get(relation) or getattr(operator, relation)
    return function(*unify([x, y], rounds=True))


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
