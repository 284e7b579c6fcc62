"""Inputs for an op's samples, drawn from the domains that it declares."""

import numpy as np

from gradwire_ops.catalog.declaring.declaration import Op, Operand, Sample
from gradwire_ops.tensor.dense import Array, Shape
from gradwire_ops.tensor.dtypes import BOOL, COMPLEXES, INEXACT, UNSIGNED, DType

_CLEARANCE = 0.05


def operand_named(op: Op, name: str) -> Operand:
    return next(operand for operand in op.inputs if operand.variadic or operand.name == name)


def draw_inputs(op: Op, sample: Sample, dtype: DType, rng: np.random.Generator) -> dict[str, Array]:
    """Values have `dtype` and keep clear of kinks; conditions are bool and indices int64."""
    inputs = {}
    for name, shape in sample.shapes.items():
        operand = operand_named(op, name)
        if operand.role == "indices":
            inputs[name] = np.asarray(rng.integers(sample.index_bound, size=shape))
        elif operand.role == "condition" or (dtype == BOOL and name != sample.definite):
            inputs[name] = np.asarray(rng.random(shape) < 0.5)
        elif name == sample.definite:
            inputs[name] = _definite(shape, dtype, rng)
        else:
            inputs[name] = draw_values(operand, shape, dtype, rng)
        if name == sample.regular:
            inputs[name] = _regular(shape, dtype, rng)
        elif name == sample.rising:
            inputs[name] = _rising(inputs[name], operand)
    return inputs


def draw_values(operand: Operand, shape: Shape, dtype: DType, rng: np.random.Generator) -> Array:
    low, high = operand.domain
    if dtype not in INEXACT:
        least = max(np.ceil(low), 0 if dtype in UNSIGNED else -np.inf)
        # A domain such as that of logit has integers only round it.
        ends = sorted([int(least), int(high)])
        return np.asarray(rng.integers(ends[0], ends[1], shape, endpoint=True)).astype(dtype)
    values = rng.uniform(low, high, shape)
    for kink in operand.kinks:
        values = np.where(abs(values - kink) < _CLEARANCE, values + 2 * _CLEARANCE, values)
    imaginary = 1j * rng.uniform(-1, 1, shape) if dtype in COMPLEXES else 0
    return np.asarray(values + imaginary).astype(dtype)


def _definite(shape: Shape, dtype: DType, rng: np.random.Generator) -> Array:
    """Symmetric with a dominant diagonal, which it keeps when it is rounded to any dtype."""
    noise = rng.uniform(0, 0.45, shape)
    matrix: Array = noise + noise.swapaxes(-1, -2) + (shape[-1] + 1) * np.eye(shape[-1])
    return (matrix >= 1 if dtype == BOOL else matrix).astype(dtype)


def _regular(shape: Shape, dtype: DType, rng: np.random.Generator) -> Array:
    """A dominant diagonal that rises, so that its singular values are apart too."""
    noise = rng.uniform(-1, 1, shape) / np.sqrt(max(*shape[-2:], 1))
    diagonal = np.eye(shape[-2], shape[-1]) * np.linspace(2, 4, shape[-1] + 1)[:-1]
    matrix: Array = noise * 0.7 + diagonal
    return (matrix >= 1 if dtype == BOOL else matrix).astype(dtype)


def _rising(values: Array, operand: Operand) -> Array:
    """Floats are kept apart, by mixing them with even steps through the domain."""
    if values.dtype not in INEXACT:
        return np.sort(values)
    steps = np.linspace(*operand.domain, values.shape[-1])
    return np.asarray((np.sort(values.astype(float)) + 3 * steps) / 4).astype(values.dtype)
