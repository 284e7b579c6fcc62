"""Which axis of a tensor holds the rows of a loop kernel, and what is left for one row."""

from dataclasses import dataclass
from math import prod

from gradwire_ops.tensor.dense import Shape, row_major


class UnsuitableError(Exception):
    """The loop is too large for a kernel, or its rows are not independent."""


def require(condition: object) -> None:
    if not condition:
        raise UnsuitableError


@dataclass(frozen=True)
class RowAxes:
    """The rows of a kernel, whose shape is `batch`. With no axes there is one row.

    In a tensor they lie along axes of that shape, or along one axis whose extent is a multiple of
    their number, and then each has as many neighbouring elements.
    """

    batch: Shape

    @property
    def count(self) -> int:
        return prod(self.batch)

    def of(self, shape: Shape) -> range:
        """Its row axes. With none, all rows share it."""
        if not self.batch:
            return range(0)
        found = [range(at, at + 1) for at, extent in enumerate(shape) if extent % self.count == 0]
        if len(self.batch) > 1:
            runs = (range(at, at + len(self.batch)) for at in range(len(shape)))
            found += [run for run in runs if shape[run.start : run.stop] == self.batch]
        require(len(found) <= 1)
        return found[0] if found else range(0)

    def one_row(self, shape: Shape) -> Shape:
        axes = self.of(shape)
        own = prod(shape[axis] for axis in axes) // self.count
        return tuple(own if axis in axes else extent for axis, extent in enumerate(shape))

    def stride(self, shape: Shape, strides: tuple[int, ...] | None = None) -> int:
        """From one row to the next."""
        axes, steps = self.of(shape), row_major(shape) if strides is None else strides
        require(all(steps[axis] == steps[axis + 1] * shape[axis + 1] for axis in axes[:-1]))
        return steps[axes[-1]] * self.one_row(shape)[axes[-1]] if axes else 0

    def keeps_apart(self, table: Shape, shape: Shape, strides: tuple[int, ...]) -> bool:
        """Whether a window's row axes are whole axes of its table, so that rows cannot meet."""
        axes, pitches = self.of(shape), row_major(table)
        own = shape[axes.start : axes.stop], strides[axes.start : axes.stop]
        runs = (slice(at, at + len(axes)) for at in range(len(table)))
        return not axes or any(own == (table[run], pitches[run]) for run in runs)
