"""Tensors as arrays of bytes, as a disk keeps them and Ray's object store shares them."""

from typing import TypeAlias

import numpy as np

from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.sparse import CooPattern, CsrPattern, Sparse
from gradwire_ops.tensor.values import TensorSpec

Packed: TypeAlias = dict[str, Array]


def pack(tensor: Array | Sparse) -> Packed:
    indices, values = {}, tensor
    if isinstance(tensor, Sparse):
        assert isinstance(tensor.values, np.ndarray)
        indices, values = tensor.pattern.fields, tensor.values
    # As bytes, since NumPy would copy bfloat16 into the pickle instead of lending its buffer.
    return {**indices, "values": np.ravel(np.asarray(values)).view(np.uint8)}


def unpack(packed: Packed, spec: TensorSpec) -> Array | Sparse:
    values = packed["values"].view(spec.dtype)
    if spec.layout == "dense":
        return values.reshape(spec.shape)
    values = values.reshape(spec.max_nnz, *spec.shape[spec.sparse_dim :])
    if spec.layout == "coo":
        return Sparse(CooPattern(spec.shape, packed["indices"]), values)
    return Sparse(CsrPattern(spec.shape, packed["crow_indices"], packed["col_indices"]), values)
