"""Nodes that read a sparse pattern on the host, and give ids or another pattern.

How many entries a derived pattern has is known only when it runs. Its nodes are sized for the
most there can be, and ids past the real count are -1, which gathers and sums pass over.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Form, Primitive
from gradwire_ops.graph.shaping import Shaping
from gradwire_ops.primitives.indexing import expand_runs
from gradwire_ops.tensor import regrouping, structure
from gradwire_ops.tensor.dense import Array, Shape
from gradwire_ops.tensor.dtypes import INT32, INT64, OPAQUE, DType
from gradwire_ops.tensor.regrouping import Keep
from gradwire_ops.tensor.sparse import CooPattern, CsrPattern, Pattern
from gradwire_ops.tensor.structure import Axes, Mark
from gradwire_ops.tensor.values import TensorSpec

# Sorting and joining keep about this many int64 arrays alive, beside one per coordinate.
_WORKING_COLUMNS = 6


@dataclass(frozen=True)
class PatternNode:
    """A pattern in a graph. `exact` says that it has all `capacity` entries.

    It `is_distinct` if it is known that no place comes twice, and `is_sorted` if they also rise.
    """

    node: Node
    layout: str
    shape: Shape
    sparse_dim: int
    index_dtype: DType
    capacity: int
    exact: bool = True
    is_distinct: bool = False
    is_sorted: bool = False

    def spec(self, dtype: DType) -> TensorSpec:
        return TensorSpec(
            dtype, self.shape, self.layout, self.sparse_dim, self.capacity, self.index_dtype
        )

    def extent(self, axes: Axes) -> int:
        return prod(self.shape[axis] for axis in axes)

    def keys(self, axes: Axes) -> Node:
        """Each entry's row-major position among `axes`."""
        if structure.is_row_axes(self.layout, self.sparse_dim, axes):
            dtype = self.index_dtype if self.sparse_dim == 2 else INT64
            offsets = self._ids(_ROW_OFFSETS, (), self.extent(axes) + 1, dtype, columns=3)
            return expand_runs(offsets, self.capacity)
        if len(axes) == 1 and structure.is_stored_axis(self.layout, self.sparse_dim, axes[0]):
            return self._ids(_KEYS, axes, self.capacity, self.index_dtype, columns=0)
        return self._ids(_KEYS, axes, self.capacity, columns=len(axes))

    def occupied_keys(self, axes: Axes) -> Node:
        """The distinct `keys`, ascending."""
        return self._ids(OCCUPIED, axes, min(self.capacity, self.extent(axes)), columns=2)

    def ranks(self, axes: Axes) -> Node:
        """Each entry's rank among the distinct coordinates along `axes`."""
        return self._ids(_RANKS, axes, self.capacity, columns=_WORKING_COLUMNS + 2 * len(axes))

    def summed(self, kept: Axes, keepdims: bool, shape: Shape, by_table: bool) -> "PatternNode":
        """The sorted pattern of a sum that leaves the sparse axes `kept`."""
        result = replace(
            self,
            layout=self.layout if keepdims else "coo",
            shape=shape,
            sparse_dim=self.sparse_dim if keepdims else len(kept),
            capacity=min(self.capacity, self.extent(kept)),
            exact=False,
            is_distinct=True,
            is_sorted=True,
        )
        return self._derive(_SUMMED, (kept, by_table), result)

    def with_dense_shape(self, dense_shape: Shape) -> "PatternNode":
        shape = self.shape[: self.sparse_dim] + dense_shape
        return self._derive(_PERMUTED, tuple(range(self.sparse_dim)), replace(self, shape=shape))

    def transposed(self, order: Axes) -> "PatternNode":
        """For a pattern with no dense axes. The entries keep their order, so it is COO."""
        shape, is_sorted = tuple(self.shape[axis] for axis in order), list(order) == sorted(order)
        result = replace(self, layout="coo", shape=shape, is_sorted=self.is_sorted and is_sorted)
        if max(self.shape) > 2**31:
            result = replace(result, index_dtype=INT64)
        return self._derive(_PERMUTED, order, result)

    def reshaped(self, shape: Shape, sparse_dim: int) -> "PatternNode":
        """The entries keep their order, so it is COO."""
        dtype = INT64 if max(shape) > 2**31 else self.index_dtype
        result = replace(self, layout="coo", shape=shape, sparse_dim=sparse_dim, index_dtype=dtype)
        return self._derive(_RESHAPED, None, result)

    def regrouped(
        self, others: Sequence["PatternNode"], keep: Keep, layout: str
    ) -> tuple["PatternNode", Sequence[Node]]:
        """What `regrouping.regrouped` gives for this pattern and others of its shape."""
        operands = self, *others
        lengths = tuple(one.capacity for one in operands)
        capacity = min(
            (min if keep == "all" else sum)(lengths), prod(self.shape[: self.sparse_dim])
        )
        is_narrow = capacity < 2**31 and all(one.index_dtype == INT32 for one in operands)
        how = keep, layout, INT32 if is_narrow else INT64
        rows = prod(self.shape[:-1]) if "csr" in (layout, self.layout) else 0
        scratch = 8 * (sum(lengths) * (_WORKING_COLUMNS + 3 * self.sparse_dim) + 3 * rows)
        nodes = (one.node for one in operands)
        node, *ids = _REGROUPED(*nodes, scratch=scratch, how=how, lengths=lengths).results
        is_sorted = keep != "first"
        result = PatternNode(
            node, layout, self.shape, self.sparse_dim, how[2], capacity, False, True, is_sorted
        )
        return result, ids

    def match(self, source: "PatternNode") -> tuple[Node, Node]:
        """The keys of `structure.match`: this pattern's, then those of `source`."""
        scratch = 8 * (self.capacity + source.capacity) * (_WORKING_COLUMNS + 2 * len(self.shape))
        lengths = self.capacity, source.capacity
        ours, theirs = _MATCH(self.node, source.node, scratch=scratch, lengths=lengths).results
        return ours, theirs

    def _ids(
        self, op: Primitive, axes: Axes, length: int, dtype: DType = INT64, *, columns: int
    ) -> Node:
        scratch = 8 * columns * max(length, 0 if op is _ROW_OFFSETS else self.capacity)
        return op(self.node, dtype=dtype, scratch=scratch, axes=axes, length=length)

    def _derive(self, op: Primitive, how: object, result: "PatternNode") -> "PatternNode":
        spec = result.spec(INT64)
        scratch = 4 * replace(spec, shape=spec.shape[: spec.sparse_dim]).nbytes
        return replace(result, node=op(self.node, scratch=scratch, how=how, spec=spec))


def occupied_with(mark: Mark, node: Node, pattern: Pattern) -> Array:
    """The value of an `OCCUPIED` node, for a backend that has a faster way to mark keys."""
    return _padded(structure.occupied_keys(pattern, node.attrs.axes, mark), node)


def _on_host(name: str, shaping: Shaping, *attributes: str, **rules: Any) -> Primitive:
    return Primitive(
        name,
        shaping,
        attributes=("scratch", *attributes),
        form=Form.HOST,
        scratch=lambda node: node.attrs.scratch,
        **rules,
    )


def _giving_ids(name: str, compute: Callable[[Any, Axes], Array]) -> Primitive:
    def evaluate(xp: Any, node: Node, pattern: Pattern) -> Array:
        return _padded(compute(pattern, node.attrs.axes), node)

    shaping = Shaping(lambda attrs, pattern: (attrs.length,))
    return _on_host(name, shaping, "axes", "length", evaluate=evaluate)


def _giving_pattern(name: str, compute: Callable[[Pattern, Any, TensorSpec], Pattern]) -> Primitive:
    def evaluate(xp: Any, node: Node, pattern: Pattern) -> Pattern:
        return compute(pattern, node.attrs.how, node.attrs.spec)

    return _on_host(name, Shaping(lambda attrs, pattern: ()), "how", "spec", evaluate=evaluate)


def _evaluate_match(xp: Any, node: Node, ours: Pattern, theirs: Pattern) -> tuple[Array, ...]:
    return tuple(map(_padded, structure.match(ours, theirs), node.results))


def _evaluate_regrouped(xp: Any, node: Node, *patterns: Pattern) -> tuple[Any, ...]:
    pattern, ids = regrouping.regrouped(patterns, *node.attrs.how)
    return pattern, *map(_padded, ids, node.parts[1:])


def _reshaped(pattern: Pattern, how: None, spec: TensorSpec) -> Pattern:
    assert spec.index_dtype is not None
    compute = partial(regrouping.reshaped, pattern, spec.shape, spec.sparse_dim, spec.index_dtype)
    return pattern.analysis(("reshaped", spec.shape, spec.sparse_dim), compute)


def _padded(ids: Array, node: Node) -> Array:
    if len(ids) == node.size:
        return ids.astype(node.dtype, copy=False)
    padded = np.full(node.size, -1, node.dtype)
    padded[: len(ids)] = ids
    return padded


def _summed(pattern: Pattern, how: tuple[Axes, bool], spec: TensorSpec) -> Pattern:
    kept, by_table = how

    def compute() -> Pattern:
        if not by_table:
            columns = structure.ranked(pattern, kept)[1]
        elif len(kept) == 1 or not pattern.nnz:
            columns = [structure.occupied_keys(pattern, kept)] * len(kept)
        else:
            extents = [pattern.shape[axis] for axis in kept]
            columns = list(np.unravel_index(structure.occupied_keys(pattern, kept), extents))
        if spec.sparse_dim != len(kept):
            by_axis, zeros = dict(zip(kept, columns, strict=True)), np.zeros_like(columns[0])
            columns = [by_axis.get(axis, zeros) for axis in range(spec.sparse_dim)]
        return structure.sorted_pattern(spec.layout, spec.shape, columns, pattern.index_dtype)

    return pattern.analysis(("summed", kept, spec.layout, spec.shape), compute)


def _permuted(pattern: Pattern, order: Axes, spec: TensorSpec) -> Pattern:
    if isinstance(pattern, CooPattern) and list(order) == sorted(order):
        return CooPattern(spec.shape, pattern.indices)

    def compute() -> Pattern:
        columns = [pattern.coordinates(axis) for axis in order]
        return CooPattern(spec.shape, np.array(columns, spec.index_dtype))

    return pattern.analysis(("permuted", order), compute)


def _row_offsets(pattern: CsrPattern, axes: Axes) -> Array:
    return pattern.analysis("row_offsets", pattern.row_offsets)


_KEYS = _giving_ids("keys", structure.flat_keys)
_ROW_OFFSETS = _giving_ids("row_offsets", _row_offsets)
OCCUPIED = _giving_ids("occupied_keys", structure.occupied_keys)
_RANKS = _giving_ids("ranks", lambda pattern, axes: structure.ranked(pattern, axes)[0])
_SUMMED = _giving_pattern("summed_pattern", _summed)
_PERMUTED = _giving_pattern("permuted_pattern", _permuted)
_RESHAPED = _giving_pattern("reshaped_pattern", _reshaped)
_REGROUPED = _on_host(
    "regrouped",
    Shaping(),
    "how",
    "lengths",
    results=lambda node: [(OPAQUE, ()), *((INT64, (length,)) for length in node.attrs.lengths)],
    evaluate=_evaluate_regrouped,
)
_MATCH = _on_host(
    "match",
    Shaping(),
    "lengths",
    results=lambda node: [(INT64, (length,)) for length in node.attrs.lengths],
    evaluate=_evaluate_match,
)
