"""Even powers of a root, such as the square of a norm, which are smooth where the root is not.

At its zero a root's derivatives are all 0 by convention, and so would be its square's. There the
square takes its derivatives from what stands under the root instead. Its value is never changed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

from gradwire_ops.catalog.numerics.floats import by_squaring, floor, is_finite
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Form, Root, Rounding
from gradwire_ops.primitives.arithmetic import (
    IDENTITY,
    MULTIPLY,
    NEGATIVE,
    apply,
    equal,
    formula,
    stop_gradient,
    where,
)
from gradwire_ops.primitives.casts import CONVERT, cast
from gradwire_ops.primitives.joining import CONCAT
from gradwire_ops.primitives.leaves import full_like
from gradwire_ops.primitives.views import BROADCAST, RESHAPE, broadcast, reshape, sum_over
from gradwire_ops.tensor.dtypes import FLOATS

# Every product in a program is searched, so the search is short.
_MOST_STEPS = 10
_MOST_VISITED = 128
_MOST_NESTED = 4

# The value of its first input, with the derivatives of both.
_MENDED = formula(
    "mended", lambda value, _: value, lambda t, *_: t, lambda t, *_: t, rounding=Rounding.UNCHANGED
)


def with_derivatives_of(value: Node, other: Node) -> Node:
    return apply(_MENDED, stop_gradient(value), other)


def _times_zero(x: Node, zero: Node, is_zero_too: bool = False) -> Node:
    """x * zero, where `zero` is known to be 0. So is the product, even if x has overflowed."""
    return apply(_TIMES_ZERO, x, zero, is_zero_too=is_zero_too)


def _along_zero(t: Flow, out: Node, x: Node, zero: Node) -> Flow:
    return t.map(lambda value: _times_zero(value, x)) if out.attrs.is_zero_too else t * x


_TIMES_ZERO = formula(
    "times_zero",
    lambda x, zero: full_like(x, 0),
    lambda t, out, x, zero: t.map(lambda value: _times_zero(value, zero)),
    _along_zero,
    attributes=("is_zero_too",),
    rounding=Rounding.NONE,
)


def _power_of_zero(zero: Node, n: int) -> Node:
    return by_squaring(zero, n, partial(_times_zero, is_zero_too=True))


@dataclass(frozen=True)
class _Multiple:
    """A root, and the nodes that move or scale it, each with the input at which it comes in."""

    kink: Node
    root: Root
    steps: tuple[tuple[Node, int], ...]

    def at_zero(self) -> Node:
        return self._moved(equal(self.kink, 0))

    def radicand(self, nesting: int) -> Node:
        degree, parts, axes = self.root
        powers = (smooth_power(x, degree, _power_of_zero(x, degree), nesting + 1) for x in parts)
        return self._moved(sum_over(reduce(add, powers), axes))

    def scale(self) -> Node:
        value = full_like(self.kink, 1)
        for node, position in self.steps:
            value = _again(node, position, value, keeps_dtype=node.op is not CONVERT)
        # Where its square overflows, its own slope may too, and would meet the zero as 0 * inf.
        return where(is_finite(value * value), value, stop_gradient(value))

    def _moved(self, value: Node) -> Node:
        for node, position in self.steps:
            if node.op.form is not Form.ELEMENTWISE:
                value = _again(node, position, value)
        return value


def smooth_product(x: Node, y: Node) -> Node:
    """x * y, for operands of one dtype and shape."""
    result, theirs = x * y, list(_multiples(y))
    for left in _multiples(x) if theirs else ():
        for right in theirs:
            same = left.kink is right.kink and left.root.degree == 2
            if same and left.at_zero() is right.at_zero():
                smooth = _times_zero(left.scale() * right.scale(), cast(left.radicand(0), x.dtype))
                result = _mended(result, left.at_zero(), smooth)
    return result


def smooth_power(x: Node, n: float, power: Node, nesting: int = 0) -> Node:
    """`power`, which is x ** n."""
    for multiple in _multiples(x) if n > 0 and nesting < _MOST_NESTED else ():
        if n % multiple.root.degree == 0:
            times = int(n) // multiple.root.degree
            smooth = _power_of_zero(_to_its_degree(multiple, x, nesting), times)
            power = _mended(power, multiple.at_zero(), smooth)
    return power


def smooth_variable_power(x: Node, y: Node, raise_to: Callable[[Node, Node], Node]) -> Node:
    """`raise_to(x, y)`, for a y that is known only when it runs."""
    power = raise_to(x, y)
    for multiple in _multiples(x):
        times = y / multiple.root.degree
        whole = equal(floor(times), times) & (y > 0)
        smooth = raise_to(_to_its_degree(multiple, x, 0), times)
        power = _mended(power, multiple.at_zero() & whole, smooth)
    return power


def _to_its_degree(multiple: _Multiple, x: Node, nesting: int) -> Node:
    radicand = cast(multiple.radicand(nesting), x.dtype)
    return _times_zero(by_squaring(multiple.scale(), multiple.root.degree), radicand)


def _mended(value: Node, at_zero: Node, smooth: Node) -> Node:
    return apply(_MENDED, value, where(at_zero, smooth, 0))


def _multiples(x: Node) -> Iterator[_Multiple]:
    """Each way in which x is a root times something else."""
    pending: list[tuple[Node, tuple[tuple[Node, int], ...]]] = [(x, ())]
    for _ in range(_MOST_VISITED):
        if not pending:
            return
        node, steps = pending.pop(0)
        if node.dtype not in FLOATS:
            continue
        if (root := node.op.root(node)) is not None:
            yield _Multiple(node, root, steps)
        if len(steps) < _MOST_STEPS:
            pending += [(node.inputs[at], ((node, at), *steps)) for at in _scaled_inputs(node)]


def _scaled_inputs(node: Node) -> Sequence[int]:
    if node.op is CONCAT:
        return range(min(len(node.inputs), _MOST_VISITED))
    if node.op is MULTIPLY:
        return () if node.inputs[0] is node.inputs[1] else (0, 1)
    moves = node.op.form in (Form.VIEW, Form.GATHER)
    scales = node.op.name in ("divide", "quotient") or node.op in (NEGATIVE, CONVERT)
    return (0,) if moves or scales or _changes_nothing(node) else ()


def _changes_nothing(node: Node) -> bool:
    return node.op is IDENTITY or node.op.name == "std"  # Which only labels its first input.


def _again(node: Node, position: int, value: Node, keeps_dtype: bool = True) -> Node:
    # Through their builders, so that two ways to one shape give one node.
    if node.op in (RESHAPE, BROADCAST):
        return (reshape if node.op is RESHAPE else broadcast)(value, node.shape)
    if _changes_nothing(node):
        return value
    others = [full_like(x, 0, value.dtype) if node.op is CONCAT else x for x in node.inputs]
    inputs = (*others[:position], value, *others[position + 1 :])
    return node.remade(inputs, value.dtype if keeps_dtype else node.dtype)
