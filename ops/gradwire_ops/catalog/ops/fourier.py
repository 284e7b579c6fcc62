"""Discrete Fourier transforms, scaled as NumPy's are."""

from collections.abc import Sequence
from functools import partial
from math import prod

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Sample
from gradwire_ops.catalog.declaring.families import Family
from gradwire_ops.catalog.declaring.operands import Dense, as_node, checked_axes, checked_axis
from gradwire_ops.errors import ShapeMismatchError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.casts import cast, imag, make_complex, real
from gradwire_ops.primitives.fourier import fft, irfft, rfft
from gradwire_ops.primitives.leaves import quantity
from gradwire_ops.primitives.views import pad_axis, slice_axis
from gradwire_ops.tensor.dtypes import ALL, complex_of, inexact, working

family = Family("Fourier transforms")


def _complex(x: Dense) -> Node:
    return cast(as_node(x), complex_of(inexact(x.dtype)))


def _check_points(n: int, x: Node, axis: int) -> int:
    if n < 1:
        raise ShapeMismatchError(
            f"a transform needs at least one point, but axis {axis} of {list(x.shape)} gives "
            f"{max(n, 0)}",
            "inputs.x",
        )
    return n


def _fitted(x: Node, axis: int, n: int | None) -> Node:
    """Cut, or padded with zeros."""
    n = _check_points(x.shape[axis] if n is None else n, x, axis)
    return pad_axis(slice_axis(x, axis, 0, n), axis, 0, max(n - x.shape[axis], 0))


def _over(z: Node, axes: Sequence[int], inverse: bool) -> Node:
    count = prod(_check_points(z.shape[axis], z, axis) for axis in axes)
    found = fft(z, tuple(sorted(axes)), inverse)
    if not inverse:
        return found
    re, im = (part / quantity(part, count) for part in (real(found), imag(found)))
    return make_complex(re, im)


def _along(x: Dense, n: int | None, axis: int, inverse: bool) -> Node:
    axis = checked_axis(axis, len(x.shape))
    return _over(_fitted(_complex(x), axis, n), [axis], inverse)


def _across(x: Dense, axes: Sequence[int] | None, inverse: bool) -> Node:
    rank = len(x.shape)
    return _over(
        _complex(x), range(rank) if axes is None else checked_axes(axes, rank, "axes"), inverse
    )


def _rfft(x: Dense, n: int | None, axis: int) -> Node:
    axis = checked_axis(axis, len(x.shape))
    return rfft(_fitted(cast(as_node(x), working(inexact(x.dtype))), axis, n), axis)


def _irfft(x: Dense, n: int | None, axis: int) -> Node:
    z, axis = _complex(x), checked_axis(axis, len(x.shape))
    n = _check_points(2 * (z.shape[axis] - 1) if n is None else n, z, axis)
    signal = irfft(_fitted(z, axis, n // 2 + 1), axis, n)
    return signal / quantity(signal, n)


_AXIS = Attr("axis", attrs.INTEGER, "the axis", -1)
_POINTS = (
    Attr("n", attrs.whole(1), "x is cut or padded with zeros to this length first", None),
    _AXIS,
)
_LINES = (
    Sample({"x": (2, 5)}),
    Sample({"x": (3, 2)}, {"n": 4, "axis": 0}),
    Sample({"x": (6,)}, {"n": 3}),
    Sample({"x": (0, 2)}),
)

for _prefix, _word, _inverse in [("", "discrete", False), ("i", "inverse discrete", True)]:
    family.add(
        f"{_prefix}fft",
        f"The {_word} Fourier transform along an axis.",
        partial(_along, inverse=_inverse),
        samples=_LINES,
        attrs=_POINTS,
        dtypes=ALL,
        always_complex=True,
    )
    family.add(
        f"{_prefix}fftn",
        f"The {_word} Fourier transform along several axes.",
        partial(_across, inverse=_inverse),
        samples=(Sample({"x": (2, 3)}), Sample({"x": (2, 3, 2)}, {"axes": [2, 0]})),
        attrs=(Attr("axes", attrs.INTEGERS, "the axes; null is all of them", None),),
        dtypes=ALL,
        always_complex=True,
    )
family.add(
    "rfft",
    "The first n // 2 + 1 terms of the fft of a real x.",
    _rfft,
    samples=_LINES,
    attrs=_POINTS,
    always_complex=True,
)
family.add(
    "irfft",
    "The real signal whose rfft is x.",
    _irfft,
    samples=_LINES,
    attrs=(
        Attr("n", attrs.whole(1), "the signal's length; null is 2 * (the extent - 1)", None),
        _AXIS,
    ),
    dtypes=ALL,
)
