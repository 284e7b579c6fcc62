"""Callers' objects to the tensors of a request, and a reply's tensors to callers' objects.

SciPy and PyTorch are never imported here: whoever holds one of their objects has done that.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire.client.sparse import SparseArray, internal
from gradwire.client.values import Result, Spec, as_dtype
from gradwire.core.request import Argument, Output, Ref, Reply
from gradwire.wire.arrays import host_array
from gradwire.wire.forms import make_sparse
from gradwire.wire.media import LARGE
from gradwire_ops.errors import InvalidTensorError, quoted
from gradwire_ops.tensor.dense import Array, BareList, ShapeOnly, check_dense_shape
from gradwire_ops.tensor.dtypes import BFLOAT16, FLOAT64, INT64, NAMES, UINT64
from gradwire_ops.tensor.sparse import Sparse, coo, csr
from gradwire_ops.tensor.values import TensorSpec


def to_argument(value: Any) -> Argument:
    if type(value) is np.ndarray and value.dtype in NAMES:
        check_dense_shape(value.shape)
        return value
    if isinstance(value, np.ndarray | np.generic | bool | complex):
        return _array(value)
    if isinstance(value, int | float):
        return _number(value)
    if isinstance(value, list | tuple | range):
        return _list(value)
    if isinstance(value, Ref):
        return Ref(value.name, if_version=_version(value.if_version))
    if isinstance(value, SparseArray):
        return internal(value)
    if isinstance(value, Spec):
        if value.layout != "dense":
            raise InvalidTensorError("a sparse input needs its indices, so a Spec cannot be one")
        return ShapeOnly(value.dtype, value.shape)
    if isinstance(value, Sparse | BareList | ShapeOnly):
        return value
    if (scipy_sparse := sys.modules.get("scipy.sparse")) and scipy_sparse.issparse(value):
        return _from_scipy(value)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return _from_torch(torch, value.detach().cpu())
    if hasattr(value, "__array__"):
        return _array(value)
    raise InvalidTensorError(
        f"{quoted(value)} is not a tensor; pass an array, a sparse array, a list, a number, "
        "or gradwire.Ref(name) for a stored tensor"
    )


def to_value(output: Output, own: Callable[[Array], Array]) -> Any:
    """`own` makes an array the caller's to keep and to write to."""
    if isinstance(output, np.ndarray):
        return own(output)
    if isinstance(output, Ref):
        return output
    if isinstance(output, TensorSpec):
        return Spec(output.dtype, output.shape, output.layout)
    if isinstance(output, Sparse):
        indices = [own(array) for array in output.pattern.fields.values()]
        return SparseArray(make_sparse(output.shape, indices, own(host_array(output.values))))
    return own(host_array(output))


def to_result(reply: Reply, own: Callable[[Array], Array]) -> Result:
    outputs = {name: to_value(output, own) for name, output in reply.outputs.items()}
    return Result(outputs, reply.meta, reply.report)


def _version(version: object) -> str | None:
    if not isinstance(version, str | None):
        raise InvalidTensorError(f"if_version is a version's string, not {quoted(version)}")
    return version


def _array(value: Any) -> Array:
    if (masked := sys.modules.get("numpy.ma")) and masked.is_masked(value):
        raise InvalidTensorError(
            "the array has masked elements; choose their values with .filled()"
        )
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidTensorError(f"it cannot be made an array: {error}") from None
    check_dense_shape(array.shape)
    return array.astype(as_dtype(array.dtype), copy=False)


def _number(value: float) -> float:
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        return int(value)
    try:
        return float(value)
    except OverflowError:
        raise InvalidTensorError(f"{quoted(value)} is beyond the range of float64") from None


def _list(value: Any) -> Array | BareList:
    """As in JSON, numbers are `float64` unless they are used as indices."""
    array = _array(value)
    if array.dtype == INT64 or not array.size:
        return BareList(array.astype(INT64, copy=False))
    array = array.astype(FLOAT64) if array.dtype == UINT64 else array
    # A long list of floats travels far better as bytes, and is hardly meant as indices.
    return BareList(array) if array.dtype == FLOAT64 and array.nbytes < LARGE else array


def _from_scipy(matrix: Any) -> Sparse:
    shape = list(map(int, matrix.shape))
    if matrix.format == "csr" and len(shape) == 2:
        nnz = matrix.nnz
        return csr(shape, matrix.indptr, matrix.indices[:nnz], _array(matrix.data[:nnz]))
    entries = matrix.tocoo()
    return coo(shape, np.stack(entries.coords), _array(entries.data))


def _from_torch(torch: Any, tensor: Any) -> Array | Sparse:
    def dense(strided: Any) -> Array:
        if as_dtype(strided.dtype) == BFLOAT16:  # NumPy does not know it, so it crosses as bits.
            return _array(strided.resolve_neg().view(torch.int16).numpy()).view(BFLOAT16)
        return _array(strided.numpy(force=True))

    if tensor.layout == torch.strided:
        return dense(tensor)
    if tensor.layout == torch.sparse_csr and tensor.dim() <= 3 and not tensor.dense_dim():
        arrays = map(dense, (tensor.crow_indices(), tensor.col_indices(), tensor.values()))
        return csr(list(tensor.shape), *arrays)
    if tensor.layout != torch.sparse_coo:
        tensor = tensor.to_sparse_coo()
    # The public accessors would first merge duplicates and reorder the entries.
    return coo(list(tensor.shape), dense(tensor._indices()), dense(tensor._values()))
