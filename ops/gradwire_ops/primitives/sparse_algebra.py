"""Sparse tensors whose entries are regrouped, counted, or sampled from a dense tensor."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gradwire_ops.errors import UncountedError
from gradwire_ops.graph.node import Node, ancestors
from gradwire_ops.graph.primitive import Elementwise
from gradwire_ops.primitives.arithmetic import IDENTITY
from gradwire_ops.primitives.indexing import scatter_sum
from gradwire_ops.primitives.leaves import CONSTANT, QUANTITY, refilled
from gradwire_ops.primitives.matmul import MATMUL
from gradwire_ops.primitives.patterns import PatternNode
from gradwire_ops.primitives.sparse import SparseNode, at_entries, rows_at_entries
from gradwire_ops.primitives.views import (
    BROADCAST,
    RESHAPE,
    matrix_transpose,
    reshape,
    slice_axis,
    sum_over,
    with_rank,
)
from gradwire_ops.tensor.regrouping import Keep

# A product is taken entry by entry if at most one in so many of its elements is stored.
_SPARSE_ENOUGH = 8


def regroup(operands: Sequence[SparseNode], keep: Keep, layout: str) -> list[SparseNode]:
    """The operands on one pattern, which has each place once."""
    first = operands[0].pattern
    is_alone = all(x.pattern == first for x in operands) and first.layout == layout
    if is_alone and (first.is_sorted or (first.is_distinct and keep == "first")):
        return list(operands)
    pattern, ids = first.regrouped([x.pattern for x in operands[1:]], keep, layout)
    pairs = zip(operands, ids, strict=True)
    return [SparseNode(pattern, scatter_sum(x.values, own, pattern.capacity)) for x, own in pairs]


def merged(x: SparseNode) -> SparseNode:
    """With its duplicates added up. The order of the entries stays."""
    return regroup([x], "first", x.pattern.layout)[0]


def on_entries(
    x: SparseNode, function: Callable[[Node], Node], is_linear: bool = False
) -> SparseNode:
    """Unless the function is linear, duplicates are added first."""
    x = x if is_linear else merged(x)
    return x.with_values(function(x.values))


def counted(x: SparseNode) -> SparseNode:
    """With room for just the entries that it has. Whoever traces must count them when asked."""
    pattern, graph = x.pattern, x.graph
    if pattern.exact:
        return x
    if pattern.node not in graph.entry_counts:
        if not graph.counts_to_come:
            error = UncountedError(
                "how many values this has is known only from the tensors' indices"
            )
            error.culprit = pattern.node
            raise error
        graph.entry_counts[pattern.node] = graph.counts_to_come.pop(0)
    count = graph.entry_counts[pattern.node]
    return SparseNode(
        replace(pattern, capacity=count, exact=True), slice_axis(x.values, 0, 0, count)
    )


def sampled_product(x: Node, y: Node, pattern: PatternNode) -> Node:
    """`x @ y` at each entry of a pattern with no dense axes. Their batch axes broadcast to its."""
    rank = len(pattern.shape)
    rows = rows_at_entries(with_rank(x, rank), pattern, rank - 2)
    columns = rows_at_entries(matrix_transpose(with_rank(y, rank)), pattern, rank - 1)
    return reshape(sum_over(rows * columns, [1]), (pattern.capacity,))


def sampled(dense: Node, pattern: PatternNode) -> Node:
    """`at_entries`, computing only those of a large product and of what follows from it.

    A variable that a program differentiates with respect to is computed whole.
    """
    rank = len(pattern.shape)
    is_worth = pattern.sparse_dim == rank > 1 and dense.size >= _SPARSE_ENOUGH * pattern.capacity
    if not is_worth or dense.shape[-2:] != pattern.shape[-2:]:
        return at_entries(dense, pattern)
    entered, pending = set(), [dense]
    while pending:
        node = pending.pop()
        if node not in entered and (node.op is MATMUL or _keeps_places(node)):
            entered.add(node)
            pending += () if node.op is MATMUL else node.inputs
    products = {node for node in entered if node.op is MATMUL}
    if not products:
        return at_entries(dense, pattern)
    found: dict[Node, Node] = {}
    for node in ancestors([dense], within=entered - products):
        if node in products:
            found[node] = sampled_product(node.inputs[0], node.inputs[1], pattern)
        elif node not in entered:
            source = node.inputs[0] if node.op is BROADCAST else node
            found[node] = _leaf(source, pattern)
        else:
            inputs = [found[source] for source in node.inputs]
            found[node] = node.remade(inputs) if isinstance(node.op, Elementwise) else inputs[0]
    return found[dense]


def _keeps_places(node: Node) -> bool:
    """Whether each element comes from those at its own place, counted from the last axis."""
    if isinstance(node.op, Elementwise):
        return node.op is not IDENTITY
    if node.op not in (BROADCAST, RESHAPE):
        return False
    source = node.inputs[0].shape
    return source[-2:] == node.shape[-2:] and (
        node.op is BROADCAST or (1,) * (node.ndim - len(source)) + source == node.shape
    )


def _leaf(node: Node, pattern: PatternNode) -> Node:
    if node.op in (CONSTANT, QUANTITY):
        return refilled(node, (pattern.capacity,))
    return at_entries(node, pattern).broadcast((pattern.capacity,))
