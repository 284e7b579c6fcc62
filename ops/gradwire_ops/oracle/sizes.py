"""The arithmetic on sizes that error bounds are written in. All of it is float64."""

import math
from collections.abc import Iterable, Sequence
from functools import reduce

from gradwire_ops.catalog.numerics.floats import floor
from gradwire_ops.catalog.registry import OPS
from gradwire_ops.graph.node import Node, Term
from gradwire_ops.primitives.arithmetic import add, where
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.leaves import full_like, iota
from gradwire_ops.primitives.views import reshape
from gradwire_ops.tensor.dtypes import FLOAT64

# Steps for `scattered_signs`.
IRRATIONALS = (0.6180339887498949, 0.41421356237309515, 0.7320508075688772)


def size_of(x: Node) -> Node:
    size: Node = OPS["abs"].build(x)
    return size


def again(node: Node, inputs: Sequence[Node]) -> Node:
    """The node's op, on other inputs."""
    return node.remade(inputs, FLOAT64)


def smaller(x: Node, y: Term) -> Node:
    """`y` where `x` is NaN."""
    return where(x < y, x, y)


def larger(x: Node, y: Term) -> Node:
    """`y` where `x` is NaN."""
    return where(x > y, x, y)


def total(parts: Iterable[Node | None]) -> Node | None:
    present = [part for part in parts if part is not None]
    return reduce(add, present) if present else None


def finite(x: Node) -> Node:
    """Where a value or a slope is not finite nothing is allowed for, rather than everything."""
    return where(abs(x) < math.inf, x, 0)


def scattered_signs(like: Node, step: float) -> Node:
    """1 and -1 in no pattern that data is likely to share. `step` is an irrational number."""
    position = cast(iota(like.graph, like.size), FLOAT64)
    turns = position * (position * step + step)
    return reshape(where(turns - floor(turns) < 0.5, 1, full_like(turns, -1)), like.shape)
