"""Einstein summation, as a series of batched matrix products."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from math import prod
from typing import NamedTuple

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Operand, Sample
from gradwire_ops.catalog.declaring.families import Family, finish_reduction
from gradwire_ops.catalog.declaring.operands import Dense, unify
from gradwire_ops.errors import InvalidRequestError, ShapeMismatchError, quoted
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.matmul import matmul
from gradwire_ops.primitives.views import broadcast, reshape, slice_axis, sum_over, transpose
from gradwire_ops.tensor.dtypes import ALL

family = Family("Linear algebra")

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
# The search for the next pair looks at this many operands, so that it stays linear.
_SEARCH_WINDOW = 8


class _Factor(NamedTuple):
    node: Node
    labels: tuple[str, ...]

    def arranged(self, labels: Sequence[str]) -> Node:
        return transpose(self.node, [self.labels.index(label) for label in labels])

    def summed_to(self, kept: set[str]) -> "_Factor":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        node = finish_reduction(sum_over(self.node, axes), axes, keepdims=False)
        return _Factor(node, tuple(label for label in self.labels if label in kept))


def _einsum(*values: Dense, equation: str) -> Node:
    nodes = unify(values)
    terms, output = _parse(equation, [node.ndim for node in nodes])
    extents = _extents(terms, nodes)
    factors = [_diagonal(_Factor(*pair), extents) for pair in zip(nodes, terms, strict=True)]
    uses = Counter([*output, *(label for factor in factors for label in factor.labels)])

    def survivors(*group: _Factor) -> set[str]:
        inside = Counter(label for factor in group for label in factor.labels)
        return {label for label, count in inside.items() if uses[label] > count}

    while len(factors) > 1:
        left, right = min(
            combinations(factors[:_SEARCH_WINDOW], 2),
            key=lambda pair: prod(extents[label] for label in survivors(*pair)),
        )
        product = _contract(left, right, survivors(left, right), extents)
        uses.subtract([*left.labels, *right.labels])
        uses.update(product.labels)
        factors = [product, *(f for f in factors if f is not left and f is not right)]
    return factors[0].summed_to(set(output)).arranged(output)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[tuple[str, ...]], tuple[str, ...]]:
    """The labels of each operand and of the result. An ellipsis becomes `.2`, `.1`."""

    def refuse(problem: str) -> InvalidRequestError:
        return InvalidRequestError(f"equation {quoted(equation)} {problem}", "attrs.equation")

    sources, arrow, target = equation.replace(" ", "").partition("->")
    texts = sources.split(",")
    if not all(_TERM.fullmatch(text) for text in (*texts, target)):
        raise refuse("must be letters and at most one ... for each operand, as in 'ij,jk->ik'")
    if len(texts) != len(ranks):
        raise refuse(f"names {len(texts)} operands, but there are {len(ranks)}")
    terms = []
    for at, (text, rank) in enumerate(zip(texts, ranks, strict=True)):
        terms.append(_labels(text, rank - len(text.replace("...", ""))))
        if len(terms[-1]) != rank:
            raise ShapeMismatchError(
                f"the term {quoted(text)} does not suit x{at}, of rank {rank}", f"inputs.x{at}"
            )
    counts = Counter(label for term in terms for label in term)
    if not arrow:
        target = "..." + "".join(sorted(k for k, n in counts.items() if n == 1 and k.isalpha()))
    output = _labels(target, sum(not label.isalpha() for label in counts))
    if len(set(output)) < len(output) or not set(output) <= set(counts):
        raise refuse("must give its result only letters of its operands, each once")
    return terms, output


def _labels(text: str, hidden: int) -> tuple[str, ...]:
    before, ellipsis, after = text.partition("...")
    return (*before, *(f".{back}" for back in range(hidden, 0, -1) if ellipsis), *after)


def _extents(terms: Sequence[tuple[str, ...]], nodes: Sequence[Node]) -> dict[str, int]:
    extents: dict[str, int] = {}
    for at, (term, node) in enumerate(zip(terms, nodes, strict=True)):
        own: dict[str, int] = {}
        for label, extent in zip(term, node.shape, strict=True):
            known = extents.get(label, 1)
            repeated = own.setdefault(label, extent)
            if repeated != extent or len({known, extent} - {1}) > 1:
                other = known if repeated == extent else repeated
                raise ShapeMismatchError(
                    f"subscript {label if label.isalpha() else '...'} has extent {extent} in "
                    f"x{at}, of shape {list(node.shape)}, but {other} elsewhere",
                    f"inputs.x{at}",
                )
            extents[label] = known if extent == 1 else extent
    return extents


def _diagonal(factor: _Factor, extents: dict[str, int]) -> _Factor:
    """At full extents, with each label once."""
    node, labels = broadcast(factor.node, tuple(extents[k] for k in factor.labels)), factor.labels
    for label, count in Counter(labels).items():
        if count > 1:  # Once those axes are one, it is a slice with a step.
            order = sorted(range(len(labels)), key=lambda axis: labels[axis] == label)
            labels, extent = (*(other for other in labels if other != label), label), extents[label]
            flat = reshape(
                transpose(node, order), [*(extents[k] for k in labels[:-1]), extent**count]
            )
            node = slice_axis(flat, flat.ndim - 1, 0, None, sum(extent**n for n in range(count)))
    return _Factor(node, labels)


def _contract(left: _Factor, right: _Factor, kept: set[str], extents: dict[str, int]) -> _Factor:
    left = left.summed_to(kept | set(right.labels))
    right = right.summed_to(kept | set(left.labels))
    batch = [label for label in left.labels if label in right.labels and label in kept]
    inner = [label for label in left.labels if label not in kept]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]

    def matrices(factor: _Factor, *groups: list[str]) -> Node:
        arranged = factor.arranged([label for group in groups for label in group])
        return reshape(arranged, [prod(extents[label] for label in group) for group in groups])

    product = matmul(matrices(left, batch, rows, inner), matrices(right, batch, inner, columns))
    labels = (*batch, *rows, *columns)
    return _Factor(reshape(product, [extents[label] for label in labels]), labels)


family.add(
    "einsum",
    "Sums of products, written in Einstein's notation as in NumPy.",
    _einsum,
    [Operand("x", variadic=True)],
    (
        Sample({"x0": (2, 3), "x1": (3, 2), "x2": (2,)}, {"equation": "ij,jk,k->i"}),
        Sample({"x0": (2, 2, 3), "x1": (3, 2)}, {"equation": "...ij,jk"}),
        Sample({"x0": (3, 3, 2)}, {"equation": "iij->ji"}),
        Sample({"x0": (2,), "x1": (3,)}, {"equation": "i,j->ji"}),
    ),
    attrs=(Attr("equation", attrs.TEXT, "the subscripts, such as ij,jk->ik"),),
    dtypes=ALL,
)
