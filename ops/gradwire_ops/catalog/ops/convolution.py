"""Convolution and pooling: a product with sliding windows, and reductions of them.

Tensors are [batch, channels, ...], with one to three axes of space.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, TypeAlias

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Operand, Sample
from gradwire_ops.catalog.declaring.families import Family, X, without
from gradwire_ops.catalog.declaring.operands import Dense, as_node, unify_present
from gradwire_ops.catalog.numerics.first_largest import first_largest
from gradwire_ops.errors import InvalidRequestError, ShapeMismatchError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.leaves import constant, quantity
from gradwire_ops.primitives.matmul import matmul
from gradwire_ops.primitives.views import matrix_transpose, pad, reshape, select_ranges, sum_over
from gradwire_ops.primitives.windows import Slide, Slides, fold, windows
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import BOOL, extremes

family = Family("Networks")

Margins: TypeAlias = list[tuple[int, int]]
Padding: TypeAlias = str | Sequence[tuple[int, int]]


def _each_axis(name: str, given: Sequence[Any], x: Node) -> list[Any]:
    if len(given) not in (1, x.ndim - 2):
        raise ShapeMismatchError(
            f"{name} has {len(given)} entries, but x, {list(x.shape)}, has {x.ndim - 2} axes of "
            "space",
            f"attrs.{name}",
        )
    return list(given) * (x.ndim - 2 if len(given) == 1 else 1)


def _check_rank(name: str, x: Node) -> None:
    if not 3 <= x.ndim <= 5:
        raise ShapeMismatchError(
            f"{name} needs x to be [batch, channels] and then 1 to 3 axes of space, not "
            f"{list(x.shape)}",
            "inputs.x",
        )


def _slides(x: Node, taps: Shape, stride: Shape, dilation: Shape) -> Slides:
    return tuple(
        map(Slide, taps, _each_axis("stride", stride, x), _each_axis("dilation", dilation, x))
    )


def _margins(x: Node, slides: Slides, padding: Padding) -> Margins:
    """With "same" there is a window for each stride of x, and an odd zero goes after it."""
    if not isinstance(padding, str):
        return _each_axis("padding", padding, x)
    pairs = zip(slides, x.shape[2:], strict=True)
    totals = [max((-(-n // s.stride) - 1) * s.stride + s.span - n, 0) for s, n in pairs]
    return [(total // 2, total - total // 2) if padding == "same" else (0, 0) for total in totals]


def _padded(x: Node, margins: Margins) -> Node:
    outer = x.ndim - len(margins)
    extents = (n + sum(pair) for n, pair in zip(x.shape[outer:], margins, strict=True))
    return pad(x, [*[0] * outer, *(before for before, _ in margins)], (*x.shape[:outer], *extents))


def _check_fits(name: str, slides: Slides, padded: Shape) -> None:
    if any(slide.span > extent for slide, extent in zip(slides, padded, strict=True)):
        raise ShapeMismatchError(
            f"{name} has a window that spans {[slide.span for slide in slides]}, but with its "
            f"padding x spans only {list(padded)}",
            "inputs.x",
        )


def _operands(
    name: str, values: Sequence[Dense | None], groups: int
) -> tuple[Node, Node, Node | None]:
    x, weight, bias = unify_present(values, floating=True)
    assert x is not None
    assert weight is not None
    _check_rank(name, x)
    is_transposed, channels = name == "conv_transpose", x.shape[1]
    suits = weight.ndim == x.ndim and 0 not in weight.shape[2:] and not weight.shape[0] % groups
    if not suits or channels != (weight.shape[0] if is_transposed else weight.shape[1] * groups):
        layout = "channels, outputs / groups" if is_transposed else "outputs, channels / groups"
        raise ShapeMismatchError(
            f"{name} needs weight to be [{layout}] and then the taps along {x.ndim - 2} axes; it "
            "is "
            f"{list(weight.shape)}, with {channels} channels in x and {groups} groups",
            "inputs.weight",
        )
    outputs = weight.shape[1] * groups if is_transposed else weight.shape[0]
    if bias is not None and bias.shape != (outputs,):
        raise ShapeMismatchError(
            f"{name} needs bias to have shape [{outputs}], not {list(bias.shape)}", "inputs.bias"
        )
    by_group = reshape(weight, (groups, weight.shape[0] // groups, prod(weight.shape[1:])))
    return x, by_group, None if bias is None else reshape(bias, (outputs, *[1] * (x.ndim - 2)))


def _conv(
    x: Dense,
    weight: Dense,
    bias: Dense | None,
    stride: Shape,
    padding: Padding,
    dilation: Shape,
    groups: int,
) -> Node:
    signal, filters, offsets = _operands("conv", [x, weight, bias], groups)
    slides = _slides(signal, weight.shape[2:], stride, dilation)
    padded = _padded(signal, _margins(signal, slides, padding))
    _check_fits("conv", slides, padded.shape[2:])
    seen = windows(padded, slides)
    places = seen.shape[-len(slides) :]
    columns = reshape(seen, (x.shape[0], groups, filters.shape[2], prod(places)))
    result = reshape(matmul(filters, columns), (x.shape[0], weight.shape[0], *places))
    return result if offsets is None else result + offsets


def _conv_transpose(
    x: Dense,
    weight: Dense,
    bias: Dense | None,
    stride: Shape,
    padding: Padding,
    dilation: Shape,
    groups: int,
    output_padding: Shape,
) -> Node:
    signal, filters, offsets = _operands("conv_transpose", [x, weight, bias], groups)
    slides, (batch, _, *places) = _slides(signal, weight.shape[2:], stride, dilation), x.shape
    covered = [(n - 1) * slide.stride + slide.span for n, slide in zip(places, slides, strict=True)]
    extras = _each_axis("output_padding", output_padding, signal)
    if any(more >= max(s.stride, s.dilation) for more, s in zip(extras, slides, strict=True)):
        raise InvalidRequestError(
            "output_padding must be less than stride or dilation", "attrs.output_padding"
        )
    if isinstance(padding, str):
        # "same" gives a stride for each element of x.
        totals = [(s.span - s.stride) * (padding == "same") for s in slides]
        margins = [(max(total, 0) // 2, total - max(total, 0) // 2) for total in totals]
    else:
        margins = _each_axis("padding", padding, signal)
    kept = [
        range(a, n + more - b) for n, more, (a, b) in zip(covered, extras, margins, strict=True)
    ]
    if not all(kept) or 0 in places:
        raise ShapeMismatchError(
            f"conv_transpose leaves nothing of x, {list(x.shape)}, with that padding",
            "attrs.padding",
        )
    spread = matmul(
        matrix_transpose(filters), reshape(signal, (batch, groups, filters.shape[1], prod(places)))
    )
    outer = batch, weight.shape[1] * groups
    folded = fold(reshape(spread, (*outer, *weight.shape[2:], *places)), slides, tuple(covered))
    longer = _padded(
        folded, [(0, max(span.stop - n, 0)) for span, n in zip(kept, covered, strict=True)]
    )
    result = select_ranges(longer, [*map(range, outer), *kept])
    return result if offsets is None else result + offsets


class _Pooling:
    """The windows of a pool. In `ceil_mode` a last one may reach beyond the padding."""

    def __init__(
        self,
        name: str,
        x: Node,
        kernel_size: Shape,
        stride: Shape | None,
        padding: Padding,
        dilation: Shape,
        ceil_mode: bool,
    ) -> None:
        _check_rank(name, x)
        taps = tuple(_each_axis("kernel_size", kernel_size, x))
        self.slides = _slides(x, taps, stride or taps, dilation)
        self.margins, self.overhangs = _margins(x, self.slides, padding), []
        for slide, extent, (before, after) in zip(
            self.slides, x.shape[2:], self.margins, strict=True
        ):
            if max(before, after) >= slide.span:
                raise InvalidRequestError(
                    f"{name} needs less padding than a window spans", "attrs.padding"
                )
            left = before + extent + after - slide.span
            starts_inside = -(-left // slide.stride) * slide.stride < before + extent
            self.overhangs.append(
                (
                    0,
                    -left % slide.stride
                    if ceil_mode and starts_inside and left > -slide.stride
                    else 0,
                )
            )
        self.all_margins = [
            (a, b + more) for (a, b), (_, more) in zip(self.margins, self.overhangs, strict=True)
        ]
        _check_fits(name, self.slides, _padded(x, self.all_margins).shape[2:])
        self.axes = tuple(range(2, x.ndim))

    def without_taps(self, reduced: Node) -> Node:
        return reshape(reduced, without(reduced.shape, self.axes))


def _max_pool(x: Dense, **settings: Any) -> Node:
    values = as_node(x)
    pool = _Pooling("max_pool", values, **settings)
    inside = _padded(values.filled(True, BOOL), pool.all_margins)
    padded = where(inside, _padded(values, pool.all_margins), extremes(values.dtype)[0])
    found = first_largest(windows(padded, pool.slides), windows(inside, pool.slides), pool.axes)
    return pool.without_taps(found)


def _avg_pool(x: Dense, count_include_pad: bool, **settings: Any) -> Node:
    values = as_node(x, floating=True)
    pool = _Pooling("avg_pool", values, **settings)
    totals = sum_over(windows(_padded(values, pool.all_margins), pool.slides), pool.axes)
    extents = (_padded(values, pool.margins) if count_include_pad else values).shape[2:]
    ones = constant(x.graph, 1, values.dtype, (1, 1, *extents))
    counted = _padded(ones, pool.overhangs if count_include_pad else pool.all_margins)
    if counted is ones:
        return pool.without_taps(
            totals / quantity(totals, prod(slide.taps for slide in pool.slides))
        )
    return pool.without_taps(totals / sum_over(windows(counted, pool.slides), pool.axes))


_STRIDE = Attr("stride", attrs.COUNTS, "from one window to the next", (1,))
_PADDING = Attr(
    "padding", attrs.PADDING, "zeros on both sides of each axis, or before and after", ((0, 0),)
)
_DILATION = Attr("dilation", attrs.COUNTS, "from one tap to the next", (1,))
_FILTERING = (
    _STRIDE,
    _PADDING,
    _DILATION,
    Attr("groups", attrs.whole(1), "sets of channels that keep apart", 1),
)
_POOLING = (
    Attr("kernel_size", attrs.COUNTS, "the taps of a window"),
    Attr("stride", attrs.COUNTS, "from one window to the next; null is kernel_size", None),
    Attr(
        "padding",
        attrs.PADDING,
        "places on both sides of each axis, or before and after",
        ((0, 0),),
    ),
    _DILATION,
    Attr("ceil_mode", attrs.FLAG, "keep a last window that reaches past the end", False),
)
_FILTERED = X, Operand("weight"), Operand("bias", optional=True)
_POOLS = (
    Sample({"x": (2, 2, 7)}, {"kernel_size": 3, "stride": 2, "padding": 1}),
    Sample({"x": (1, 2, 4, 5)}, {"kernel_size": 2}),
    Sample({"x": (1, 1, 3, 2, 5)}, {"kernel_size": [2, 1, 2], "ceil_mode": True}),
    Sample({"x": (0, 1, 4)}, {"kernel_size": 2}),
)

family.add(
    "conv",
    "The cross-correlation of x with each filter in weight, which is [outputs, channels / groups, "
    "taps...].",
    _conv,
    _FILTERED,
    (
        Sample({"x": (2, 2, 7), "weight": (3, 2, 3), "bias": (3,)}, {"padding": 1}),
        Sample(
            {"x": (1, 4, 5, 3), "weight": (2, 2, 2, 2)},
            {"stride": [2, 1], "dilation": [1, 2], "groups": 2},
        ),
        Sample({"x": (1, 1, 2, 3, 2), "weight": (2, 1, 2, 2, 1)}, {"padding": "same"}),
        Sample({"x": (0, 1, 3), "weight": (1, 1, 2)}),
    ),
    attrs=_FILTERING,
)
family.add(
    "conv_transpose",
    "The transpose of conv, with the same weight: [channels, outputs / groups, taps...].",
    _conv_transpose,
    _FILTERED,
    (
        Sample(
            {"x": (2, 2, 4), "weight": (2, 3, 3), "bias": (3,)},
            {"stride": 2, "padding": 1, "output_padding": 1},
        ),
        Sample({"x": (1, 2, 2, 3), "weight": (2, 1, 2, 2)}, {"dilation": [2, 1], "groups": 2}),
        Sample({"x": (0, 1, 3), "weight": (1, 1, 2)}),
    ),
    attrs=(
        *_FILTERING,
        Attr("output_padding", attrs.MARGINS, "added to the end of each axis", (0,)),
    ),
)
family.add(
    "max_pool",
    "The largest in each window, or a NaN. The first of equal ones gets the gradient.",
    _max_pool,
    samples=_POOLS,
    attrs=_POOLING,
)
family.add(
    "avg_pool",
    "The mean of each window.",
    _avg_pool,
    samples=(*_POOLS, Sample(_POOLS[0].shapes, {**_POOLS[0].attrs, "count_include_pad": False})),
    attrs=(*_POOLING, Attr("count_include_pad", attrs.FLAG, "count the padding's zeros", True)),
)
