"""What is known of an integer before it runs: its bounds, and its distance from another."""

from collections import Counter
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from gradwire_ops.catalog.declaring.operands import Weak
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Form
from gradwire_ops.primitives.arithmetic import ABS, ADD, MULTIPLY, NEGATIVE, SUBTRACT, WHERE
from gradwire_ops.primitives.casts import CONVERT
from gradwire_ops.primitives.leaves import CONSTANT, IOTA, constant_value
from gradwire_ops.primitives.views import PAD
from gradwire_ops.tensor.dtypes import BOOL, INT64, INTEGERS, extremes

Integer: TypeAlias = int | Weak | Node

_MOST_TERMS = 256


class Span(NamedTuple):
    """Both ends are included."""

    low: int
    high: int

    @classmethod
    def of(cls, *values: int) -> "Span":
        return cls(min(values), max(values))

    @classmethod
    def whole(cls, node: Node) -> "Span":
        return cls(*map(int, extremes(node.dtype)))


def is_integer(value: Any) -> bool:
    """Whether it is one whole number, known or not."""
    if isinstance(value, Weak | Node):
        return value.dtype in INTEGERS and not value.shape
    return type(value) is int


def node_of(value: Weak | Node) -> Node:
    return value.node if isinstance(value, Weak) else value


class Spans:
    """Indices within their span are not checked, so no span may ever be too narrow."""

    def __init__(self, known: dict[Node, Span] | None = None) -> None:
        self.known = {} if known is None else known
        self._found: dict[Node, Span] = {}

    def of(self, value: Integer) -> Span:
        if isinstance(value, int):
            return Span(value, value)
        root = node_of(value)
        pending = [root]
        while pending:
            node = pending[-1]
            follows = node.op.form in (Form.ELEMENTWISE, Form.VIEW) and node not in self.known
            missing = [x for x in node.inputs if x.dtype in INTEGERS and x not in self._found]
            if follows and missing and node not in self._found:
                pending += missing
                continue
            if node not in self._found:
                node.graph.spend(1)
                whole, span = Span.whole(node), self.known.get(node) or self._derived(node)
                fits = span is not None and whole.low <= span.low and span.high <= whole.high
                self._found[node] = span if span and fits else whole
            pending.pop()
        return self._found[root]

    def _derived(self, node: Node) -> Span | None:
        op, spans = node.op, [self._found[x] for x in node.inputs if x in self._found]
        if op is CONSTANT:
            return Span.of(int(constant_value(node)))
        if op is IOTA:
            return Span(0, node.size)
        if op is CONVERT and node.inputs[0].dtype == BOOL:
            return Span(0, 1)
        if not spans or op.form not in (Form.ELEMENTWISE, Form.VIEW):
            return None
        x, y = spans[0], spans[-1]
        if op in (WHERE, CONVERT) or (op.form is Form.VIEW and op is not PAD):
            return Span.of(*x, *y)
        if op.name == "extremum":
            return Span(*map(max if node.attrs.larger else min, x, y))
        if op.name == "remainder" and y.low > 0:
            return Span(0, min(y.high - 1, x.high) if x.low >= 0 else y.high - 1)
        if op.name == "floor_quotient" and y.low > 0:
            return Span.of(*(a // b for a, b in product(x, y)))
        rules: dict[object, Span] = {
            ADD: Span(x.low + y.low, x.high + y.high),
            SUBTRACT: Span(x.low - y.high, x.high - y.low),
            MULTIPLY: Span.of(*(a * b for a, b in product(x, y))),
            NEGATIVE: Span(-x.high, -x.low),
            ABS: Span(0, max(x.high, -x.low)),
        }
        return rules.get(op)


def distance(start: Integer, stop: Integer) -> int | None:
    """`stop - start`, if that is the same whatever they are."""
    pending: list[tuple[int | Node, int]] = [
        (end if isinstance(end, int) else node_of(end), factor)
        for end, factor in ((stop, 1), (start, -1))
    ]
    total, unknown = 0, Counter[Node]()
    for _ in range(_MOST_TERMS):
        if not pending:
            return None if any(unknown.values()) else total
        term, factor = pending.pop()
        if isinstance(term, int) or term.op is CONSTANT:
            total += factor * (term if isinstance(term, int) else int(constant_value(term)))
        elif term.op in (ADD, SUBTRACT, NEGATIVE):
            pending += [(x, factor) for x in term.inputs[:-1]]
            pending.append((term.inputs[-1], factor if term.op is ADD else -factor))
        elif term.op is MULTIPLY and any(x.op is CONSTANT for x in term.inputs):
            other, scale = sorted(term.inputs, key=lambda x: x.op is CONSTANT)
            pending.append((other, factor * int(constant_value(scale))))
        elif term.op is CONVERT and term.dtype == INT64 and term.inputs[0].dtype in INTEGERS:
            pending.append((term.inputs[0], factor))
        else:
            unknown[term] += factor
    return None
