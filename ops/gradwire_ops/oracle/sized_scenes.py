"""An op's samples at real sizes: on both sides of vector and block edges, and with a large mean."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from gradwire_ops.catalog.declaring.declaration import Op, Sample
from gradwire_ops.catalog.declaring.operands import reduction_axes
from gradwire_ops.catalog.declaring.sampling import draw_inputs, operand_named
from gradwire_ops.errors import RefusalError
from gradwire_ops.oracle import conventions
from gradwire_ops.oracle.scenes import Scene, usual_samples
from gradwire_ops.run.call import Call
from gradwire_ops.run.signature import signature_of
from gradwire_ops.run.trace import trace
from gradwire_ops.tensor.dense import Array, Shape, ShapeOnly
from gradwire_ops.tensor.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INEXACT,
    INT64,
    DType,
)

SWEPT_SHAPES = (
    *((3, 15), (2, 16), (3, 17), (33, 31), (5, 65), (2, 127), (2, 256), (3, 257), (257, 7)),
    *((2, 1023), (2, 1025), (2, 4097), (129, 771)),
)
# Squares lose the spread's digits at these means, while the dtype still tells its values apart.
LARGE_MEANS = {FLOAT16: 200.0, BFLOAT16: 50.0, FLOAT32: 4000.0, FLOAT64: 1e8}

_LARGE_MEAN_SHAPE = (5, 65)
# Beyond this a swept scene has only forward and grad, or the vectors would be mostly its numbers.
_MOST_FOR_EVERY_MODE = 2**14
_MOST_VARIANTS = 3
_MANY_ROWS = 32
# Added to an extent that the first input does not decide, which takes it past a vector's edge.
_FREE_EXTENT = 15
_PRODUCTS = ("prod", "cumprod")


def swept_samples(
    op: Op, dtype: DType, attrs: Mapping[str, object], most: int
) -> Iterator[tuple[Sample, bool]]:
    """Each with whether it is to have a large mean too. No input has over `most` elements."""
    for swept in SWEPT_SHAPES:
        shape = _shaped_for(op, swept)
        if math.prod(shape) <= most and not op.needs_sparse:
            # An elementwise op's second sample broadcasts a row, whose gradient sums over rows.
            count = 1 + (shape[0] > _MANY_ROWS) if op.elementwise else _MOST_VARIANTS
            samples = stretched_samples(op, dtype, attrs, shape)
            modest = (s for s in samples if max(map(math.prod, s.shapes.values())) <= most)
            for sample in islice(modest, count):
                yield sample, swept == _LARGE_MEAN_SHAPE


def _shaped_for(op: Op, swept: Shape) -> Shape:
    """A matrix to factorise is square, and a layer gets the axes that it needs."""
    first = op.samples[0]
    if first.definite or first.regular:
        return (swept[1],) * 2
    if op.name == "cross":
        return (math.prod(swept) // 3, 3)
    usual = first.shapes[op.first_input]
    is_signal = op.family == "Networks" and len(usual) == 3
    return (max(swept[0] // usual[1], 2), usual[1], swept[1]) if is_signal else swept


def stretched_samples(
    op: Op, dtype: DType, attrs: Mapping[str, object], shape: Shape
) -> Iterator[Sample]:
    """The op's samples that it accepts with a first input of `shape`."""
    seen: list[Sample] = []
    usable = [s for s in usual_samples(op) if all(map(all, s.shapes.values()))]
    for sample in sorted(usable, key=lambda s: len(s.shapes[op.first_input]) != len(shape)):
        if op.elementwise and "axis" in sample.attrs:
            continue  # Few libraries have that way of broadcasting.
        stretched = _stretched(op, replace(sample, attrs={**sample.attrs, **attrs}), shape)
        if stretched not in seen and refusal_of(op, dtype, stretched) is None:
            seen.append(stretched)
            yield stretched


def refusal_of(op: Op, dtype: DType, sample: Sample) -> RefusalError | None:
    of_role = {"indices": INT64, "condition": BOOL, "value": dtype, "sparse": dtype}
    try:
        inputs = {
            name: ShapeOnly(of_role[operand_named(op, name).role], shape)
            for name, shape in sample.shapes.items()
        }
        trace(signature_of(Call(op, "forward", inputs, sample.attrs)))
    except RefusalError as refusal:
        return refusal
    return None


def sized_scenes(
    op: Op, dtype: DType, sample: Sample, rng: np.random.Generator, large_mean: bool, swept: bool
) -> Iterator[Scene]:
    inputs, first = draw_inputs(op, sample, dtype, rng), op.first_input
    if op.name in _PRODUCTS and dtype in INEXACT:
        inputs[first] = _with_products_in_range(inputs[first], rng)
    modes = op.modes[:2] if swept and inputs[first].size > _MOST_FOR_EVERY_MODE else op.modes
    rule = conventions.at_ties(op) if _ties_by_chance(op, sample.attrs, inputs) else None
    scene = Scene(
        "", inputs, sample.attrs, modes, None, rule, sized=True, symmetric=sample.definite
    )
    yield scene
    mixes = not (op.elementwise or sample.definite or sample.regular or op.name in _PRODUCTS)
    if large_mean and mixes and inputs[first].dtype in LARGE_MEANS:
        yield with_large_mean(scene, first)


def with_large_mean(scene: Scene, name: str) -> Scene:
    x = np.asarray(scene.inputs[name])
    moved = np.asarray(x.astype(FLOAT64) + LARGE_MEANS[x.dtype]).astype(x.dtype)
    return replace(scene, label="large mean", inputs={**scene.inputs, name: moved})


def _stretched(op: Op, sample: Sample, shape: Shape) -> Sample:
    """An extent that the first input shares with another grows in both."""
    own = sample.shapes[op.first_input]
    grown = {1: 1} | dict(zip(own[-len(shape) :], shape[-len(own) :], strict=False))

    def stretch(name: str, other: Shape) -> Shape:
        if name == "indices" and op.name == "index_put":  # Its last extent counts axes.
            return (*(n + _FREE_EXTENT for n in other[:-1]), other[-1])
        return shape if other == own else tuple(grown.get(n, n + _FREE_EXTENT) for n in other)

    axis = sample.attrs.get("axis")
    if op.index_inputs and isinstance(axis, int) and -len(shape) <= axis < len(shape):
        bound = shape[axis]
    elif op.name in ("one_hot", "index_put"):
        bound = min(sample.index_bound, *shape)
    else:
        bound = grown.get(sample.index_bound, min(shape, default=1))
    shapes = {name: stretch(name, other) for name, other in sample.shapes.items()}
    return replace(sample, shapes=shapes, index_bound=bound)


def _ties_by_chance(op: Op, attrs: Mapping[str, Any], inputs: Mapping[str, Array]) -> bool:
    if not conventions.has_tie_rule(op, attrs):
        return False
    x, *others = inputs.values()
    if op.elementwise:
        return any((x == other).any() for other in others)
    settings: Mapping[str, Any] = op.checked_attrs(attrs)
    sizes = np.abs(x.astype(FLOAT64)) if "ord" in settings else x
    lowest = op.name == "min" or settings.get("ord", 0) < 0
    axes = reduction_axes(settings["axis"], x.ndim)
    extremes = (sizes.min if lowest else sizes.max)(axes, keepdims=True)
    return bool((sizes == extremes).sum() > extremes.size)


def _with_products_in_range(x: Array, rng: np.random.Generator) -> Array:
    """Factors near 1 and -1, whose logarithms add up to a few at most, in any order."""
    spread = 2 / math.sqrt(max(x.size, 4))
    sizes = np.exp(rng.uniform(-spread, spread, x.shape))
    return np.asarray(np.sign(x.astype(np.result_type(x.dtype, FLOAT64))) * sizes).astype(x.dtype)
