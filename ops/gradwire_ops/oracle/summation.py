"""How far the additions of a correct sum can take it from the truth, in float32 or float64.

Roundings that are independent grow as the root of their number. They add up instead when terms
repeat, or are too small to move the running total, and both show in the data: the terms then
fall at the same place between neighbouring values of that total.
"""

from math import prod

from gradwire_ops.catalog.numerics.floats import floor
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Linear, Rounding
from gradwire_ops.oracle.sizes import again, larger, size_of, smaller
from gradwire_ops.primitives.arithmetic import not_equal, sqrt, where
from gradwire_ops.primitives.leaves import full_like
from gradwire_ops.primitives.reductions import cumsum, max_over
from gradwire_ops.primitives.views import reshape, sum_over, transpose
from gradwire_ops.primitives.windows import FOLD
from gradwire_ops.tensor.dtypes import COMPLEXES, FLOAT64, INEXACT

# However long a sum of positive terms is, 0 is not a correct answer to it.
_MOST_LOST = 0.5
# A correct kernel adds no more terms than this into one accumulator.
_LONGEST_RUN = 2**18
# Up to this many terms, the worst case is about as tight as a likely one.
_FEW = 16
# Times the root of the count: over five standard deviations, for terms in the worst order.
_LIKELY = 1.4
# Times the root of the sum of squares: how far partial sums stray, unless the terms are sorted.
_WANDER = 16
# Times the root of the count: how alike terms can look by chance.
_CHANCE = 4
# Irrational, so that terms which a total holds exactly, as it does half types, do not look alike.
_PERIOD = 4.23606797749979


def worst_error(node: Node, unit: float) -> Node:
    """Over every order of addition. `unit` is the relative error of one rounding."""
    return smaller(_count(node) * unit, _MOST_LOST) * _farthest(node)


def likely_error(node: Node, unit: float) -> Node:
    """Over the orders that kernels use: in sequence, in lanes, in blocks or pairwise."""
    if node.dtype in COMPLEXES or _most_terms(node) <= _FEW:
        return worst_error(node, unit)
    count = _count(node)
    in_a_run = smaller(_LONGEST_RUN / count, 1)
    squares = again(node, [x * x if x.dtype in INEXACT else x for x in node.inputs])
    reach = smaller(_farthest(node), _reach_in_order(node) + _WANDER * sqrt(squares))
    independent = _LIKELY * sqrt(count * in_a_run) * reach
    adding_up = larger(_terms_alike(node, unit) - _CHANCE * sqrt(count), 0) * in_a_run
    return smaller((independent + adding_up * _farthest(node)) * unit, worst_error(node, unit))


def magnitude(node: Node) -> Node:
    """The same sum, of the terms' sizes."""
    return again(node, [size_of(x) if x.dtype in INEXACT else x for x in node.inputs])


def _most_terms(node: Node) -> int:
    terms = node.inputs[0]
    if node.op.rounding is Rounding.SUM:
        return terms.size // node.size
    if node.op.rounding is Rounding.RUNNING_SUM:
        return prod(terms.shape[axis] for axis in node.attrs.axes)
    if node.op is FOLD:
        return prod(slide.taps for slide in node.attrs.slides)
    return terms.shape[-1 if node.op.rounding is Rounding.INNER_PRODUCT else 0]


def _count(node: Node) -> Node:
    if node.op.rounding in (Rounding.SUM, Rounding.INNER_PRODUCT):
        return full_like(node, _most_terms(node), FLOAT64)
    return again(node, [full_like(node.inputs[0], 1, FLOAT64), *node.inputs[1:]])


def _farthest(node: Node) -> Node:
    """No partial sum exceeds that of all the positive terms, or of all the negative ones."""
    return magnitude(node) if node.dtype in COMPLEXES else (magnitude(node) + size_of(node)) * 0.5


def _reach_in_order(node: Node) -> Node:
    """The largest partial sum of the terms as they stand, where that is cheap to find."""
    if node.op.rounding is Rounding.INNER_PRODUCT:
        return abs(node)
    if node.op.rounding is not Rounding.SUM or _most_terms(node) <= 4 * _WANDER**2:
        return _farthest(node)
    (terms,), axes = node.inputs, node.attrs.axes
    others = [axis for axis in range(terms.ndim) if axis not in axes]
    lanes = transpose(terms, [*others, *axes]) if axes[1:] else terms
    if axes[1:]:
        lanes = reshape(lanes, (node.size, prod(terms.shape[axis] for axis in axes)))
    along = 1 if axes[1:] else axes[0]
    return reshape(max_over(abs(cumsum(lanes, along)), [along]), node.shape) + abs(node)


def _terms_alike(node: Node, unit: float) -> Node:
    """About how many terms round the same way. Products do only if both their factors would."""
    terms, count = node.inputs[0], _most_terms(node)
    step = unit * min(_LONGEST_RUN / count, 1)
    if node.op.rounding is Rounding.INNER_PRODUCT:
        left, right = (
            sum(abs(sum_over(wave, [axis])) for wave in _waves(x, sum_over(abs(x), [axis]) * step))
            for x, axis in zip(node.inputs, (node.ndim - 1, node.ndim - 2), strict=True)
        )
        assert isinstance(left, Node)
        return left * right / count
    if node.op.rounding is Rounding.RUNNING_SUM:
        totals = sum_over(abs(terms), node.attrs.axes)
    else:
        assert isinstance(node.op, Linear)
        spread = node.op.transposes[0]
        assert spread is not None
        totals = spread(node, magnitude(node) * smaller(_LONGEST_RUN / _count(node), 1))
        step = unit
    first, second = (again(node, [wave, *node.inputs[1:]]) for wave in _waves(terms, totals * step))
    return abs(first) + abs(second)


def _waves(terms: Node, step: Node) -> list[Node]:
    """Two triangle waves of each term's size, a quarter apart. Their own sizes add up to 1."""
    turns = abs(terms) / (step * _PERIOD)
    waves = (4 * abs(phase - floor(phase) - 0.5) - 1 for phase in (turns, turns + 0.25))
    return [where(not_equal(terms, 0), wave, 0) for wave in waves]
