"""The sparse inputs on which an op is tested, and the forms that a sparse gradient may take."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from gradwire_ops.catalog.declaring.declaration import Op, Operand, Sample
from gradwire_ops.catalog.declaring.sampling import draw_inputs, draw_values, operand_named
from gradwire_ops.oracle import conventions
from gradwire_ops.oracle.scenes import Scene, usual_samples
from gradwire_ops.tensor.dense import Array, Shape
from gradwire_ops.tensor.dtypes import INT32, INT64, DType
from gradwire_ops.tensor.sparse import CooPattern, Pattern, Sparse
from gradwire_ops.tensor.structure import sorted_pattern

_ANY = Operand("values")
_REDUCED: list[tuple[Shape, object]] = [
    *(((3, 4), axis) for axis in (None, 0, 1)),
    *(((2, 3, 4), axis) for axis in (0, 2, [0, 2], [1, 2])),
]
_MOST_SAMPLES = 4
_PLAIN_FORMS = ("coo", "csr", "coo with duplicates")


def sparse_scenes(op: Op, dtype: DType, rng: np.random.Generator) -> Iterator[Scene]:
    """The op's sparse input in each layout. Only the plainest forms go through every mode."""
    if op.layouts == ("dense",):
        return
    name = next((x.name for x in op.inputs if x.role == "sparse"), op.first_input)
    for sample in _samples(op):
        drawn, shape = draw_inputs(op, sample, dtype, rng), sample.shapes[name]
        for label, pattern in _patterns(shape, rng):
            if conventions.is_chiefly_dense(op) and label not in _PLAIN_FORMS:
                continue
            inputs = dict[str, Array | Sparse](drawn)
            inputs[name] = stored = _filled(pattern, dtype, rng, operand_named(op, name))
            if op.name in ("add", "subtract"):
                inputs["y"] = _filled(dict(_patterns(shape, rng))[label], dtype, rng)
            if op.name == "with_values":
                inputs["values"] = draw_values(_ANY, stored.values.shape, dtype, rng)
            scene = Scene(label, inputs, sample.attrs, op.modes[:2])
            if label in ("coo", "csr"):
                scene = replace(scene, modes=op.modes, subsets=not conventions.is_chiefly_dense(op))
            elif "duplicates" in label and conventions.is_chiefly_dense(op):
                scene = replace(scene, convention=conventions.SPARSE)
            elif "duplicates" in label:
                scene = replace(scene, derivative_convention=conventions.SPARSE)
            yield scene


def other_seeds(result: Sparse, rng: np.random.Generator) -> Iterator[tuple[str, Array | Sparse]]:
    """Gradients for a sparse result that do not store just the entries that it does."""
    pattern, dtype = result.pattern, result.dtype
    yield "dense", draw_values(_ANY, result.shape, dtype, rng)
    extents = result.shape[: pattern.sparse_dim]
    stored = np.zeros(extents, bool)
    stored[tuple(pattern.coordinates(axis) for axis in range(pattern.sparse_dim))] = True
    # Lacking the first entry, so that a kernel which pairs entries by position goes wrong.
    others = np.ones(extents, bool)
    others.flat[np.flatnonzero(stored)[:1]] = False
    for label, mask in [("partly stored", others), ("empty", np.zeros(extents, bool))]:
        other = sorted_pattern(pattern.layout, result.shape, mask.nonzero(), pattern.index_dtype)
        yield label, _filled(other, dtype, rng)


def _samples(op: Op) -> list[Sample]:
    if any(attr.name == "keepdims" for attr in op.attrs):
        return [
            Sample({op.first_input: shape}, {"axis": axis, "keepdims": keepdims})
            for shape, axis in _REDUCED
            for keepdims in (False, True)
        ]
    shapes = [(sample, sample.shapes[op.first_input]) for sample in usual_samples(op)]
    most = 1 if conventions.is_chiefly_dense(op) else _MOST_SAMPLES
    return [sample for sample, shape in shapes if shape[1:] and all(shape)][:most]


def _patterns(shape: Shape, rng: np.random.Generator) -> Iterator[tuple[str, Pattern]]:
    columns = _occupied(shape, rng).nonzero()
    for layout in ("coo", "csr") if len(shape) <= 3 else ("coo",):
        yield layout, sorted_pattern(layout, shape, columns, INT64)
        yield f"{layout} int32", sorted_pattern(layout, shape, columns, INT32)
        nowhere = [column[:0] for column in columns]
        yield f"{layout} with no entries", sorted_pattern(layout, shape, nowhere, INT64)
    order = rng.permutation(np.arange(len(columns[0]) + 2) % len(columns[0]))
    yield "coo with duplicates", CooPattern(shape, np.array(columns)[:, order])
    yield "hybrid coo", CooPattern(shape, np.array(_occupied(shape[:-1], rng).nonzero()))


def _occupied(shape: Shape, rng: np.random.Generator) -> Array:
    """Entries in the first and last rows, and none in the second if there are more than two.

    Each matrix of a batch has as many as the others, since some libraries can hold nothing else.
    """
    matrix = np.asarray(rng.random(shape[-2:]) < 0.5)
    matrix.flat[[0, -1]] = True
    if len(matrix) > 2:
        matrix[1] = False
    batch = [np.roll(matrix, shift, axis=-1) for shift in range(prod(shape[:-2]))]
    return np.reshape(batch, shape)


def _filled(pattern: Pattern, dtype: DType, rng: np.random.Generator, of: Operand = _ANY) -> Sparse:
    shape = (pattern.nnz, *pattern.shape[pattern.sparse_dim :])
    return Sparse(pattern, draw_values(of, shape, dtype, rng))
