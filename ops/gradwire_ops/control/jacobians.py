"""Whole Jacobians, as one derivative for every row of an identity matrix."""

from collections.abc import Callable, Sequence

from gradwire_ops.control.sharing import shared
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Flows
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.leaves import variable
from gradwire_ops.primitives.linalg import on_diagonal
from gradwire_ops.primitives.views import move_axis, reshape
from gradwire_ops.tensor.dtypes import BOOL
from gradwire_ops.transforms.batch import batch
from gradwire_ops.transforms.differentiate import pull_back, push_forward


def dense_jacobians(result: Node, targets: Sequence[Node]) -> list[Node | None]:
    """Of shape `result.shape + target.shape`, in the direction with fewer rows. All are real."""
    if result.size < sum(target.size for target in targets):
        found = _for_each_element(result, lambda seed: pull_back([(result, seed)], targets))
    else:
        found = []
        for target in targets:
            (rows,) = _for_each_element(target, _pushing(target, result))
            found.append(rows and move_axis(rows, 0, result.ndim))
    return [
        rows and reshape(cast(rows, target.dtype), (*result.shape, *target.shape))
        for rows, target in zip(found, targets, strict=True)
    ]


def _pushing(target: Node, result: Node) -> Callable[[Flow], Flows]:
    return lambda seed: push_forward([(target, seed)], [result])


def _for_each_element(subject: Node, derive: Callable[[Flow], Flows]) -> list[Node | None]:
    """The other elements are masked, so that an infinite slope stays in its own row or column."""
    graph, square = subject.graph, (subject.size, subject.size)
    with graph.recording() as made:
        is_seeded = variable(graph, BOOL, subject.shape)
        flows = derive(Flow(cast(is_seeded, subject.dtype), is_seeded, zeroed=True))
        found = [flow.settled() for flow in flows if flow]
    seeds = reshape(on_diagonal(graph, square), (subject.size, *subject.shape))
    rows = iter(batch(Body((is_seeded,), tuple(shared(found, made))), [seeds]))
    return [next(rows) if flow else None for flow in flows]
