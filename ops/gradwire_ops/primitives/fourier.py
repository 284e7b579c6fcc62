"""Discrete Fourier transforms, with no scaling in either direction."""

from collections.abc import Callable
from math import prod
from typing import Any

from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import General, Rounding
from gradwire_ops.graph.shaping import WITHIN_LANES, Groups, IndexValues, numbered
from gradwire_ops.primitives.arithmetic import equal, where
from gradwire_ops.primitives.casts import cast, conj, make_complex, real
from gradwire_ops.primitives.views import positions, resized
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import complex_of, component


def fft(z: Node, axes: tuple[int, ...], inverse: bool) -> Node:
    return _FFT(z, axes=axes, inverse=inverse) if axes else z


def rfft(x: Node, axis: int) -> Node:
    return _RFFT(x, dtype=complex_of(x.dtype), axes=(axis,))


def irfft(z: Node, axis: int, n: int) -> Node:
    """`z` has n // 2 + 1 terms. Those that are their own mirror images count as real."""
    mended = where(_is_own_mirror(z, axis, n), make_complex(real(z), 0), z)
    return _IRFFT(mended, dtype=component(z.dtype), axes=(axis,), n=n)


def _is_own_mirror(z: Node, axis: int, n: int) -> Node:
    frequency = positions(z.graph, z.shape, axis)
    return equal(frequency, 0) | equal(frequency * 2, n)


def _scaled(z: Node, axis: int, n: int, factor: float) -> Node:
    """The conjugate, with each term that stands for its mirror image too times `factor`."""
    return conj(where(_is_own_mirror(z, axis, n), z, z * factor))


def _pull_rfft(g: Node, out: Node) -> Node:
    (axis,), (x,) = out.attrs.axes, out.inputs
    return cast(irfft(_scaled(g, axis, x.shape[axis], 0.5), axis, x.shape[axis]), x.dtype)


def _pull_irfft(g: Node, out: Node) -> Node:
    return _scaled(rfft(g, *out.attrs.axes), out.attrs.axes[0], out.attrs.n, 2)


def _same_lane(node: Node, position: int, values: IndexValues) -> Groups:
    lanes = numbered(node.shape, node.attrs.axes)
    return Groups(lanes, lanes)


def _work(node: Node) -> int:
    largest = max(node, *node.inputs, key=lambda one: one.size)
    return 4 * largest.size * prod(largest.shape[axis] for axis in node.attrs.axes).bit_length()


def _transform(
    name: str,
    attributes: tuple[str, ...],
    shape: Callable[[Any, Node], Shape],
    evaluate: Callable[[Any, Any, Any], Any],
    pull: Callable[[Node, Node], Node],
) -> General:
    return General(
        name,
        WITHIN_LANES._replace(shape=shape, dependence=_same_lane),
        attributes=("axes", *attributes),
        rounding=Rounding.SPECTRUM,
        evaluate=lambda xp, node, x: evaluate(xp.fft, node.attrs, x).astype(node.dtype, copy=False),
        # A length with a large prime factor is taken through a longer transform.
        scratch=lambda node: 16 * (node.nbytes + node.inputs[0].nbytes),
        work=_work,
        jvp=(lambda t, out, x: t.mixed(lambda v: out.remade([v])),),
        vjp=(lambda g, out, x: g.mixed(lambda v: pull(v, out)),),
    )


_FFT = _transform(
    "fft",
    ("inverse",),
    lambda attrs, z: z.shape,
    lambda module, attrs, z: (
        module.ifftn(z, axes=attrs.axes, norm="forward")
        if attrs.inverse
        else module.fftn(z, axes=attrs.axes)
    ),
    lambda g, out: out.remade([g]),
)
_RFFT = _transform(
    "rfft",
    (),
    lambda attrs, x: resized(x.shape, attrs.axes[0], x.shape[attrs.axes[0]] // 2 + 1),
    lambda module, attrs, x: module.rfft(x, axis=attrs.axes[0]),
    _pull_rfft,
)
_IRFFT = _transform(
    "irfft",
    ("n",),
    lambda attrs, z: resized(z.shape, attrs.axes[0], attrs.n),
    lambda module, attrs, z: module.irfft(z, attrs.n, attrs.axes[0], norm="forward"),
    _pull_irfft,
)
