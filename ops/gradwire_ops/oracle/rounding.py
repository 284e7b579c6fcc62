"""Bounds, element by element, on what rounding does to a correct kernel's results.

This is a running error analysis, written as more graph. Each step rounds its result, and passes on
the errors of its inputs times its slope. So a sum that cancels is allowed the error of its terms,
while a tail is held to its own size.

Separate roundings are independent, so their squares add: worst cases, added up over thousands of
terms, would let a half type pass anything. The error of a value that is broadcast is one error in
many places, so it is followed with its sign. Graphs that are float64 throughout add worst cases
after all, since those are small and their squares would leave the float range.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node, ancestors
from gradwire_ops.graph.primitive import RESULT, Elementwise, MissingRuleError, Rounding
from gradwire_ops.oracle import summation
from gradwire_ops.oracle.loops import loop_spreads
from gradwire_ops.oracle.precision import DOUBLE, Precision, precision_of
from gradwire_ops.oracle.sizes import (
    IRRATIONALS,
    again,
    finite,
    larger,
    scattered_signs,
    size_of,
    smaller,
    total,
)
from gradwire_ops.primitives.arithmetic import (
    ADD,
    DIVIDE,
    MULTIPLY,
    NEGATIVE,
    SUBTRACT,
    WHERE,
    sqrt,
)
from gradwire_ops.primitives.casts import CONVERT, cast
from gradwire_ops.primitives.joining import CONCAT
from gradwire_ops.primitives.leaves import CONSTANT, QUANTITY, constant_value, full_like
from gradwire_ops.primitives.linalg import CHOLESKY, SOLVE
from gradwire_ops.primitives.reductions import max_over
from gradwire_ops.primitives.views import BROADCAST, SUM, broadcast, sum_over
from gradwire_ops.tensor.dtypes import FLOAT64, INEXACT, widest

# A bound is this many times the root of the summed squares of the largest roundings. That is the
# worst case of up to five of them, and over five standard deviations of any number.
_MARGIN = 2.3

_SUMS = (Rounding.SUM, Rounding.RUNNING_SUM, Rounding.SCATTERED_SUM, Rounding.INNER_PRODUCT)

# Another formula may round each term of a sum this many times as often. The errors of a few
# steps have a worst case, which the margin covers; those of a sum have tails.
_MORE_STEPS = 2
_MOST_SHARED = 3
_MOST_LOST = 1 / 16
_FUNCTION_ROUNDINGS = 1.5
_FORMULA_ROUNDINGS = 2
_FURTHEST_ROOT = 4.0
_LAPACK_GROWTH, _TRANSFORM_GROWTH = 8, 2
_LOOP_MARGIN = 2


@dataclass(frozen=True)
class _Error:
    """`own` is a measure, and is independent from element to element.

    `shared` holds signed errors, each under the broadcast that spread it.
    """

    own: Node | None = None
    shared: Mapping[Node, Node] = field(default_factory=dict)


_NONE = _Error()


def error_bounds(
    roots: Sequence[Node], precisions: Mapping[Node, Precision], lenient: bool
) -> list[Node | None]:
    """A float64 node for each root that is not exact.

    `lenient` leaves each function room for any formula that does not cancel badly.
    """
    bounds: dict[Node, Node | None] = {}
    doubles = [root for root in roots if precisions[root] is DOUBLE]
    for group in (doubles, [root for root in roots if root not in doubles]):
        order = [node for node in ancestors(group) if node.dtype in INEXACT]
        analysis = _Analysis({node: precisions[node] for node in order}, lenient)
        for node in order:
            if node.inputs and node.size:
                analysis.visit(node)
        bounds |= {root: analysis.bound(root) for root in group}
    return [bounds[root] for root in roots]


class _Analysis:
    """A *measure* is what adds up: the square of an error, or in float64 its size."""

    def __init__(self, precisions: Mapping[Node, Precision], lenient: bool) -> None:
        self._precisions, self._lenient = precisions, lenient
        self._squares = any(precision is not DOUBLE for precision in precisions.values())
        self._largest = max((node.size for node in precisions), default=0)
        self._errors: dict[Node, _Error] = {}
        self._loops: dict[Node, dict[Node, Node]] = {}

    def visit(self, node: Node) -> None:
        precision, rounding = self._precisions[node], _maker(node).op.rounding
        if isinstance(node.op, Elementwise):
            error = self._elementwise(node, precision)
        elif rounding is Rounding.REPEATS:
            error = _Error(
                self._measure(self._of_loop(node.inputs[0], precision)[node] * _LOOP_MARGIN)
            )
        elif rounding is Rounding.PLACES:
            error = _Error(self._written(node, precision))
        elif rounding in _SUMS:
            error = _Error(self._sum(node, precision))
        elif rounding is Rounding.PRODUCT:
            error = _Error(self._product(node, precision))
        elif rounding is Rounding.FACTORISATION:
            error = _Error(self._factorisation(node, precision))
        elif rounding is Rounding.SPECTRUM:
            error = _Error(self._spectrum(node, precision))
        elif rounding in (Rounding.MOVES, Rounding.EXTREMUM):
            error = self._moved(node)
        else:
            raise MissingRuleError(node.op, "rounding")
        self._errors[node] = error

    def bound(self, node: Node) -> Node | None:
        spread = self._spread(node)
        return None if spread is None else finite(spread * _MARGIN)

    def _measure(self, x: Node) -> Node:
        size = x if x.dtype == FLOAT64 and self._squares else size_of(x)
        return size * size if self._squares else size

    def _root(self, measure: Node) -> Node:
        return sqrt(measure) if self._squares else measure

    def _of(self, node: Node) -> _Error:
        return self._errors.get(node, _NONE)

    def _whole(self, node: Node) -> Node | None:
        """The measure of all of the node's error."""
        return self._measure_of(self._of(node))

    def _measure_of(self, error: _Error) -> Node | None:
        return total([error.own, *map(self._measure, error.shared.values())])

    def _spread(self, node: Node) -> Node | None:
        whole = self._whole(node)
        return None if whole is None else self._root(whole)

    def _rounding(self, node: Node, precision: Precision, roundings: float = 1) -> Node:
        rounding = self._measure(size_of(node) * (roundings * precision.unit))
        if not precision.underflow:
            return rounding
        if not self._is_statistic(node):
            return rounding + precision.underflow**2
        # It is multiplied up again, so a kernel that loses it outright is not correct.
        return rounding + self._measure(smaller(size_of(node) * _MOST_LOST, precision.underflow))

    def _is_statistic(self, node: Node) -> bool:
        return node.size < self._largest

    def _statistic_rounding(self, node: Node, precision: Precision, before: Node | None) -> Node:
        """Of a sum or the like, whose rounding to a half type is known, and often small.

        Where the mean is large beside the spread, that is all that tells a sound variance.
        """
        most = self._rounding(node, precision)
        if not precision.is_half or node.dtype != FLOAT64 or not self._is_statistic(node):
            return most
        known = finite(abs(cast(cast(node, precision.dtype, rounds=True), FLOAT64) - node))
        return smaller(self._measure(2 * (known if before is None else known + sqrt(before))), most)

    def _elementwise(self, node: Node, precision: Precision) -> _Error:
        assert isinstance(node.op, Elementwise)
        first = node.inputs[0]
        if node.op.rounding is Rounding.UNCHANGED:
            return self._of(first)
        if node.op is CONVERT and node.dtype != widest(node.dtype) and self._of(first) != _NONE:
            # The slightest error before it can change which way a value is rounded.
            step = self._measure(size_of(first) * precision_of(node.dtype).eps)
            return _Error(total([self._whole(first), finite(step)]))
        if node.op.rounding is Rounding.EXACT:
            return _Error(total(map(self._whole, node.inputs)))
        if node.op.rounding is Rounding.NONE or not any(node.op.rules):
            return _NONE
        passed = self._passed_on(node)
        added = self._added_by(node, precision, passed)
        return _Error(total([passed.own, None if added is None else finite(added)]), passed.shared)

    def _passed_on(self, node: Node) -> _Error:
        owns: list[Node | None] = []
        shared: dict[Node, Node] = {}
        for source in dict.fromkeys(node.inputs):
            error = self._of(source)
            if node.dtype != FLOAT64:
                error = _Error(self._whole(source))
            owns.append(self._times_slope(node, source, error.own))
            for origin, signed in error.shared.items():
                if (moved := _along(node, source, signed)) is not None:
                    shared[origin] = shared[origin] + moved if origin in shared else moved
        newest = sorted(shared, key=lambda origin: -origin.index)
        owns += [finite(self._measure(shared[origin])) for origin in newest[_MOST_SHARED:]]
        return _Error(total(owns), {key: finite(shared[key]) for key in newest[:_MOST_SHARED]})

    def _times_slope(self, node: Node, source: Node, measure: Node | None) -> Node | None:
        if node.op is NEGATIVE or (node.op in (ADD, SUBTRACT) and len(set(node.inputs)) == 2):
            return measure
        for _ in range(1 + self._squares):
            moved = None if measure is None else _along(node, source, measure)
            measure = None if moved is None else size_of(moved)
        return None if measure is None else finite(measure)

    def _added_by(self, node: Node, precision: Precision, passed: _Error) -> Node | None:
        """The measure of the error that the step makes itself."""
        assert isinstance(node.op, Elementwise)
        if node.op in (WHERE, NEGATIVE) or (_scales_exactly(node) and not precision.underflow):
            return None
        if node.op in (ADD, SUBTRACT):
            # Its terms may have been added in another order.
            terms = (size_of(node.inputs[0]) + size_of(node.inputs[1])) * precision.sum_unit
            return self._statistic_rounding(
                node, precision, self._measure_of(passed)
            ) + self._measure(terms)
        if node.op is DIVIDE and node.inputs[0].op is SUM and node.inputs[1].op is QUANTITY:
            return self._statistic_rounding(node, precision, self._measure_of(passed))
        if node.op is MULTIPLY and precision.is_half:
            # A half type's errors can be as large as the values, and then their product counts.
            left, right = map(self._whole, node.inputs)
            both = None if left is None or right is None else left * right
            return total([self._rounding(node, precision), both])
        if node.op in (MULTIPLY, DIVIDE):
            return self._rounding(node, precision)
        return self._function(node, precision)

    def _function(self, node: Node, precision: Precision) -> Node | None:
        # For a half type the C library's are computed in float32, and rounded once.
        roundings = 1 if precision.is_half and node.op.expand is None else _FUNCTION_ROUNDINGS
        if self._lenient:
            roundings = max(roundings, precision.function / _MARGIN / precision.unit)
        parts: list[Node | None] = [self._rounding(node, precision, roundings)]
        if node.op.rounding is Rounding.FORMULA:
            # Unlike the C library, a formula loses its relative accuracy where it crosses 0.
            for source in dict.fromkeys(x for x in node.inputs if x.dtype in INEXACT):
                near = size_of(source) * cast(size_of(source) < _FURTHEST_ROOT, FLOAT64)
                shift = self._measure(near * (_FORMULA_ROUNDINGS * precision.unit))
                parts.append(self._times_slope(node, source, shift))
        return total(parts)

    def _moved(self, node: Node) -> _Error:
        source, *others = node.inputs
        wholes = list(map(self._whole, node.inputs))
        if all(whole is None for whole in wholes):
            return _NONE
        if node.op is CONCAT:
            pairs = zip(node.inputs, wholes, strict=True)
            return _Error(
                again(node, [full_like(x, 0, FLOAT64) if e is None else e for x, e in pairs])
            )
        assert wholes[0] is not None
        if node.op.rounding is Rounding.EXTREMUM:
            return _Error(max_over(wholes[0], node.attrs.axes))
        if node.op is BROADCAST and self._squares and node.dtype == FLOAT64:
            signed = sqrt(wholes[0]) * scattered_signs(source, IRRATIONALS[0])
            return _Error(None, {node: again(node, [signed])})
        error = self._of(source)
        return _Error(
            None if error.own is None else again(node, [error.own, *others]),
            {origin: again(node, [signed, *others]) for origin, signed in error.shared.items()},
        )

    def _of_loop(self, loop: Node, precision: Precision) -> dict[Node, Node]:
        if loop not in self._loops:
            self._loops[loop] = loop_spreads(loop, list(map(self._spread, loop.inputs)), precision)
        return self._loops[loop]

    def _written(self, node: Node, precision: Precision) -> Node | None:
        table, part, starts = node.inputs
        errors = (self._whole(x) or full_like(x, 0, FLOAT64) for x in (table, part))
        placed = again(node, [*errors, starts])
        return placed + finite(self._rounding(node, precision)) if node.attrs.adds else placed

    def _sum(self, node: Node, precision: Precision) -> Node:
        adding = summation.likely_error if self._squares else summation.worst_error
        parts = [self._measure(adding(node, precision.sum_unit) / _MARGIN**self._squares)]
        for at, source in enumerate(node.inputs):
            error = (
                _Error(self._whole(source))
                if node.op.rounding is Rounding.INNER_PRODUCT
                else self._of(source)
            )
            if error.own is not None:
                parts.append(self._summed(node, at, error.own))
            for signed in error.shared.values():
                # Along the broadcast they add with their signs, and across it they are independent.
                together, apart = (
                    again(node, [e, *node.inputs[1:]]) for e in (signed, signed * signed)
                )
                parts.append(larger(together * together, apart))
        if node.op.rounding is Rounding.INNER_PRODUCT:
            parts.append(
                again(
                    node, [self._rounding(node.inputs[0], precision), self._measure(node.inputs[1])]
                )
            )
        before = total(map(finite, parts))
        assert before is not None
        return before + finite(self._statistic_rounding(node, precision, before))

    def _summed(self, node: Node, position: int, measure: Node) -> Node:
        """What independent errors in one input's terms do to a sum."""

        def weighted(errors: Node, weigh: Callable[[Node], Node]) -> Node:
            inputs = [weigh(x) if x.dtype in INEXACT else x for x in node.inputs]
            inputs[position] = errors
            return again(node, inputs)

        apart = weighted(measure, self._measure)
        if not self._squares:
            return apart
        # Equal terms have equal errors, so the total is never relatively better than they are.
        relative = weighted(sqrt(measure), size_of) / summation.magnitude(node)
        return larger(self._measure(relative * size_of(node)), apart * _MORE_STEPS)

    def _product(self, node: Node, precision: Precision) -> Node:
        sizes = again(node, list(map(size_of, node.inputs)))
        factors = node.inputs[0].shape[node.attrs.axes[0]]
        parts = [sizes * (2 * factors * precision.sum_unit + _FORMULA_ROUNDINGS * precision.unit)]
        for at, spread in enumerate(map(self._spread, node.inputs)):
            moved = None if spread is None else node.op.push_one(sizes, Flow(spread), at)
            parts += [] if moved is None else [moved.settled()]
        return finite(self._measure(sum(parts[1:], parts[0])))

    def _factorisation(self, node: Node, precision: Precision) -> Node:
        """LAPACK answers a nearby problem exactly, so see how far such problems' answers lie.

        Elimination stays near each entry. An iteration only stays near the largest.
        """
        maker, matrix = _maker(node), [node.ndim - 2, node.ndim - 1]
        eliminates = maker.op in (SOLVE, CHOLESKY)
        relative = _LAPACK_GROWTH * max(maker.inputs[0].shape[-2:]) * precision.sum_unit
        moved = size_of(node) * (relative + precision.unit)
        for source in dict.fromkeys(x for x in maker.inputs if x.size):
            sizes = size_of(source) if eliminates else max_over(size_of(source), matrix)
            shift = total([sizes * relative, self._spread(source)])
            assert shift is not None
            for step in IRRATIONALS[:2]:
                change = _along(node, source, shift * scattered_signs(source, step))
                moved = moved if change is None else moved + size_of(change)
        widest_move = max_over(moved, matrix[:1] if eliminates else matrix)
        return finite(self._measure(broadcast(widest_move, node.shape)))

    def _spectrum(self, node: Node, precision: Precision) -> Node:
        """A fast transform rounds a few times for each halving, relative to its whole lane."""
        (source,), axes = node.inputs, node.attrs.axes
        halvings = math.prod(max(node.shape[at], source.shape[at]) for at in axes).bit_length()
        own = max_over(size_of(node), axes) * (_TRANSFORM_GROWTH * halvings * precision.sum_unit)
        before = self._whole(source)
        # A term of a real signal's spectrum stands for two.
        passed = None if before is None else sum_over(before, axes) * self._measure(own.filled(2))
        found = total([self._measure(own), passed, self._rounding(node, precision)])
        assert found is not None
        return finite(found)


def _maker(node: Node) -> Node:
    return node.inputs[0] if node.op is RESULT else node


def _along(node: Node, source: Node, change: Node) -> Node | None:
    """How the node moves when one of its inputs moves by `change`."""
    flow, maker = Flow(cast(change, source.dtype)), _maker(node)
    every = maker.op.push(maker, [flow if x is source else None for x in maker.inputs])
    moved = every[maker.results.index(node)]
    return None if moved is None else moved.settled()


def _scales_exactly(node: Node) -> bool:
    """Whether it only multiplies or divides by a power of two."""
    if node.dtype != FLOAT64 or not (node.op in (MULTIPLY, DIVIDE) or node.op.name == "quotient"):
        return False
    factors = node.inputs if node.op is MULTIPLY else node.inputs[1:]
    known = (float(constant_value(x)) for x in factors if x.op in (CONSTANT, QUANTITY))
    return any(abs(math.frexp(value)[0]) == 0.5 for value in known)
