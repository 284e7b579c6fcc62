"""Orders axes so that a processor's vectors are full.

A vector runs along the innermost axis, so a tensor of shape [1000, 3] would fill three lanes of
each. Where nothing else decides, such a tensor is kept, and looped over, as [3, 1000].
"""

from collections.abc import Sequence

from gradwire_ops.graph.node import Node
from gradwire_ops.plan.strided import View
from gradwire_ops.tensor.dense import Shape, row_major

# Longer axes all count alike, so that a new length gives the same kernels.
LONG = 16


def short_axes_first(shape: Shape) -> list[int]:
    """The axes, from the outermost. They keep their order if the last is long."""
    enough = min(LONG, max(shape, default=1))
    if next((extent for extent in reversed(shape) if extent > 1), 1) >= enough:
        return list(range(len(shape)))
    return sorted(range(len(shape)), key=lambda axis: shape[axis] >= enough)


def laid_out(node: Node, order: Sequence[int]) -> View:
    strides = dict(zip(order, row_major(tuple(node.shape[axis] for axis in order)), strict=True))
    return View(node, node.shape, 0, tuple(strides[axis] for axis in range(node.ndim)))
