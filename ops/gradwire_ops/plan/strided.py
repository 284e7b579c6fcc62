"""Strided views of buffers, and the maps from a loop's indices to a node's."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.views import BROADCAST, PAD, RESHAPE, SLICE, TRANSPOSE
from gradwire_ops.primitives.windows import WINDOWS
from gradwire_ops.tensor.dense import Shape, row_major


class Coordinate(NamedTuple):
    """`offset`, plus `step * index[axis]` for each (axis, step) of its `terms`."""

    offset: int
    terms: tuple[tuple[int, int], ...] = ()

    def moved(self, offset: int, times: int = 1) -> "Coordinate":
        terms = tuple((axis, step * times) for axis, step in self.terms)
        return Coordinate(offset + times * self.offset, terms)

    def plus(self, other: "Coordinate") -> "Coordinate":
        return Coordinate(self.offset + other.offset, self.terms + other.terms)

    def strides(self, rank: int) -> tuple[int, ...]:
        return tuple(sum(step for own, step in self.terms if own == axis) for axis in range(rank))


IndexMap: TypeAlias = tuple[Coordinate, ...]

ZERO = Coordinate(0)


class View(NamedTuple):
    """Part of the contiguous buffer that holds the node `buffer`. Units are its elements."""

    buffer: Node
    shape: Shape
    offset: int
    strides: tuple[int, ...]

    @property
    def is_contiguous(self) -> bool:
        return 0 in self.shape or all(
            extent == 1 or stride == dense
            for extent, stride, dense in zip(
                self.shape, self.strides, row_major(self.shape), strict=True
            )
        )

    @property
    def transposed(self) -> "View":
        """With its last two axes swapped."""
        shape, strides = ((*both[:-2], both[-1], both[-2]) for both in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def reshaped(self, shape: Shape) -> "View | None":
        """The same elements in another shape, if strides can say where those lie."""
        axes = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] > 1]
        strides, left, stride = list[int](), 1, 1
        for extent in reversed(shape):
            while left % extent:  # The next axis must go on where what is left of this one ends.
                more, step = axes.pop()
                if left > 1 and step != left * stride:
                    return None
                left, stride = left * more, stride if left > 1 else step
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return View(self.buffer, shape, self.offset, tuple(reversed(strides)))

    def through(self, index_map: IndexMap, shape: Shape) -> "View":
        """The view that a loop over `shape` sees."""
        offset, strides = self.offset, [0] * len(shape)
        for (start, terms), stride in zip(index_map, self.strides, strict=True):
            offset += start * stride
            for axis, step in terms:
                strides[axis] += step * stride
        return View(self.buffer, shape, offset, tuple(strides))


def whole(node: Node) -> View:
    return View(node, node.shape, 0, row_major(node.shape))


def identity_map(shape: Shape) -> IndexMap:
    return tuple(ZERO if n == 1 else Coordinate(0, ((axis, 1),)) for axis, n in enumerate(shape))


def is_regrouping(node: Node) -> bool:
    """Whether it is a reshape that splits or merges axes, which no index map can express."""
    if node.op is not RESHAPE:
        return False
    return [n for n in node.shape if n != 1] != [n for n in node.inputs[0].shape if n != 1]


def source_map(node: Node, index_map: IndexMap) -> IndexMap:
    """Where a view node's input is read, given where the node is."""
    source = node.inputs[0].shape
    if node.op is TRANSPOSE:
        return tuple(index_map[node.attrs.order.index(axis)] for axis in range(node.ndim))
    if node.op is RESHAPE:
        long = (at for at, extent in zip(index_map, node.shape, strict=True) if extent != 1)
        return tuple(ZERO if extent == 1 else next(long) for extent in source)
    if node.op is SLICE:
        return tuple(
            at.moved(span.start, span.step)
            for at, span in zip(index_map, node.attrs.ranges, strict=True)
        )
    if node.op is WINDOWS:
        count = len(node.attrs.slides)
        slid = zip(node.attrs.slides, index_map[-2 * count :], index_map[-count:], strict=False)
        within = (tap.moved(0, s.dilation).plus(place.moved(0, s.stride)) for s, tap, place in slid)
        return (*index_map[: -2 * count], *within)
    assert node.op in (BROADCAST, PAD)
    shifts = node.attrs.before if node.op is PAD else (0,) * node.ndim
    return tuple(
        ZERO if extent == 1 else at.moved(-shift)
        for at, shift, extent in zip(index_map, shifts, source, strict=True)
    )


def suits_blas(shape: Shape, strides: Sequence[int]) -> bool:
    """Whether BLAS can read such matrices where they lie. Strides are in elements."""
    return lies_by_columns(shape, strides) or lies_by_columns(shape[:-3:-1], strides[:-3:-1])


def lies_by_columns(shape: Shape, strides: Sequence[int]) -> bool:
    """Whether each column is contiguous, and the next begins no sooner than it ends."""
    (rows, columns), (down, across) = shape[-2:], strides[-2:]
    return (rows == 1 or down == 1) and (columns == 1 or across >= rows)
