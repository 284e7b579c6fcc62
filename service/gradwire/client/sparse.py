"""The sparse value that clients see. SciPy has no hybrid COO, batched CSR or half types."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradwire.client.errors import public_errors
from gradwire.client.values import as_dtype
from gradwire.wire.arrays import host_array
from gradwire_ops.tensor import sparse
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import INT64, working


class SparseArray:
    """A COO or CSR tensor. Entries may be in any order, and duplicates add up.

    Make one with `SparseArray.coo` or `SparseArray.csr`.
    """

    def __init__(self, tensor: sparse.Sparse) -> None:
        self._tensor = tensor

    @classmethod
    def coo(cls, shape: Sequence[int], indices: ArrayLike, values: ArrayLike) -> "SparseArray":
        """`indices` is [sparse axes, entries], and `values` is [entries, dense axes...]."""
        with public_errors():
            return cls(sparse.coo(list(map(int, shape)), _indices(indices), _values(values)))

    @classmethod
    def csr(
        cls,
        shape: Sequence[int],
        crow_indices: ArrayLike,
        col_indices: ArrayLike,
        values: ArrayLike,
    ) -> "SparseArray":
        """Rank 2 or 3. At rank 3, `crow_indices` starts again from 0 for each matrix."""
        with public_errors():
            indices = _indices(crow_indices), _indices(col_indices)
            return cls(sparse.csr(list(map(int, shape)), *indices, _values(values)))

    @property
    def layout(self) -> str:
        """`coo` or `csr`."""
        return self._tensor.layout

    @property
    def shape(self) -> tuple[int, ...]:
        return self._tensor.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._tensor.dtype

    @property
    def nnz(self) -> int:
        return self._tensor.pattern.nnz

    @property
    def values(self) -> NDArray[Any]:
        return host_array(self._tensor.values)

    @property
    def indices(self) -> NDArray[Any]:
        return self._field("indices")

    @property
    def crow_indices(self) -> NDArray[Any]:
        return self._field("crow_indices")

    @property
    def col_indices(self) -> NDArray[Any]:
        return self._field("col_indices")

    def to_dense(self) -> NDArray[Any]:
        # A leading axis of one gives `add.at` an index even when no axis is sparse.
        total = np.zeros((1, *self.shape), working(self.dtype))
        places = (np.zeros(self.nnz, INT64), *coordinates(self))
        np.add.at(total, places, self.values.astype(total.dtype, copy=False))
        return total.reshape(self.shape).astype(self.dtype, copy=False)

    def to_scipy(self) -> Any:
        """A `csr_array` for a CSR matrix, else a `coo_array`. Half types become `float32`."""
        import scipy.sparse

        positions = coordinates(self)
        # SciPy sorts and merges entries in place, so it is given copies.
        values = self.values.astype(working(self.dtype))
        if self.layout == "csr" and len(self.shape) == 2:
            arrays: Any = (values, self.col_indices.copy(), self.crow_indices.copy())
            return scipy.sparse.csr_array(arrays, shape=self.shape)
        entry, *dense = (axis.reshape(-1) for axis in np.indices(values.shape))
        arrays = (values.reshape(-1), (*(axis[entry] for axis in positions), *dense))
        return scipy.sparse.coo_array(arrays, shape=self.shape)

    def __repr__(self) -> str:
        return f"SparseArray({self.layout}, shape={self.shape}, dtype={self.dtype}, nnz={self.nnz})"

    def _field(self, name: str) -> Array:
        fields = self._tensor.pattern.fields
        if name not in fields:
            raise AttributeError(f"a {self.layout} array has {' and '.join(fields)}, not {name}")
        return fields[name]


def internal(array: SparseArray) -> sparse.Sparse:
    """Made afresh: a pattern remembers being checked, and callers can edit the indices."""
    if array.layout == "coo":
        return sparse.coo(array.shape, array.indices, array.values)
    return sparse.csr(array.shape, array.crow_indices, array.col_indices, array.values)


def coordinates(array: SparseArray) -> list[Array]:
    """Each entry's position along each sparse axis."""
    with public_errors():
        pattern = internal(array).pattern
        pattern.validate()
    return [pattern.coordinates(axis) for axis in range(pattern.sparse_dim)]


def _indices(indices: ArrayLike) -> Array:
    array = np.asarray(indices)
    return array if array.size or isinstance(indices, np.ndarray) else array.astype(INT64)


def _values(values: ArrayLike) -> Array:
    array = np.asarray(values)
    return array.astype(as_dtype(array.dtype), copy=False)
