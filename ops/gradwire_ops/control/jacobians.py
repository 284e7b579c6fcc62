"""Whole Jacobians, as one derivative for every row of an identity matrix."""

from collections.abc import Sequence
from itertools import accumulate

from gradwire_ops.control.sharing import shared
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.flow import Flow, value_of
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import equal
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.leaves import iota, is_constant, quantity, variable
from gradwire_ops.primitives.views import move_axis, reshape
from gradwire_ops.tensor.dtypes import INT64
from gradwire_ops.transforms.batch import batch
from gradwire_ops.transforms.differentiate import pull_back, push_forward


def one_pass(
    seeded: Sequence[Node],
    colours: Sequence[Node],
    sought: Sequence[Node],
    is_forward: bool,
    masks: bool = True,
) -> Body:
    """From a colour to the derivatives that follow from seeding the elements which have it.

    With `masks` on the other elements, an infinite slope stays in its own row or column.
    """
    graph = seeded[0].graph
    with graph.recording() as made:
        colour, seeds = variable(graph, INT64), []
        for node, own in zip(seeded, colours, strict=True):
            marks = equal(cast(colour, own.dtype), own).broadcast(node.shape)
            seeds.append((node, Flow(cast(marks, node.dtype), marks if masks else None, True)))
        flows = (push_forward if is_forward else pull_back)(seeds, sought)
        found = list(map(value_of, flows, sought))
    return Body((colour,), tuple(shared(found, made)))


def own_colours(tensors: Sequence[Node]) -> list[Node]:
    """A colour for each element: its position among those of all the tensors."""
    numbers = (reshape(iota(x.graph, x.size), x.shape) for x in tensors)
    starts = accumulate((x.size for x in tensors), initial=0)
    return [x + quantity(x, at) if at else x for x, at in zip(numbers, starts, strict=False)]


def for_every_element(seeded: Node, sought: Sequence[Node], is_forward: bool) -> list[Node | None]:
    """The derivatives along a new axis 0, or `None` for no dependence."""
    one = one_pass([seeded], own_colours([seeded]), sought, is_forward)
    pairs = zip(batch(one, [iota(seeded.graph, seeded.size)]), one.results, strict=True)
    return [None if is_constant(derivative, 0) else rows for rows, derivative in pairs]


def dense_jacobians(result: Node, targets: Sequence[Node]) -> list[Node | None]:
    """Of shape `result.shape + target.shape`, in the direction with fewer rows. All are real."""
    if result.size < sum(target.size for target in targets):
        found = for_every_element(result, targets, is_forward=False)
    else:
        columns = (for_every_element(x, [result], is_forward=True)[0] for x in targets)
        found = [rows and move_axis(rows, 0, result.ndim) for rows in columns]
    return [
        rows and reshape(cast(rows, target.dtype), (*result.shape, *target.shape))
        for rows, target in zip(found, targets, strict=True)
    ]
