"""Interned, immutable graph nodes."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from math import prod
from typing import TYPE_CHECKING, Any, TypeAlias

from gradwire_ops.errors import (
    OverBudgetError,
    RefusalError,
    ShapeMismatchError,
    TooLargeError,
)
from gradwire_ops.interruption import checkpoint, will_hold
from gradwire_ops.tensor.dense import Shape, is_addressable
from gradwire_ops.tensor.dtypes import DType

if TYPE_CHECKING:
    from gradwire_ops.graph.primitive import Primitive

MAX_NODES = 50_000
# With its part of the plan that is made from it. Programs of several kinds took 300 to 750.
BYTES_PER_NODE = 800
# Interning lets a program repeat work without adding nodes, so steps are counted as well.
_STEPS_PER_NODE = 8
# Ops add axes of their own for a while; NumPy allows 64.
_MAX_INNER_RANK = 48

# Filled by `primitives.arithmetic`, which needs `Node` to exist first.
OPERATORS: dict[str, Callable[..., Node]] = {}


def _operator(name: str, swapped: bool = False) -> Callable[[Node, Term], Node]:
    if swapped:
        return lambda node, other: OPERATORS[name](other, node)
    return lambda node, other: OPERATORS[name](node, other)


class Node:
    """One value in a graph. `index` grows from inputs to outputs, so it is a topological order.

    `attrs` is a named tuple of the primitive's attributes. A node with several results is opaque
    itself, and `parts` holds a node for each.
    Operators broadcast but never promote. `==` stays identity: use `arithmetic.equal`.
    """

    __slots__ = ("attrs", "dtype", "graph", "index", "inputs", "op", "origin", "parts", "shape")

    def __init__(
        self,
        graph: Graph,
        op: Primitive,
        inputs: tuple[Node, ...],
        attrs: Any,
        dtype: DType,
        shape: Shape,
    ) -> None:
        self.graph = graph
        self.op = op
        self.inputs = inputs
        self.attrs = attrs
        self.dtype = dtype
        self.shape = shape
        self.index = len(graph)
        self.origin = graph.origin
        self.parts: tuple[Node, ...] = ()

    @property
    def results(self) -> tuple[Node, ...]:
        return self.parts or (self,)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def remade(self, inputs: Iterable[Node], dtype: DType | None = None, **attrs: Any) -> Node:
        """The same primitive on other inputs, with the same dtype and attributes unless given."""
        dtype = self.dtype if dtype is None else dtype
        return self.op(*inputs, dtype=dtype, **(self.attrs._asdict() | attrs))

    def broadcast(self, shape: Shape) -> Node:
        return OPERATORS["broadcast"](self, shape)

    def filled(self, value: complex, dtype: DType | None = None) -> Node:
        """A constant of the same shape."""
        return OPERATORS["filled"](self, value, dtype)

    def by_row(self, chosen: Term, other: Term) -> Node:
        """`select`, where this is a flag for each index of the others' first axis."""
        rank = max(term.ndim for term in (chosen, other) if isinstance(term, Node))
        return OPERATORS["reshape"](self, (*self.shape, *[1] * (rank - 1))).select(chosen, other)

    def select(self, chosen: Term, other: Term) -> Node:
        """`chosen` where this is true."""
        return OPERATORS["select"](self, chosen, other)

    def __repr__(self) -> str:
        return f"<%{self.index} {self.op.name} {self.dtype}{list(self.shape)}>"

    def __neg__(self) -> Node:
        return OPERATORS["negative"](self)

    def __invert__(self) -> Node:
        return OPERATORS["not"](self)

    def __abs__(self) -> Node:
        return OPERATORS["abs"](self)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")


Term: TypeAlias = Node | float
# A node that is not in its graph yet -> what stands in for it, or `None` to have it as it is.
Rewrite: TypeAlias = Callable[[Node], Node | None]


class Graph:
    """Makes nodes, and gives back the existing one when the same is asked for again.

    `rewrite` sees each node first, and so also those that it makes itself. `twins` lists, for a
    loop's result, the results of other loops that have its value. Each derived sparse pattern
    whose size a shape rests on takes the next of `counts_to_come` into `entry_counts`.
    """

    def __init__(self, max_nodes: int = MAX_NODES, rewrite: Rewrite | None = None) -> None:
        self._rewrite = rewrite
        self._nodes: dict[tuple[Any, ...], Node] = {}
        self.origin = ""  # The place in a program that new nodes come from.
        self._max_nodes = max_nodes
        self._steps_left = _STEPS_PER_NODE * max_nodes
        self._asked_for: set[Node] | None = None
        self.twins: dict[Node, list[Node]] = {}
        self.counts_to_come: list[int] = []
        self.entry_counts: dict[Node, int] = {}

    def __len__(self) -> int:
        return len(self._nodes)

    def node(
        self, op: Primitive, inputs: tuple[Node, ...], attrs: Any, dtype: DType, shape: Shape
    ) -> Node:
        proposed = Node(self, op, inputs, attrs, dtype, shape)
        return (self._rewrite and self._rewrite(proposed)) or self.keep(proposed)

    def copy(self, node: Node, inputs: tuple[Node, ...], dtype: DType | None = None) -> Node:
        """A node of any graph, on inputs of the same shapes in this one."""
        dtype = node.dtype if dtype is None else dtype
        return self.node(node.op, inputs, node.attrs, dtype, node.shape)

    def keep(self, node: Node) -> Node:
        """A proposed node as it is, or its equal if there is one."""
        self.spend(1)
        key = (node.op, node.inputs, node.attrs, node.dtype, node.shape)
        found = self._nodes.get(key)
        if found is None:
            if not node.inputs or node.shape != node.inputs[0].shape:
                _check_shape(node.shape)
            will_hold(BYTES_PER_NODE)
            node.index, self._nodes[key] = len(self._nodes), node
            node.parts, found = node.op.split(node), node
        if self._asked_for is not None:
            self._asked_for.update((found, *found.parts))
        return found

    @contextmanager
    def recording(self) -> Iterator[set[Node]]:
        """Gathers the nodes that are asked for within it, whether or not they are new."""
        outside, inside = self._asked_for, set[Node]()
        self._asked_for = inside
        try:
            yield inside
        finally:
            self._asked_for = outside
            if outside is not None:
                outside |= inside

    @contextmanager
    def placing(self) -> Iterator[None]:
        """Within it `origin` may be set freely. A refusal gets the outer one, or else the inner."""
        outside = self.origin
        try:
            yield
        except RefusalError as error:
            raise error.at(outside or self.origin) from None
        finally:
            self.origin = outside

    def spend(self, steps: int) -> None:
        checkpoint()
        self._steps_left -= steps
        if self._steps_left < 0 or len(self._nodes) >= self._max_nodes:
            raise TooLargeError(
                f"the graph grows past the limit of {self._max_nodes:,} nodes; "
                "each nested grad multiplies its size, so use fewer, or a shorter program"
            )


def _check_shape(shape: Shape) -> None:
    if len(shape) > _MAX_INNER_RANK:
        raise ShapeMismatchError(f"an intermediate result would have rank {len(shape)}")
    if not is_addressable(shape):
        raise OverBudgetError(f"a tensor of shape {list(shape)} could never fit in memory")


def ancestors(
    roots: Iterable[Node],
    since: int = 0,
    stop_at: Container[Node] = (),
    within: Container[Node] | None = None,
) -> list[Node]:
    """`roots` and all they depend on, inputs first.

    Nodes older than index `since` are left out. Those in `stop_at`, or not `within` a set, are
    listed but not entered.
    """
    seen = set(roots)
    pending = list(seen)
    while pending:
        node = pending.pop()
        if node in stop_at or (within is not None and node not in within):
            continue
        for source in node.inputs:
            if source.index >= since and source not in seen:
                seen.add(source)
                pending.append(source)
    return sorted(seen, key=lambda node: node.index)


def dependents(order: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """`sources`, and those of `order` that depend on them. In `order`, inputs come first."""
    reached = set(sources)
    for node in order:
        if not reached.isdisjoint(node.inputs):
            reached.add(node)
    return reached
