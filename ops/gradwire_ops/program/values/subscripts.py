"""NumPy's indexing: integers, slices, None, an ellipsis and integer tensors."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from gradwire_ops.catalog.declaring.operands import Weak, as_node
from gradwire_ops.catalog.ops.indexing import take_jointly
from gradwire_ops.errors import IndexDtypeError, InvalidProgramError, ShapeMismatchError, quoted
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.indexing import checked_indices
from gradwire_ops.primitives.leaves import constant, quantity
from gradwire_ops.primitives.tables import Window, read
from gradwire_ops.primitives.views import broadcast_shapes, reshape, select_ranges, with_rank
from gradwire_ops.program.values.integers import Spans, distance, is_integer, node_of
from gradwire_ops.program.values.lists import is_sequence
from gradwire_ops.program.values.problems import NotConstantError
from gradwire_ops.program.values.tensors import as_dense, describe
from gradwire_ops.tensor.dense import MAX_RANK, Shape, row_major
from gradwire_ops.tensor.dtypes import BOOL, INT64, INTEGERS

# A part is small in a tensor that is this many times larger, and has more than so many elements.
_MANY_PARTS, _SMALL_TENSOR = 8, 64


class Indexing(NamedTuple):
    """What is known where an index is written.

    `in_loop` says that it is in a traced step. `may_unroll` says whether unrolling would make a
    node a constant, at a place that every step reaches.
    """

    spans: Spans
    in_loop: bool
    may_unroll: Callable[[Node], bool]


class Selection(NamedTuple):
    """The elements at `ranges`, each moved along by its axis's entry in `shifts`, if any.

    Dropping and adding axes of 1 gives them the shape `basic`, whose axes come from `sources`.
    Some of those are then indexed by `tensors`, whose common shape stands at the axis `at`.
    """

    ranges: list[range]
    shifts: dict[int, Node]
    basic: list[int]
    sources: list[int | None]
    tensors: dict[int, Node]
    at: int

    @property
    def shape(self) -> Shape:
        others = [n for axis, n in enumerate(self.basic) if axis not in self.tensors]
        return (*others[: self.at], *self._picked, *others[self.at :])

    @property
    def is_static(self) -> bool:
        return not (self.shifts or self.tensors)

    def is_small_in(self, x: Node) -> bool:
        return x.size > max(_SMALL_TENSOR, _MANY_PARTS * prod(self.shape))

    def window_in(self, x: Node) -> tuple[Node, Window]:
        """Its starts, and its window."""
        pitches, rank = row_major(x.shape), len(self.shape)
        strides = [
            0 if source is None else self.ranges[source].step * pitches[source]
            for axis, source in enumerate(self.sources)
            if axis not in self.tensors
        ]
        strides[self.at : self.at] = [0] * len(self._picked)
        after = (1,) * (rank - self.at - len(self._picked))
        moves = list(self.shifts.items())
        for axis, indices in self.tensors.items():
            moves.append((self.sources[axis] or 0, reshape(indices, indices.shape + after)))
        terms = [move * quantity(move, pitches[source]) for source, move in moves]
        starts = sum(terms[1:], terms[0]) if terms else constant(x.graph, 0, INT64)
        offset = sum(span.start * pitch for span, pitch in zip(self.ranges, pitches, strict=True))
        return with_rank(starts, rank), Window(self.shape, offset, tuple(strides))

    @property
    def _picked(self) -> Shape:
        return broadcast_shapes(*(x.shape for x in self.tensors.values())) if self.tensors else ()


def make_slice(start: Any, stop: Any, step: Any) -> slice:
    for bound in (start, stop, step):
        if isinstance(bound, Node | Weak) and bound.dtype not in INTEGERS:
            raise _not_integers(node_of(bound), "a slice's bound", "send it in attrs")
        if bound is not None and not is_integer(bound):
            raise InvalidProgramError(f"a slice takes integers, not {describe(bound)}")
    if isinstance(step, Node | Weak):
        raise NotConstantError.of("a slice's step must be a constant", node_of(step))
    if step == 0:
        raise InvalidProgramError("a slice's step cannot be 0")
    return slice(start, stop, step)


def moving_bound(index: slice) -> Node | None:
    """One of its bounds that is not known yet."""
    return next((node_of(x) for x in (index.start, index.stop) if isinstance(x, Node | Weak)), None)


def subscript(x: Node, index: Any, context: Indexing) -> Node:
    part = select(x, index, context)
    one_place = part.tensors and all(indices.size == 1 for indices in part.tensors.values())
    by_window = part.shifts or (context.in_loop and (one_place or part.is_small_in(x)))
    if by_window and prod(part.shape):
        return read(x, *part.window_in(x))
    basic = reshape(select_ranges(x, part.ranges), part.basic)
    if not part.tensors:
        return basic
    return take_jointly(basic, list(part.tensors), list(part.tensors.values()), part.at)


def select(x: Node, index: Any, context: Indexing) -> Selection:
    items = [_as_item(x, item) for item in (index if type(index) is tuple else [index])]
    named = sum(item is not None and item is not Ellipsis for item in items)
    ellipses = [at for at, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        raise InvalidProgramError("an index can have only one ...")
    if named > x.ndim:
        raise ShapeMismatchError(f"{named} indices are too many for shape {list(x.shape)}")
    # Beside a tensor, integers are advanced indices too. If those stand together their axes
    # replace them; otherwise they go first.
    advanced = [at for at, item in enumerate(items) if isinstance(item, Node | int)]
    together = bool(advanced) and advanced[-1] - advanced[0] + 1 == len(advanced)
    gap = ellipses[0] if ellipses else len(items)
    part = _selected(
        x, [*items[:gap], *[slice(None)] * (x.ndim - named), *items[gap + 1 :]], context
    )
    part = part._replace(at=min(part.tensors, default=0) if together else 0)
    if len(part.shape) > MAX_RANK:
        problem = f"the result would have rank {len(part.shape)}; the limit is {MAX_RANK}"
        raise ShapeMismatchError(problem)
    return part


def check_index(index: int, extent: int, place: str) -> None:
    if not -extent <= index < extent:
        raise ShapeMismatchError(f"index {quoted(index)} is out of range for {place}")


def from_the_start(indices: Node, extent: int, axis: int, spans: Spans) -> Node:
    """Indices that are not known to be in range are checked as they run."""
    low, high = spans.of(indices)
    if low < -extent or high >= extent or indices.dtype != INT64:
        return checked_indices(indices, extent, axis)
    return indices if low >= 0 else where(indices < 0, indices + extent, indices)


def _as_item(x: Node, item: Any) -> Any:
    if item is None or item is Ellipsis or type(item) in (int, slice):
        return item
    node = as_node(as_dense(x.graph, item))
    if is_sequence(item) and not node.size:
        return cast(node, INT64)
    if node.dtype not in INTEGERS:
        fix = "to pick by a mask, use where" if node.dtype == BOOL else 'use astype(i, "int64")'
        raise _not_integers(node, "an index", fix)
    return node


def _not_integers(node: Node, subject: str, fix: str) -> IndexDtypeError:
    error = IndexDtypeError(f"{subject} must be an integer, not {node.dtype}; {fix}")
    error.culprit = node
    return error


def _selected(x: Node, items: Sequence[Any], context: Indexing) -> Selection:
    part = Selection([], {}, [], [], {}, 0)
    for item in items:
        axis = len(part.ranges)
        if item is None:
            part.basic.append(1)
            part.sources.append(None)
            continue
        extent = x.shape[axis]
        if isinstance(item, int):
            check_index(item, extent, f"axis {axis} of shape {list(x.shape)}")
            part.ranges.append(range(item % extent, item % extent + 1))
            continue
        if isinstance(item, Node):
            part.tensors[len(part.basic)] = from_the_start(item, extent, axis, context.spans)
            span = range(extent)
        elif moving_bound(item) is not None:
            span, part.shifts[axis] = _moving(item, extent, axis, context)
        else:
            span = range(extent)[item]
        part.ranges.append(span)
        part.basic.append(len(span))
        part.sources.append(axis)
    return part


def _moving(item: slice, extent: int, axis: int, context: Indexing) -> tuple[range, Node]:
    """A slice of constant length: the lowest range that it can be, and how far that is moved."""
    bound, step = moving_bound(item), item.step or 1
    length = None if item.start is None or item.stop is None else distance(item.start, item.stop)
    if length is None or isinstance(item.start, int):
        problem = "a slice must have a constant length, as x[i:i + 2] has; this one's varies"
        raise NotConstantError.of(problem, bound)
    span, start = range(0, length, step), cast(node_of(item.start), INT64)
    reach = abs(span[-1]) if span else 0
    if step < 0:
        span, start = range(reach, reach + length, step), start - reach
    # Python takes a bound below 0 from the other end, and cuts a slice short at the ends.
    bounds = [context.spans.of(end) for end in (item.start, item.stop)]
    from_the_end = all(high < 0 for _, high in bounds)
    start = start + extent if from_the_end else start
    low, high = context.spans.of(start)
    is_inside = not span or (low >= 0 and high + reach < extent)
    if not is_inside or not (from_the_end or all(low >= 0 for low, _ in bounds)):
        if context.may_unroll(start):
            raise NotConstantError.of("this slice reaches past an end at some step", start)
        if reach >= extent:
            raise ShapeMismatchError(f"this slice is longer than axis {axis}, of extent {extent}")
    return span, start if is_inside else checked_indices(start, extent - reach, axis, is_slice=True)
