"""Sparse tensors: a pattern that says where the entries are, and their values.

Building one checks shapes and dtypes only. `Pattern.validate` reads the indices, once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

from gradwire_ops.caching import BoundedCache
from gradwire_ops.errors import InvalidTensorError
from gradwire_ops.tensor.dense import Array, DeviceArray, Shape, ShapeOnly, checked_shape
from gradwire_ops.tensor.dtypes import INT32, INT64, INTEGERS, UINT64, DType

T = TypeVar("T")

# The analyses that a pattern keeps take at most this many times the bytes of its indices.
ANALYSIS_SHARE = 3
_POINTERS_AT_ONCE = 2**14


class Pattern(ABC):
    """The positions of a sparse tensor's entries. Immutable, so analyses of it can be kept."""

    layout: ClassVar[str]

    def __init__(self, shape: Shape, sparse_dim: int, nnz: int, index_dtype: DType) -> None:
        self.shape = shape
        self.sparse_dim = sparse_dim
        self.nnz = nnz
        self.index_dtype = index_dtype
        self._valid = False
        self._analyses: BoundedCache[Any] | None = None

    @property
    @abstractmethod
    def fields(self) -> dict[str, Array]:
        """The index arrays, under their names on the wire."""

    @abstractmethod
    def coordinates(self, axis: int) -> Array:
        """Each entry's position along one sparse axis."""

    @abstractmethod
    def copy(self) -> "Pattern":
        """The same pattern in memory of its own."""

    @abstractmethod
    def _check_indices(self) -> None: ...

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.fields.values())

    def validate(self) -> None:
        if not self._valid:
            self._check_indices()
            self._valid = True

    def analysis(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The result of `compute`, kept so that a stored tensor is analysed once."""
        if self._analyses is None:
            self._analyses = BoundedCache(ANALYSIS_SHARE * self.nbytes)
        found: T | None = self._analyses.get(key)
        if found is None:
            found = compute()
            for part in found if isinstance(found, tuple) else [found]:
                if isinstance(part, Pattern):
                    part._analyses = BoundedCache(0)  # They would escape this pattern's bound.
            self._analyses.put(key, found, 1 + _bytes_in(found))
        return found

    def same_entries(self, other: "Pattern") -> bool:
        """Whether both list the same positions in the same order."""
        return self is other or (
            (self.sparse_dim, self.nnz) == (other.sparse_dim, other.nnz)
            and all(
                np.array_equal(self.coordinates(axis), other.coordinates(axis))
                for axis in range(self.sparse_dim)
            )
        )


class CooPattern(Pattern):
    layout = "coo"

    def __init__(self, shape: Shape, indices: Array) -> None:
        super().__init__(shape, indices.shape[0], indices.shape[1], indices.dtype)
        self.indices = indices

    @property
    def fields(self) -> dict[str, Array]:
        return {"indices": self.indices}

    def coordinates(self, axis: int) -> Array:
        row: Array = self.indices[axis]
        return row

    def copy(self) -> "CooPattern":
        return CooPattern(self.shape, self.indices.copy())

    def _check_indices(self) -> None:
        for axis in range(self.sparse_dim):
            _check_range(f"indices[{axis}]", self.indices[axis], axis, self.shape[axis])


class CsrPattern(Pattern):
    """Rank 2 or 3. The arrays are flat, and `crow_indices` restarts at 0 in each batch."""

    layout = "csr"

    def __init__(self, shape: Shape, crow_indices: Array, col_indices: Array) -> None:
        super().__init__(shape, len(shape), len(col_indices), col_indices.dtype)
        self.crow_indices = crow_indices
        self.col_indices = col_indices

    @property
    def fields(self) -> dict[str, Array]:
        return {"crow_indices": self.crow_indices, "col_indices": self.col_indices}

    def row_offsets(self) -> Array:
        """Where each row's entries start, counting rows on through the batches, then the end."""
        if len(self.shape) == 2:
            return self.crow_indices
        offsets = np.zeros(self.shape[0] * self.shape[1] + 1, INT64)
        np.cumsum(np.diff(self._pointers_by_batch()), dtype=INT64, out=offsets[1:])
        return offsets

    def coordinates(self, axis: int) -> Array:
        if axis == self.sparse_dim - 1:
            return self.col_indices
        # In blocks, since plans allow for memory by the entry and most rows may be empty.
        found, done = np.empty(self.nnz, INT64), 0
        for start in range(0, len(self.crow_indices), _POINTERS_AT_ONCE):
            counts = np.diff(self.crow_indices[start : start + _POINTERS_AT_ONCE + 1])
            filled = np.flatnonzero(counts > 0)  # Between two batches the pointers fall to 0.
            batches, rows = np.divmod(filled + start, self.shape[-2] + 1)
            block = np.repeat(rows if axis == self.sparse_dim - 2 else batches, counts[filled])
            found[done : done + len(block)] = block
            done += len(block)
        return found

    def copy(self) -> "CsrPattern":
        return CsrPattern(self.shape, self.crow_indices.copy(), self.col_indices.copy())

    def _pointers_by_batch(self) -> Array:
        if not self.crow_indices.size:
            return self.crow_indices.reshape(0, 1)
        return self.crow_indices.reshape(-1, self.shape[-2] + 1)

    def _check_indices(self) -> None:
        pointers = self._pointers_by_batch()
        width = pointers.shape[1]
        if pointers[:, 0].any():
            at = int(np.flatnonzero(pointers[:, 0])[0]) * width
            raise InvalidTensorError(
                f"crow_indices[{at}] is {self.crow_indices[at]}; each matrix must start at 0"
            )
        falls = pointers[:, 1:] < pointers[:, :-1]
        if falls.any():
            batch, row = divmod(int(falls.argmax()), width - 1)
            at = batch * width + row + 1
            raise InvalidTensorError(
                f"crow_indices[{at}] is {self.crow_indices[at]}, below the "
                f"{self.crow_indices[at - 1]} before it; row pointers must not go down"
            )
        counted = sum(pointers[:, -1].tolist())
        if counted != self.nnz:
            raise InvalidTensorError(
                f"crow_indices counts {counted} entries, but col_indices has {self.nnz}"
            )
        _check_range("col_indices", self.col_indices, self.sparse_dim - 1, self.shape[-1])


@dataclass(frozen=True, slots=True, eq=False)
class Sparse:
    """`values` is [nnz, dense axes...]. Entries may come in any order, and duplicates add up."""

    pattern: Pattern
    values: Array | ShapeOnly | DeviceArray

    @property
    def layout(self) -> str:
        return self.pattern.layout

    @property
    def shape(self) -> Shape:
        return self.pattern.shape

    @property
    def dtype(self) -> DType:
        return self.values.dtype


def coo(shape: object, indices: Array, values: Array | ShapeOnly) -> Sparse:
    extents = checked_shape(shape)
    if indices.ndim != 2 or indices.shape[0] > len(extents):
        raise InvalidTensorError(
            f"indices has shape {list(indices.shape)}; it must be [sparse_dim, nnz], "
            f"with sparse_dim at most the rank, {len(extents)}"
        )
    sparse_dim, nnz = indices.shape
    _check_values(values, (nnz, *extents[sparse_dim:]))
    return Sparse(CooPattern(extents, _as_indices("indices", indices)), values)


def csr(
    shape: object, crow_indices: Array, col_indices: Array, values: Array | ShapeOnly
) -> Sparse:
    """Rank 3 may come flat, or with a leading batch axis on all three arrays as in PyTorch."""
    extents = checked_shape(shape)
    if len(extents) not in (2, 3):
        raise InvalidTensorError(f"CSR has rank 2 or 3, but the shape is {list(extents)}")
    batches, rows = (1, *extents)[-3:-1]
    crow, col = _as_indices("crow_indices", crow_indices), _as_indices("col_indices", col_indices)
    if len(extents) == 3 and crow.shape == (batches, rows + 1):
        if col.ndim == 2 and len(col) == batches:
            _check_batched(crow, col, values)
            col = col.reshape(-1)
            flat = isinstance(values, ShapeOnly)
            values = ShapeOnly(values.dtype, col.shape) if flat else np.reshape(values, -1)  # type: ignore[arg-type]
        crow = crow.reshape(-1)
    if crow.shape != (batches * (rows + 1),):
        raise InvalidTensorError(
            f"crow_indices has shape {list(crow.shape)}; a CSR tensor of shape {list(extents)} "
            f"needs [{batches * (rows + 1)}]: rows + 1 for each matrix"
        )
    if col.ndim != 1:
        raise InvalidTensorError(f"col_indices has shape {list(col.shape)}; it must be [nnz]")
    _check_values(values, col.shape)
    if crow.dtype != col.dtype:
        crow, col = crow.astype(INT64, copy=False), col.astype(INT64, copy=False)
    return Sparse(CsrPattern(extents, crow, col), values)


def _bytes_in(analysis: Any) -> int:
    nested = isinstance(analysis, tuple | list)
    return sum(map(_bytes_in, analysis)) if nested else int(getattr(analysis, "nbytes", 0))


def _check_batched(crow: Array, col: Array, values: Array | ShapeOnly) -> None:
    _check_values(values, col.shape)
    uneven = np.flatnonzero(crow[:, -1] != col.shape[1])
    if uneven.size:
        raise InvalidTensorError(
            f"crow_indices counts {crow[uneven[0], -1]} entries in batch {uneven[0]}, "
            f"but col_indices has {col.shape[1]} in each"
        )


def _check_values(values: Array | ShapeOnly, shape: Shape) -> None:
    if values.shape != shape:
        raise InvalidTensorError(
            f"values has shape {list(values.shape)}, but the indices and shape need {list(shape)}"
        )


def _as_indices(name: str, array: Array) -> Array:
    if array.dtype not in INTEGERS:
        raise InvalidTensorError(f"{name} has dtype {array.dtype}; it must be int32 or int64")
    if array.dtype == UINT64 and array.size and array.max() >= 2**63:
        raise InvalidTensorError(f"{name} holds {array.max()}, which does not fit int64")
    return np.asarray(array, array.dtype if array.dtype == INT32 else INT64, order="C")


def _check_range(name: str, positions: Array, axis: int, extent: int) -> None:
    # Seen as unsigned, a negative index is a huge one, so one pass checks both ends.
    unsigned = positions.view(f"u{positions.itemsize}")
    limit = min(extent, 2 ** (8 * positions.itemsize - 1))
    if positions.size and int(unsigned.max()) >= limit:
        at = int((unsigned >= limit).argmax())
        raise InvalidTensorError(
            f"{name}[{at}] is {positions[at]}, outside axis {axis}, whose extent is {extent}"
        )
