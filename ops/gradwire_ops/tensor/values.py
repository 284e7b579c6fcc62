"""Every form in which a tensor reaches or leaves a computation."""

from dataclasses import dataclass, field
from math import prod
from typing import TypeAlias

from gradwire_ops.tensor.dense import Array, BareList, DeviceArray, Shape, ShapeOnly
from gradwire_ops.tensor.dtypes import DType
from gradwire_ops.tensor.sparse import Sparse

# Arrays have native byte order. They may be unaligned, read-only or in Fortran order.
Tensor: TypeAlias = Array | Sparse | DeviceArray
# An `int` or `float` is a bare number. Bare booleans, alone or in lists, are `bool` arrays.
Input: TypeAlias = Tensor | ShapeOnly | BareList | int | float


@dataclass(frozen=True, slots=True)
class TensorSpec:
    """What is known of a tensor before it is computed."""

    dtype: DType
    shape: Shape
    layout: str = "dense"
    sparse_dim: int = 0
    max_nnz: int = 0
    index_dtype: DType | None = None
    nbytes: int = field(init=False, repr=False, compare=False)  # Read often on every call.

    def __post_init__(self) -> None:
        index_size = 0 if self.index_dtype is None else self.index_dtype.itemsize
        nbytes = self._values * self.dtype.itemsize + self._indices * index_size
        object.__setattr__(self, "nbytes", nbytes)

    @property
    def items(self) -> int:
        """The most values and indices that it can hold."""
        return self._values + self._indices

    @property
    def _values(self) -> int:
        entries = 1 if self.layout == "dense" else self.max_nnz
        return entries * prod(self.shape[self.sparse_dim :])

    @property
    def _indices(self) -> int:
        if self.layout == "csr":
            return self.max_nnz + prod(self.shape[:-2]) * (self.shape[-2] + 1)
        return self.max_nnz * self.sparse_dim


def spec_of(tensor: Tensor | ShapeOnly) -> TensorSpec:
    if not isinstance(tensor, Sparse):
        return TensorSpec(tensor.dtype, tensor.shape)
    pattern = tensor.pattern
    return TensorSpec(
        tensor.dtype,
        pattern.shape,
        pattern.layout,
        pattern.sparse_dim,
        pattern.nnz,
        pattern.index_dtype,
    )


def device_of(tensor: Input) -> str:
    """Where a tensor's values live: `cpu` or `gpu:N`."""
    values = tensor.values if isinstance(tensor, Sparse) else tensor
    return values.device if isinstance(values, DeviceArray) else "cpu"


def to_host(tensor: Tensor) -> Array | Sparse:
    """`tensor` with its values in host memory: itself, if they already are."""
    if isinstance(tensor, DeviceArray):
        return tensor.to_host()
    if isinstance(tensor, Sparse) and isinstance(tensor.values, DeviceArray):
        return Sparse(tensor.pattern, tensor.values.to_host())
    return tensor
