"""The kinds of primitive. A primitive says all that any transform or engine needs to know of it.

Reverse mode carries the conjugate of PyTorch's complex gradient, so that a holomorphic rule is
the same in both directions. `differentiate` conjugates on the way in and out.
"""

from collections import namedtuple
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from gradwire_ops.graph.flow import Flow, accumulate
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.shaping import ELEMENTWISE, UNSHAPED, Shaping, is_batched
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import OPAQUE, DType

# (incoming derivative, the node, its inputs...) -> outgoing derivative
Rule: TypeAlias = Callable[..., Flow | None]
# (the node, a cotangent or a mask) -> the same for one input
Transpose: TypeAlias = Callable[[Node, Node], Node]
# A derivative for each input, or for each result. `None` is no dependence.
Flows: TypeAlias = Sequence[Flow | None]


class MissingRuleError(NotImplementedError):
    """A transform met a primitive that was declared without the rule that it needs."""

    def __init__(self, op: "Primitive", rule: str) -> None:
        super().__init__(f"the primitive {op.name} has no {rule} rule")


class Form(Enum):
    """How the planner treats a primitive."""

    LEAF = auto()
    ELEMENTWISE = auto()
    VIEW = auto()
    GATHER = auto()
    REDUCTION = auto()
    LIBRARY = auto()
    HOST = auto()  # A library call that takes and gives host values on every device.
    RESULT = auto()  # One result of a node that has several.
    WRITE = auto()
    LOOP = auto()


class Rounding(Enum):
    """How a primitive makes and passes on rounding errors, which picks its error bound."""

    NONE = auto()  # Its value does not depend on them.
    UNCHANGED = auto()  # It has the value of its first input.
    EXACT = auto()  # It rounds nothing, and moves no further than its inputs did.
    FUNCTION = auto()  # It is accurate relative to its result.
    FORMULA = auto()  # The same, except where its result crosses 0.
    MOVES = auto()  # Each element is one of an input's.
    EXTREMUM = auto()
    SUM = auto()
    RUNNING_SUM = auto()
    SCATTERED_SUM = auto()
    INNER_PRODUCT = auto()
    PRODUCT = auto()
    FACTORISATION = auto()
    SPECTRUM = auto()  # Every element of a lane shares in the errors of all.
    PLACES = auto()  # It moves, or adds, the elements of its second input into its first.
    REPEATS = auto()


class Root(NamedTuple):
    """The `degree`-th root of the sum of each part to that even power, summed over `axes` too."""

    degree: int
    parts: tuple[Node, ...]
    axes: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    """An operation of a graph. Calling it, with inputs and named `attributes`, makes a node.

    It computes either by `evaluate(xp, node, *arrays)`, where `xp` is NumPy or CuPy, or by
    `expand(node)`, which restates it in simpler primitives once differentiation is done.
    The other rules are each given the node:

    results        the dtype and shape of each, if there are several; `evaluate` gives a tuple
    scratch        the most bytes that `evaluate` needs beside its results
    work           its operations, if those are far more than its elements
    multiply_adds  those of its operations that run at the rate of BLAS
    in_kernels     the same value from primitives that fuse, where that is faster; else `None`
    root           whether it is a `Root`, whose kink at 0 its even powers do not have
    overwrites     how many of its first results may take the memory of as many first inputs
    first_alone    given also its inputs: its first result, for when no other is used; or `None`
    harmless       given also one input's value: another of that shape, which is never refused

    A library call is given contiguous operands, unless it `reads_matrices` as BLAS does.
    """

    name: str
    shaping: Shaping = UNSHAPED
    _: KW_ONLY
    attributes: tuple[str, ...] = ()
    form: Form = Form.LIBRARY
    rounding: Rounding | None = None
    reads_matrices: bool = False
    evaluate: Callable[..., Any] | None = None
    expand: Callable[[Node], Node] | None = None
    results: Callable[[Node], Sequence[tuple[DType, Shape]]] | None = None
    scratch: Callable[[Node], int] = lambda node: 0
    work: Callable[[Node], int] = lambda node: node.size
    multiply_adds: Callable[[Node], int] = lambda node: 0
    in_kernels: Callable[[Node], Node | None] = lambda node: None
    root: Callable[[Node], Root | None] = lambda node: None
    overwrites: Callable[[Node], int] = lambda node: 0
    first_alone: Callable[..., Node | None] = lambda node, *inputs: None
    harmless: Callable[[Node, Node], Node] = lambda node, value: value.filled(0)

    @property
    def keeps_masks(self) -> bool:
        """Whether it never refuses, and an element that is not taken spoils no derivative."""
        return self.form in (Form.LEAF, Form.RESULT)

    def __call__(self, *inputs: Node, dtype: DType | None = None, **attrs: Any) -> Node:
        """The result has the dtype of the first input, unless given another."""
        named, graph = self.named(**attrs), inputs[0].graph
        if self.results is not None:
            return graph.node(self, inputs, named, OPAQUE, ())
        if self.shaping.shape is None:
            raise MissingRuleError(self, "shape")
        shape = self.shaping.shape(named, *inputs)
        return graph.node(self, inputs, named, inputs[0].dtype if dtype is None else dtype, shape)

    def named(self, **attrs: Any) -> Any:
        """The `attrs` of a node: a named tuple."""
        return _attributes_type(self.attributes)(**attrs)

    def split(self, node: Node) -> tuple[Node, ...]:
        """A node for each result, if it has several."""
        if self.results is None:
            return ()
        return tuple(
            node.graph.keep(Node(node.graph, RESULT, (node,), RESULT.named(position=at), *result))
            for at, result in enumerate(self.results(node))
        )

    def carries(self, position: int) -> bool:
        """Whether derivatives pass through that input."""
        return True

    def push(self, node: Node, tangents: Flows) -> Flows:
        """The tangent of each result, given those of the inputs, of which some are present."""
        total = None
        for position, tangent in enumerate(tangents):
            if tangent is not None and self.carries(position):
                part = self.push_one(node, tangent, position)
                total = total if part is None else part if total is None else total + part
        return (total,)

    def pull(self, node: Node, cotangents: Flows, active: Sequence[bool]) -> Flows:
        """What the cotangents of the results add to that of each `active` input."""
        (cotangent,) = cotangents
        assert cotangent is not None
        return [
            self.pull_one(node, cotangent, position) if wanted and self.carries(position) else None
            for position, wanted in enumerate(active)
        ]

    def pull_onto(
        self, node: Node, cotangents: Flows, active: Sequence[bool], totals: dict[Node, Flow]
    ) -> None:
        """Adds what `pull` gives to the inputs' `totals`. Some primitives add to just a part."""
        accumulate(totals, zip(node.inputs, self.pull(node, cotangents, active), strict=True))

    def only_rows(self, node: Node, inputs: Sequence[Node], taken: Node) -> Sequence[Node]:
        """Inputs for its batching rule, with which the rows that are not `taken` do no harm."""
        if self.keeps_masks:
            return inputs
        pairs = zip(inputs, is_batched(node, inputs), strict=True)
        return [taken.by_row(x, self.harmless(node, x)) if many else x for x, many in pairs]

    def restated(self, node: Node, inputs: Sequence[Node], restate: Callable[..., Node]) -> Node:
        """For one that holds a body: itself on `inputs`, with `restate` applied to that body."""
        raise MissingRuleError(self, "restating")

    def push_one(self, node: Node, tangent: Flow, position: int) -> Flow | None:
        raise MissingRuleError(self, "forward derivative")

    def pull_one(self, node: Node, cotangent: Flow, position: int) -> Flow | None:
        raise MissingRuleError(self, "reverse derivative")

    def __repr__(self) -> str:
        return self.name

    def _rule(self, rules: Sequence[Any], position: int) -> Any:
        if position >= len(rules):
            raise MissingRuleError(self, "derivative")
        return rules[position]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Elementwise(Primitive):
    """One rule for each input scales or selects a derivative, in either direction; `None` ends it.

    Only an op that changes dtype or conjugates needs `transposes` of its own.
    `cost` is roughly how many additions it is worth. `ufunc`, if given, names the NumPy function
    that `evaluate` merely calls.
    """

    shaping: Shaping = ELEMENTWISE
    form: Form = Form.ELEMENTWISE
    rounding: Rounding = Rounding.FORMULA
    rules: tuple[Rule | None, ...] = ()
    transposes: tuple[Rule | None, ...] = ()
    cost: int = 1
    from_libm: bool = False
    ufunc: str | None = None

    @property
    def keeps_masks(self) -> bool:
        return True

    def carries(self, position: int) -> bool:
        return self._rule(self.rules, position) is not None

    def push_one(self, node: Node, tangent: Flow, position: int) -> Flow | None:
        return _follow(self._rule(self.rules, position), node, tangent)

    def pull_one(self, node: Node, cotangent: Flow, position: int) -> Flow | None:
        return _follow(self._rule(self.transposes or self.rules, position), node, cotangent)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Linear(Primitive):
    """Linear in each input that has a transpose, so its tangent is itself.

    `fills` says that it writes zeros which come from no input, and `drops` that it leaves
    elements unread. Both make positions that carry no derivative, as a selection does.
    """

    transposes: tuple[Transpose | None, ...]
    fills: bool = False
    drops: bool = False
    carries_masks: bool = True

    @property
    def keeps_masks(self) -> bool:
        return self.carries_masks

    def carries(self, position: int) -> bool:
        return self._rule(self.transposes, position) is not None

    def push_one(self, node: Node, tangent: Flow, position: int) -> Flow | None:
        def reapply(value: Node) -> Node:
            inputs = (*node.inputs[:position], value, *node.inputs[position + 1 :])
            return node.remade(inputs, value.dtype)

        return tangent.moved(reapply, self.fills) if self.carries_masks else tangent.mixed(reapply)

    def pull_one(self, node: Node, cotangent: Flow, position: int) -> Flow | None:
        transpose = self._rule(self.transposes, position)
        if self.carries_masks:
            return cotangent.moved(lambda value: transpose(node, value), self.drops)
        return cotangent.mixed(lambda value: transpose(node, value))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class General(Primitive):
    """Any other with one result: `jvp` and `vjp` hold one rule for each input, in other ops.

    If it has an expansion and no `rounding` of its own, it rounds as that does.
    """

    jvp: tuple[Rule | None, ...]
    vjp: tuple[Rule | None, ...]

    def carries(self, position: int) -> bool:
        return self._rule(self.jvp, position) is not None

    def push_one(self, node: Node, tangent: Flow, position: int) -> Flow | None:
        return _follow(self._rule(self.jvp, position), node, tangent)

    def pull_one(self, node: Node, cotangent: Flow, position: int) -> Flow | None:
        return _follow(self._rule(self.vjp, position), node, cotangent)


@cache
def _attributes_type(names: tuple[str, ...]) -> Any:
    return namedtuple("Attributes", names)


def _follow(rule: Rule, node: Node, flow: Flow) -> Flow | None:
    return rule(flow, node, *node.inputs)


# Derivatives pass it by: a primitive's rules take and give those of all its results at once.
RESULT = Primitive(
    "result",
    attributes=("position",),
    form=Form.RESULT,
    evaluate=lambda xp, node, several: several[node.attrs.position],
)
BUNDLE = Primitive("bundle")


def bundle(results: Sequence[Node]) -> Node:
    """What a node with several results is restated as, if that is not one node. It is not kept."""
    several = Node(results[0].graph, BUNDLE, (), (), OPAQUE, ())
    several.parts = tuple(results)
    return several


def overwritten(node: Node) -> Node | None:
    """The node whose memory it may take: an earlier state of the same tensor."""
    maker, position = (node.inputs[0], node.attrs.position) if node.op is RESULT else (node, 0)
    return maker.inputs[position] if position < maker.op.overwrites(maker) else None


def first_state(node: Node) -> Node:
    while (earlier := overwritten(node)) is not None:
        node = earlier
    return node
