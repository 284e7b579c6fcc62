"""Constructors for families of ops that differ only in their mathematics."""

from collections.abc import Callable, Sequence
from typing import Any

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Op, Operand, Sample
from gradwire_ops.catalog.declaring.operands import (
    Dense,
    Value,
    as_node,
    at_axis,
    reduction_axes,
    unify,
)
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import aligned
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.primitives.sparse_algebra import on_entries
from gradwire_ops.primitives.views import reshape
from gradwire_ops.tensor.dense import Shape

X, Y = Operand("x"), Operand("y")
INDICES = Operand("indices", role="indices")
EVERY_LAYOUT = ("dense", "coo", "csr")
POSITIVE = (0.2, 3.0)

PADDLE_AXIS = Attr(
    "axis",
    attrs.INTEGER,
    "the axis at which the operand of lower rank starts; -1 aligns the ends",
    -1,
)
AXES = Attr("axis", attrs.INTEGERS, "the axes to reduce; null or [] is all of them", None)
KEEPDIMS = Attr("keepdims", attrs.FLAG, "keep the reduced axes, with extent 1", False)

UNARY_SAMPLES = (Sample({"x": (2, 3)}), Sample({"x": ()}), Sample({"x": (0, 2)}))
BINARY_SAMPLES = tuple(
    Sample({"x": x, "y": y})
    for x, y in [
        ((2, 3), (2, 3)),
        ((2, 3), (3,)),
        ((3,), (2, 3)),
        ((2, 1), (1, 3)),
        ((2, 3), ()),
        ((), ()),
        ((0, 3), (3,)),
    ]
)
AXIS_SAMPLE = Sample({"x": (2, 3, 2), "y": (3,)}, {"axis": 1})
REDUCTION_SAMPLES = (
    Sample({"x": (2, 3)}),
    Sample({"x": (3, 2)}, {"axis": 0}),
    Sample({"x": (2, 5)}, {"axis": -1, "keepdims": True}),
    Sample({"x": (2, 2, 3)}, {"axis": [0, 2]}),
    Sample({"x": (0, 3)}, {"axis": 1}),
    Sample({"x": ()}),
)


class Family:
    """Collects the ops of one file. Extra keywords go to `Op`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.ops: list[Op] = []

    def add(
        self,
        name: str,
        summary: str,
        build: Callable[..., Any],
        inputs: Sequence[Operand] = (X,),
        samples: Sequence[Sample] = UNARY_SAMPLES,
        **options: Any,
    ) -> Op:
        op = Op(name, summary, self.name, build, tuple(inputs), tuple(samples), **options)
        self.ops.append(op)
        return op

    def unary(
        self,
        name: str,
        summary: str,
        function: Callable[..., Node],
        *,
        floating: bool = True,
        domain: tuple[float, float] = X.domain,
        kinks: tuple[float, ...] = (),
        sparse: bool = False,
        **options: Any,
    ) -> Op:
        """`floating` turns integers into float64 first. It takes `sparse` tensors if it keeps 0."""

        def build(x: Value, **settings: Any) -> Value:
            if isinstance(x, SparseNode):
                return on_entries(x, lambda values: function(as_node(values, floating), **settings))
            return function(as_node(x, floating), **settings)

        operand = Operand("x", domain=domain, kinks=kinks)
        options |= {"layouts": EVERY_LAYOUT} if sparse else {}
        return self.add(name, summary, build, [operand], elementwise=True, **options)

    def binary(
        self,
        name: str,
        summary: str,
        build: Callable[..., Any],
        *,
        inputs: Sequence[Operand] = (X, Y),
        attrs: tuple[Attr, ...] = (),
        samples: Sequence[Sample] = (),
        **options: Any,
    ) -> Op:
        """`build` sees its operands after Paddle's `axis` has placed them."""

        def build_at_axis(x: Dense, y: Dense, axis: int, **settings: Any) -> Any:
            return build(*at_axis(x, y, axis), **settings)

        return self.add(
            name,
            summary,
            build_at_axis,
            inputs,
            (*BINARY_SAMPLES, AXIS_SAMPLE, *samples),
            attrs=(*attrs, PADDLE_AXIS),
            elementwise=True,
            **options,
        )

    def reduction(
        self,
        name: str,
        summary: str,
        function: Callable[..., Node],
        *,
        floating: bool = True,
        attrs: tuple[Attr, ...] = (),
        samples: Sequence[Sample] = (),
        **options: Any,
    ) -> Op:
        """`function(x, axes)` keeps the reduced axes as 1s."""

        def build(x: Dense, axis: Sequence[int] | None, keepdims: bool, **settings: Any) -> Node:
            axes = reduction_axes(axis, len(x.shape))
            return finish_reduction(
                function(as_node(x, floating), axes, **settings), axes, keepdims
            )

        every_sample = (*REDUCTION_SAMPLES, *samples)
        return self.add(
            name, summary, build, samples=every_sample, attrs=(AXES, KEEPDIMS, *attrs), **options
        )


def promoting(
    function: Callable[..., Node], floating: bool = False, rounds: bool = False
) -> Callable[..., Node]:
    """`function`, for operands that have yet to be promoted and broadcast."""

    def build(*values: Dense, **settings: Any) -> Node:
        return function(*aligned(*unify(values, floating, rounds)), **settings)

    return build


def finish_reduction(kept: Node, axes: Sequence[int], keepdims: bool) -> Node:
    return kept if keepdims else reshape(kept, without(kept.shape, axes))


def without(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(extent for axis, extent in enumerate(shape) if axis not in axes)
