"""The steps of loops that are analysed together."""

from dataclasses import dataclass

import numpy as np

from gradwire_ops.tensor.dense import Array


@dataclass(frozen=True, eq=False)
class Steps:
    """Step i lies within step `owners[i]` of the `outer` ones. Outside any loop there is one."""

    outer: "Steps | None" = None
    owners: Array | None = None

    @property
    def count(self) -> int:
        return 1 if self.owners is None else len(self.owners)

    @property
    def depth(self) -> int:
        return 0 if self.outer is None else 1 + self.outer.depth

    @property
    def outermost(self) -> "Steps":
        return self if self.outer is None else self.outer.outermost

    def within(self, enclosing: "Steps") -> Array:
        """For each step, the one of `enclosing` that holds it."""
        if enclosing is self:
            return np.arange(self.count)
        assert self.outer is not None
        assert self.owners is not None
        found: Array = self.outer.within(enclosing)[self.owners]
        return found

    def spread(self, values: Array, of: "Steps") -> Array:
        """Values for each of some enclosing steps, as they broadcast over these."""
        return values if of is self or of.count == 1 else values[self.within(of)]


def innermost(*steps: Steps) -> Steps:
    return max(steps, key=lambda some: some.depth)
