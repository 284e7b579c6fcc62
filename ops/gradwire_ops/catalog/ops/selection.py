"""Ops that choose between operands. Their derivatives choose too, and never multiply by a mask."""

from collections.abc import Callable

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Operand, Sample
from gradwire_ops.catalog.declaring.families import Family, X, Y, promoting
from gradwire_ops.catalog.declaring.operands import Dense, as_node, unify
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Elementwise, Rounding
from gradwire_ops.primitives.arithmetic import apply, equal, isnan, where
from gradwire_ops.primitives.leaves import full_like
from gradwire_ops.tensor.dtypes import ALL

family = Family("Selection")

_TIE_RULES = ("split", "x", "y", "none")


def maximum(x: Node, y: Node, ties: str) -> Node:
    return apply(_EXTREMUM, x, y, larger=True, ties=ties)


def minimum(x: Node, y: Node, ties: str) -> Node:
    return apply(_EXTREMUM, x, y, larger=False, ties=ties)


def _beats(x: Node, y: Node, larger: bool, or_ties: bool) -> Node:
    high, low = (x, y) if larger else (y, x)
    return high >= low if or_ties else high > low


def _extremum_value(node: Node) -> Node:
    x, y = node.inputs
    return where(_beats(x, y, node.attrs.larger, or_ties=True) | isnan(x), x, y)


def _share(t: Flow, out: Node, side: str) -> Flow:
    larger, ties = out.attrs.larger, out.attrs.ties
    x, y = out.inputs
    own, other = (x, y) if side == "x" else (y, x)
    taken = t.only(_beats(own, other, larger, or_ties=ties in ("split", side)))
    return taken * where(equal(x, y), 0.5, full_like(x, 1)) if ties == "split" else taken


def _ignoring_nan(larger: bool) -> Callable[[Node, Node], Node]:
    return lambda x, y: where(_beats(x, y, larger, or_ties=True) | isnan(y), x, y)


def _where(condition: Dense, x: Dense, y: Dense) -> Node:
    return where(as_node(condition), *unify([x, y]))


def _clip(x: Dense, low: Dense | None, high: Dense | None) -> Node:
    result, *bounds = unify([value for value in (x, low, high) if value is not None], rounds=True)
    if low is not None:
        result = maximum(result, bounds[0], ties="x")
    return result if high is None else minimum(result, bounds[-1], ties="x")


_EXTREMUM = Elementwise(
    "extremum",
    attributes=("larger", "ties"),
    rounding=Rounding.EXACT,
    expand=_extremum_value,
    rules=(lambda t, out, *_: _share(t, out, "x"), lambda t, out, *_: _share(t, out, "y")),
)

family.add(
    "where",
    "x where the condition holds, else y.",
    _where,
    (Operand("condition", role="condition"), X, Y),
    [
        Sample({"condition": condition, "x": x, "y": y})
        for condition, x, y in [
            ((2, 3), (2, 3), (2, 3)),
            ((2, 1), (3,), ()),
            ((3,), (2, 1), (2, 3)),
            ((), (), ()),
            ((0, 3), (3,), (0, 1)),
        ]
    ],
    dtypes=ALL,
    elementwise=True,
)

for _name, _word, _function in [("max", "larger", maximum), ("min", "smaller", minimum)]:
    family.binary(
        _function.__name__,
        f"The {_word} of x and y. With a NaN it is NaN, and neither side gets a gradient.",
        promoting(_function, rounds=True),
        aliases=(f"elementwise_{_name}",),
        attrs=(Attr("ties", attrs.choice(*_TIE_RULES), "who gets the gradient of a tie", "split"),),
        samples=[Sample({"x": (4,), "y": (4,)}, {"ties": rule}) for rule in _TIE_RULES[1:]],
    )
    family.binary(
        f"f{_name}",
        f"The {_word} of x and y, ignoring a NaN. A tie goes to x.",
        promoting(_ignoring_nan(_function is maximum), rounds=True),
    )

family.add(
    "clip",
    "x, held between min and max. On a bound the gradient goes to x.",
    _clip,
    (
        X,
        Operand("min", optional=True, domain=(-2.0, -0.5)),
        Operand("max", optional=True, domain=(0.5, 2.0)),
    ),
    (
        Sample({"x": (2, 3), "min": (), "max": (3,)}),
        Sample({"x": (3,), "min": (2, 3)}),
        Sample({"x": (5,), "max": (5,)}),
        Sample({"x": (), "min": (), "max": ()}),
        Sample({"x": (0,), "min": ()}),
    ),
    elementwise=True,
)
