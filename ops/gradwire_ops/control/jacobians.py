"""Many derivatives as one batch, and whole Jacobians as one for every row of an identity matrix."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from gradwire_ops.control.sharing import shared
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.flow import Flow, value_of
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import equal
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.leaves import iota, quantity, variable
from gradwire_ops.primitives.views import move_axis, reshape
from gradwire_ops.tensor.dtypes import BOOL
from gradwire_ops.transforms.batch import batch
from gradwire_ops.transforms.differentiate import pull_back, push_forward


class Pass(NamedTuple):
    """One derivative, of the elements that its body's parameters mark as seeded.

    The others are masked, so that an infinite slope stays in its own row or column.
    `reached` says which of the results are not just zeros.
    """

    body: Body
    reached: Sequence[bool]

    @classmethod
    def of(cls, seeded: Sequence[Node], sought: Sequence[Node], is_forward: bool) -> "Pass":
        graph = seeded[0].graph
        with graph.recording() as made:
            marks = tuple(variable(graph, BOOL, x.shape) for x in seeded)
            pairs = zip(seeded, marks, strict=True)
            seeds = [(x, Flow(cast(mark, x.dtype), mark, zeroed=True)) for x, mark in pairs]
            flows = (push_forward if is_forward else pull_back)(seeds, sought)
            found = list(map(value_of, flows, sought))
        return cls(Body(marks, tuple(shared(found, made))), list(map(bool, flows)))

    def for_each(self, wanted: Node, colours: Sequence[Node]) -> list[Node]:
        """Along a new axis 0: for each `wanted` colour, the pass that seeds the elements of it."""
        marks = [
            equal(reshape(cast(wanted, own.dtype), (wanted.size, *[1] * own.ndim)), own)
            for own in colours
        ]
        return batch(self.body, marks)


def own_colours(tensors: Sequence[Node]) -> list[Node]:
    """A colour for each element: its position among those of all the tensors."""
    numbers = (reshape(iota(x.graph, x.size), x.shape) for x in tensors)
    starts = accumulate((x.size for x in tensors), initial=0)
    return [x + quantity(x, at) if at else x for x, at in zip(numbers, starts, strict=False)]


def dense_jacobians(result: Node, targets: Sequence[Node]) -> list[Node | None]:
    """Of shape `result.shape + target.shape`, in the direction with fewer rows. All are real."""
    if result.size < sum(target.size for target in targets):
        found = _for_each_element(result, targets, is_forward=False)
    else:
        found = []
        for target in targets:
            (rows,) = _for_each_element(target, [result], is_forward=True)
            found.append(rows and move_axis(rows, 0, result.ndim))
    return [
        rows and reshape(cast(rows, target.dtype), (*result.shape, *target.shape))
        for rows, target in zip(found, targets, strict=True)
    ]


def _for_each_element(seeded: Node, sought: Sequence[Node], is_forward: bool) -> list[Node | None]:
    one = Pass.of([seeded], sought, is_forward)
    found = one.for_each(iota(seeded.graph, seeded.size), own_colours([seeded]))
    return [
        rows if is_reached else None for rows, is_reached in zip(found, one.reached, strict=True)
    ]
