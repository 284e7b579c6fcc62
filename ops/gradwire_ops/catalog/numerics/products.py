"""Products and running products along one axis.

A partial product can leave the float range while the answer does not, and then meet a zero. So
every derivative is one of two primitives, each computed whole and rounded once: `PRODUCTS` takes
x and any number of directions, and `COFACTORS`, its gradient, takes a seed as well.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

from gradwire_ops.catalog.numerics.product_terms import cofactors, products
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Primitive, Rounding
from gradwire_ops.graph.shaping import WITHIN_LANES, Groups, IndexValues, same_lane
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.leaves import constant
from gradwire_ops.primitives.reductions import cumsum
from gradwire_ops.primitives.views import broadcast, flip, resized, slice_axis, sum_over
from gradwire_ops.tensor.blocks import blocks
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import widest

_BLOCK = 2**18
# The array calls behind one coefficient take as long as this many elements do.
_LEAST_WORK = 2**12
# Arrays of a block's size, each with its exponents, that are alive beside the coefficients.
_ARRAYS, _ARRAYS_FOR_A_TOTAL = 6, 3


def product(x: Node, axis: int) -> Node:
    """Keeps the axis, as 1."""
    length, shape = x.shape[axis], resized(x.shape, axis, 1)
    if length == 2:
        return slice_axis(x, axis, 0, 1) * slice_axis(x, axis, 1, 2)
    if length < 2:
        return x if length else constant(x.graph, 1, x.dtype, shape)
    return _make(PRODUCTS, [x], axis, shape)


def running_product(x: Node, axis: int) -> Node:
    return x if x.shape[axis] <= 1 else _make(PRODUCTS, [x], axis, x.shape)


def _make(op: Primitive, inputs: Sequence[Node], axis: int, shape: Shape) -> Node:
    # The graph does not show that each direction doubles the coefficients, so it is told.
    inputs[0].graph.spend(3 ** (len(inputs) - 1))
    return op(*inputs, axes=(axis,), length=shape[axis])


def _derivative(
    op: Primitive, inputs: Sequence[Node], axis: int, shape: Shape, mask: Node | None
) -> Flow | None:
    """Each input but x stands for one differentiation, and there can be one for each factor."""
    if len(inputs) - 1 > inputs[0].shape[axis]:
        return None
    value = _make(op, inputs, axis, shape)
    return Flow(value, None if mask is None else broadcast(mask, shape))


def _in_any(flow: Flow, axis: int) -> Node | None:
    return None if flow.mask is None else sum_over(flow.mask, [axis])


def _along(node: Node, flow: Flow, position: int, mask: Node | None) -> Flow | None:
    """Both primitives are linear in every input but x, which takes one more direction."""
    inputs = list(node.inputs)
    if position:
        inputs[position] = flow.settled()
    else:
        inputs.append(flow.settled())
    return _derivative(node.op, inputs, node.attrs.axes[0], node.shape, mask)


@dataclass(frozen=True, eq=False, repr=False)
class _Products(Primitive):
    def push_one(self, node: Node, tangent: Flow, position: int) -> Flow | None:
        (axis,), running = node.attrs.axes, node.shape == node.inputs[0].shape
        if running and tangent.mask is not None:
            return _along(node, tangent, position, cumsum(tangent.mask, axis))
        return _along(node, tangent, position, _in_any(tangent, axis))

    def pull_one(self, node: Node, cotangent: Flow, position: int) -> Flow | None:
        (axis,), mask = node.attrs.axes, cotangent.mask
        x, *others = (v for at, v in enumerate(node.inputs) if not at or at != position)
        if mask is not None and node.shape == x.shape:
            # Factors after the last product that is taken have no part in any later derivative.
            mask = flip(cumsum(flip(mask, [axis]), axis), [axis])
            x, others = where(mask, x, 1), [where(mask, v, 0) for v in others]
        return _derivative(COFACTORS, [x, cotangent.settled(), *others], axis, x.shape, mask)


@dataclass(frozen=True, eq=False, repr=False)
class _Cofactors(Primitive):
    def push_one(self, node: Node, tangent: Flow, position: int) -> Flow | None:
        return _along(node, tangent, position, _in_any(tangent, node.attrs.axes[0]))

    def pull_one(self, node: Node, cotangent: Flow, position: int) -> Flow | None:
        if position != 1:  # Higher derivatives are symmetric.
            return self.push_one(node, cotangent, position)
        (axis,), (x, seed, *directions) = node.attrs.axes, node.inputs
        inputs = [x, *directions, cotangent.settled()]
        return _derivative(PRODUCTS, inputs, axis, seed.shape, _in_any(cotangent, axis))


def _evaluate(xp: Any, node: Node, *arrays: Any) -> Any:
    """A block of lanes at a time, which bounds the scratch."""
    (axis,), shape = node.attrs.axes, node.inputs[0].shape
    outer, length, inner = prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])
    compute = cofactors if node.op is COFACTORS else partial(products, running=node.shape == shape)
    result = xp.empty(node.shape, node.dtype)
    output, *inputs = (a.reshape(outer, -1, inner).swapaxes(0, 1) for a in (result, *arrays))
    for lanes in blocks((outer, inner), _BLOCK // length):
        block = slice(None), *lanes
        output[block] = compute(xp, *(array[block] for array in inputs))
    return result


def _scratch(node: Node) -> int:
    (axis,), x, count = node.attrs.axes, node.inputs[0], len(node.inputs)
    is_total = node.op is PRODUCTS and count == 1 and node.shape != x.shape
    arrays = _ARRAYS_FOR_A_TOTAL if is_total else _ARRAYS + count + 2 ** (count - 1)
    block = min(x.size, max(_BLOCK, x.shape[axis]))
    copies = sum(source.nbytes for source in node.inputs)
    return copies + arrays * block * (widest(x.dtype).itemsize + 8)


def _work(node: Node) -> int:
    return max(node.inputs[0].size, _LEAST_WORK) << len(node.inputs)


def _factors(node: Node, position: int, values: IndexValues) -> Groups:
    is_running = node.op is PRODUCTS and node.shape == node.inputs[0].shape
    return same_lane(node, position, values)._replace(running=is_running)


def _declared(kind: type[Primitive], name: str) -> Primitive:
    """`length` is that of the result's lanes: 1 for a total."""
    return kind(
        name,
        WITHIN_LANES._replace(
            shape=lambda attrs, x, *_: resized(x.shape, attrs.axes[0], attrs.length),
            dependence=_factors,
        ),
        attributes=("axes", "length"),
        rounding=Rounding.PRODUCT,
        evaluate=_evaluate,
        scratch=_scratch,
        work=_work,
    )


PRODUCTS, COFACTORS = _declared(_Products, "products"), _declared(_Cofactors, "cofactors")
