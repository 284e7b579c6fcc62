"""Test vectors: the scenes of an op or a program, each in each mode, with the right answers."""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from gradwire_ops.catalog.declaring.declaration import Op, Sample
from gradwire_ops.errors import (
    InvalidRequestError,
    OverBudgetError,
    OverloadedError,
    RefusalError,
    ShapeMismatchError,
    UnsupportedDtypeError,
)
from gradwire_ops.oracle.answers import Case, Means, SceneCases
from gradwire_ops.oracle.program_scenes import DOMAINS, program_scenes
from gradwire_ops.oracle.scenes import Scene, dense_scenes
from gradwire_ops.oracle.sized_scenes import (
    refusal_of,
    sized_scenes,
    stretched_samples,
    swept_samples,
)
from gradwire_ops.oracle.sparse_scenes import sparse_scenes
from gradwire_ops.program.steps import Program
from gradwire_ops.run.checks import values_of
from gradwire_ops.tensor.dense import Array, Shape
from gradwire_ops.tensor.dtypes import FLOAT32, NAMES, DType
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import Input

MOST_SWEPT = 100_000
_MOST_IN_A_SWEPT_CASE = 2**19
_MOST_VARIANTS = 3
# Values are drawn as complex128 at most, through a few temporaries.
_DRAWING_BYTES = 64


@dataclass(frozen=True)
class CaseOptions:
    """`attrs` replace those of the op's samples. A sample that they do not suit is left out.

    With `input_shape`, the first input has that shape in every case. Without, the cases are the
    op's corners, and a sweep of sizes up to `max_elements`.
    """

    dtype: DType = FLOAT32
    seed: int = 0
    attrs: Mapping[str, object] = field(default_factory=dict)
    input_shape: Shape | None = None
    max_elements: int = MOST_SWEPT


def takes(op: Op, dtype: DType, shape: Shape | None = None) -> bool:
    """Whether the op is defined when all its values have this dtype, as bool - bool is not."""
    if dtype not in op.dtypes:
        return False
    if shape is not None:
        return any(stretched_samples(op, dtype, {}, shape))
    return op.needs_sparse or not isinstance(
        refusal_of(op, dtype, op.samples[0]), UnsupportedDtypeError
    )


def op_cases(means: Means, op: Op, options: CaseOptions) -> Iterator[Case]:
    """Made one at a time, since large ones need not be held together."""
    if options.dtype not in op.dtypes:
        raise UnsupportedDtypeError(
            f"{op.name} is not defined for {options.dtype}; it takes "
            + ", ".join(NAMES[known] for known in op.dtypes),
            "dtype",
        )
    for name, value in options.attrs.items():
        op.attr(name).check(value)
    rng = np.random.default_rng([options.seed, zlib.crc32(op.name.encode())])
    # A swept scene whose results are far larger than its inputs is left out.
    most = min(means.most_items, _MOST_IN_A_SWEPT_CASE)
    answering = replace(means, most_items=most) if options.input_shape is None else means
    names: set[str] = set()
    refusals = []
    for scene in _op_scenes(means, op, options, rng):
        try:
            for case in _quietly(SceneCases(answering, op, scene, rng)):
                if case.name not in names:
                    names.add(case.name)
                    yield case
        except (OverBudgetError, OverloadedError):
            raise  # These say nothing of the scene, and leaving it out would be a silent loss.
        except RefusalError as refusal:
            refusals.append(refusal)
    if not names:
        raise refusals[0]


def program_cases(
    means: Means,
    program: Program,
    inputs: Mapping[str, Input],
    seed: int,
    attrs: Mapping[str, object],
) -> Iterator[Case]:
    """Values are drawn for the inputs that are only shapes."""
    items = sum(math.prod(values_of(name, x).shape) for name, x in inputs.items())
    means.check_size(items, "inputs", "inputs")
    means.reserve(0, items * _DRAWING_BYTES)
    rng = np.random.default_rng(seed)
    problem = "its results are NaN"
    for domain in DOMAINS:
        found = False
        for scene in program_scenes(program, inputs, attrs, domain, rng):
            cases = _quietly(SceneCases(means, program, scene, rng))
            try:
                forward = next(cases)
            except RefusalError as refusal:
                if refusal.reason is None:
                    raise
                problem = refusal.detail
                break
            # Infinities may be meant, as in a mask, but not those that a large mean brings.
            spoilt = np.isnan if not found else lambda x: ~np.isfinite(x)
            if any(spoilt(_values(tensor)).any() for tensor in forward.outputs.values()):
                break
            found = True
            yield forward
            yield from cases
        if found:
            return
    raise InvalidRequestError(
        f"the program is not defined on random inputs from {', '.join(map(str, DOMAINS))}: "
        f"{problem}; send the data of the inputs that need other values",
        "inputs",
    )


def _op_scenes(
    means: Means, op: Op, options: CaseOptions, rng: np.random.Generator
) -> Iterator[Scene]:
    dtype, attrs, shape = options.dtype, options.attrs, options.input_shape
    if shape is None:
        with np.errstate(all="ignore"):
            corners = [*dense_scenes(op, dtype, rng), *sparse_scenes(op, dtype, rng)]
        yield from (replace(scene, attrs={**scene.attrs, **attrs}) for scene in corners)
        samples = swept_samples(op, dtype, attrs, options.max_elements)
    else:
        samples = ((sample, True) for sample in _samples_of_shape(op, options, shape))
    for sample, large_mean in samples:
        items = sum(map(math.prod, sample.shapes.values()))
        means.check_size(items, "inputs", "input_shape")
        means.reserve(0, items * _DRAWING_BYTES)
        yield from sized_scenes(op, dtype, sample, rng, large_mean, swept=shape is None)


def _samples_of_shape(op: Op, options: CaseOptions, shape: Shape) -> list[Sample]:
    found = stretched_samples(op, options.dtype, options.attrs, shape)
    if samples := list(islice(found, _MOST_VARIANTS)):
        return samples
    first = op.samples[0]
    alike = Sample(dict.fromkeys(first.shapes, shape), {**first.attrs, **options.attrs})
    refusal = refusal_of(op, options.dtype, alike)
    raise ShapeMismatchError(
        f"{op.name} has no case in which {op.first_input} has shape {list(shape)}"
        + ("" if refusal is None else f": {refusal.detail}"),
        "input_shape",
    )


def _values(tensor: Array | Sparse) -> Array:
    return np.asarray(tensor.values if isinstance(tensor, Sparse) else tensor)


def _quietly(cases: Iterable[Case]) -> Iterator[Case]:
    """Overflow is part of many cases. NumPy's setting must not stay on while the caller runs."""
    remaining = iter(cases)
    while True:
        with np.errstate(all="ignore"):
            case = next(remaining, None)
        if case is None:
            return
        yield case
