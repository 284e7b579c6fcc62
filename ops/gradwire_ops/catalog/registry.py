"""Every op, by name."""

from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.catalog.ops import (
    activations,
    arithmetic,
    attention,
    comparisons,
    conversions,
    convolution,
    einsum,
    exponentials,
    factorisations,
    fourier,
    indexing,
    linalg,
    matrices,
    normalisation,
    norms,
    order,
    polar,
    powers,
    reductions,
    repetition,
    selection,
    shapes,
    softmax,
    sparse,
    special,
    statistics,
    trigonometry,
    writing,
)
from gradwire_ops.errors import UnknownOpError, unknown_name

_MODULES = (
    arithmetic,
    powers,
    polar,
    selection,
    comparisons,
    conversions,
    exponentials,
    trigonometry,
    special,
    activations,
    softmax,
    reductions,
    norms,
    statistics,
    shapes,
    repetition,
    indexing,
    writing,
    order,
    linalg,
    matrices,
    einsum,
    factorisations,
    fourier,
    convolution,
    normalisation,
    attention,
    sparse,
)

OPS: dict[str, Op] = {op.name: op for module in _MODULES for op in module.family.ops}
OPS_AND_ALIASES: dict[str, Op] = OPS | {alias: op for op in OPS.values() for alias in op.aliases}


def find_op(name: str) -> Op:
    op = OPS_AND_ALIASES.get(name)
    if op is None:
        raise UnknownOpError(unknown_name("op", name, OPS_AND_ALIASES))
    return op
