"""Sliding windows over the last axes, as a view; and the sum that folds them back.

For each of those axes a window has an axis of its taps, and then come the axes of its places.
"""

from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Form, Linear, Rounding
from gradwire_ops.graph.shaping import Groups, IndexValues, Shaping, moved_from, numbered
from gradwire_ops.primitives.indexing import scatter_sum
from gradwire_ops.primitives.leaves import CONSTANT, iota, refilled
from gradwire_ops.primitives.views import (
    matrix_transpose,
    pad,
    reshape,
    select_ranges,
    transpose,
)
from gradwire_ops.tensor.dense import Shape

# A fold is a sum with a term for each tap, up to so many. Beyond, it is a scatter.
_MOST_TERMS = 32


class Slide(NamedTuple):
    """Along one axis, tap k of window i is element `i * stride + k * dilation`."""

    taps: int
    stride: int
    dilation: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def places(self, extent: int) -> int:
        return max((extent - self.span) // self.stride + 1, 0)


Slides = tuple[Slide, ...]


def windows(x: Node, slides: Slides) -> Node:
    if x.op is CONSTANT:
        return refilled(x, _windows_shape(WINDOWS.named(slides=slides), x))
    return WINDOWS(x, slides=slides)


def fold(x: Node, slides: Slides, extents: Shape) -> Node:
    """Each element of windows is added where it would lie in a tensor with those last `extents`."""
    return FOLD(x, slides=slides, extents=extents)


def _windows_shape(attrs: Any, x: Node) -> Shape:
    slides, first = attrs.slides, x.ndim - len(attrs.slides)
    places = (slide.places(n) for slide, n in zip(slides, x.shape[first:], strict=True))
    return (*x.shape[:first], *(slide.taps for slide in slides), *places)


def _evaluate_windows(xp: Any, node: Node, x: Any) -> Any:
    slides, first = node.attrs.slides, x.ndim - len(node.attrs.slides)
    pairs = list(zip(slides, x.strides[first:], strict=True))
    steps = [*(s.dilation * step for s, step in pairs), *(s.stride * step for s, step in pairs)]
    return xp.lib.stride_tricks.as_strided(x, node.shape, (*x.strides[:first], *steps))


def _same_place(node: Node, position: int, values: IndexValues) -> Groups:
    unfolding = windows(node, node.attrs.slides)
    return Groups(None, _evaluate_windows(np, unfolding, numbered(node.shape)))


def _fold_value(node: Node) -> Node:
    (x,), (slides, extents) = node.inputs, node.attrs
    first, count = node.ndim - len(slides), prod(slide.taps for slide in slides)
    outer, places = x.shape[:first], x.shape[-len(slides) :]
    if not x.size:
        return node.filled(0)
    if all(slide.stride == slide.taps == slide.span for slide in slides):
        pairs = ((first + len(slides) + at, first + at) for at in range(len(slides)))
        tiles = transpose(x, [*range(first), *(axis for pair in pairs for axis in pair)])
        covered = (slide.taps * n for slide, n in zip(slides, places, strict=True))
        return pad(reshape(tiles, (*outer, *covered)), [0] * node.ndim, node.shape)
    if count > _MOST_TERMS:
        ids = windows(reshape(iota(x.graph, prod(extents)), extents), slides)
        rows = matrix_transpose(reshape(x, (prod(outer), ids.size)))
        summed = scatter_sum(rows, reshape(ids, (ids.size,)), prod(extents))
        return reshape(matrix_transpose(summed), node.shape)

    # An axis is split into whole strides and the phase within one, which makes each tap a pad.
    split = [
        (-(-n // slide.stride), slide.stride) for slide, n in zip(slides, extents, strict=True)
    ]
    shape, terms = (*outer, *(n for pair in split for n in pair)), []
    for taps in product(*(range(slide.taps) for slide in slides)):
        ranges = [*map(range, outer), *(range(k, k + 1) for k in taps), *map(range, places)]
        part = reshape(select_ranges(x, ranges), (*outer, *(m for n in places for m in (n, 1))))
        starts = (divmod(k * s.dilation, s.stride) for k, s in zip(taps, slides, strict=True))
        terms.append(pad(part, [*[0] * first, *(at for pair in starts for at in pair)], shape))
    whole = reshape(sum(terms[1:], terms[0]), (*outer, *map(prod, split)))
    return select_ranges(whole, list(map(range, node.shape)))


def _for_each_row(node: Node, x: Node) -> Node:
    return node.remade([x])


WINDOWS = Linear(
    "windows",
    Shaping(_windows_shape, _for_each_row, moved_from),
    attributes=("slides",),
    form=Form.VIEW,
    rounding=Rounding.MOVES,
    evaluate=_evaluate_windows,
    transposes=(
        lambda node, g: fold(g, node.attrs.slides, node.inputs[0].shape[-len(node.attrs.slides) :]),
    ),
    drops=True,
)
FOLD = Linear(
    "fold",
    Shaping(
        lambda attrs, x: (*x.shape[: -2 * len(attrs.slides)], *attrs.extents),
        _for_each_row,
        _same_place,
    ),
    attributes=("slides", "extents"),
    rounding=Rounding.SCATTERED_SUM,
    expand=_fold_value,
    transposes=(lambda node, g: windows(g, node.attrs.slides),),
    fills=True,
)
