"""The files of `scipy.sparse.save_npz`.

SciPy's conversions trust the indices, and write out of bounds when those are wrong, so the formats
that become COO are checked and converted here. Their entries stay in the order of the file.
"""

from collections.abc import Callable, Mapping

import numpy as np

from gradwire.wire.arrays import host_array
from gradwire.wire.budget import Reading
from gradwire.wire.files import npy
from gradwire.wire.files.archive import Zipped
from gradwire.wire.forms import make_sparse, reserve_indices
from gradwire.wire.members import shape_member
from gradwire_ops.errors import InvalidTensorError, quoted
from gradwire_ops.tensor.dense import Array, Shape, ShapeOnly
from gradwire_ops.tensor.dtypes import INT32, INT64, INTEGERS, DType, working
from gradwire_ops.tensor.sparse import Pattern, Sparse, coo, csr

_LONGEST_FORMAT = 64
# Two coordinates an entry, and the temporaries from which they are made.
_BYTES_AN_ENTRY = 6 * INT64.itemsize


class _Members:
    def __init__(self, files: Mapping[str, Zipped], reading: Reading) -> None:
        self.files = files
        self.reading = reading

    def array(self, name: str, rank: int) -> Array:
        if name not in self.files:
            raise InvalidTensorError(f"the save_npz file lacks the member {name!r}")
        array = npy.read(self.files[name].read(), self.reading)
        if array.ndim != rank:
            raise InvalidTensorError(
                f"the member {name!r} has shape {list(array.shape)}; its rank must be {rank}"
            )
        return array

    def integers(self, name: str, rank: int = 1) -> Array:
        array = self.array(name, rank)
        if array.dtype not in INTEGERS:
            raise InvalidTensorError(f"the member {name!r} is {array.dtype}; it must be integers")
        return array


def format_of(files: Mapping[str, Zipped]) -> str | None:
    """The format that a `save_npz` file names. None for any other npz file."""
    # A checkpoint may have a string called `format` too.
    if "format" not in files or not files.keys() & {"shape", "data"}:
        return None
    header, data = npy.split(files["format"].read())
    if not header.descr.lstrip("<>|=").startswith(("S", "U")):
        return None
    return bytes(data[:_LONGEST_FORMAT]).replace(b"\0", b"").decode("latin-1")


def read(layout: str, files: Mapping[str, Zipped], reading: Reading) -> Sparse:
    if layout not in _READERS:
        raise InvalidTensorError(
            f"the sparse format is {quoted(layout)}; it must be one of {', '.join(_READERS)}"
        )
    source = _Members(files, reading)
    shape = shape_member(source.array("shape", 1))
    if layout != "coo" and len(shape) != 2 and (layout, len(shape)) != ("csr", 1):
        raise InvalidTensorError(f"a {layout} matrix has rank 2, but the shape is {list(shape)}")
    return _READERS[layout](shape, source)


def members(tensor: Sparse) -> dict[str, Array]:
    """What `load_npz` looks for. Nothing, for a tensor that SciPy has no format for."""
    pattern, rank = tensor.pattern, len(tensor.shape)
    if tensor.layout == "csr" and rank == 2:
        indices = {"indptr": pattern.fields["crow_indices"], "indices": pattern.coordinates(1)}
    elif tensor.layout == "csr" or not 0 < pattern.sparse_dim == rank:
        return {}
    elif rank == 2:
        indices = {"row": pattern.coordinates(0), "col": pattern.coordinates(1)}
    else:
        indices = {"coords": pattern.fields["indices"]}
    values = host_array(tensor.values)
    return indices | {
        "format": np.array(tensor.layout.encode()),
        "shape": np.array(tensor.shape, INT64),
        "data": values.astype(working(values.dtype), copy=False),  # SciPy has no halves.
        "_is_array": np.array(True),
    }


def _coo(shape: Shape, source: _Members) -> Sparse:
    if "coords" in source.files:
        indices = source.integers("coords", rank=2)
    else:
        rows, columns = source.integers("row"), source.integers("col")
        if len(rows) != len(columns):
            raise InvalidTensorError(f"row has {len(rows)} entries, but col has {len(columns)}")
        source.reading.reserve(2 * len(rows) * max(rows.itemsize, columns.itemsize) * 2)
        # SciPy before 1.17 saves a vector as one row.
        indices = np.stack([columns] if len(shape) == 1 and not rows.any() else [rows, columns])
    reserve_indices([indices], source.reading)
    return coo(shape, indices, source.array("data", 1))


def _compressed(source: _Members, data_rank: int) -> tuple[list[Array], Array]:
    pointers, indices = source.integers("indptr"), source.integers("indices")
    data = source.array("data", data_rank)
    # SciPy lets these arrays run on past the last pointer, and saves them that way.
    if len(pointers) and 0 <= pointers[-1] < len(indices) == len(data):
        indices, data = indices[: pointers[-1]], data[: pointers[-1]]
    reserve_indices([pointers, indices], source.reading)
    return [pointers, indices], data


def _checked_pattern(what: str, shape: Shape, indices: list[Array], data: Array) -> Pattern:
    try:
        pattern = csr(shape, indices[0], indices[1], ShapeOnly(data.dtype, (len(data),))).pattern
        pattern.validate()
    except InvalidTensorError as error:
        raise InvalidTensorError(
            f"read as the CSR matrix of {what}, with indptr for crow_indices and indices for "
            f"col_indices: {error.detail}"
        ) from None
    return pattern


def _csr(shape: Shape, source: _Members) -> Sparse:
    indices, data = _compressed(source, 1)
    if len(shape) == 2:
        return make_sparse(shape, indices, data)
    pattern = _checked_pattern("one row", (1, *shape), indices, data)
    return coo(shape, pattern.coordinates(1)[np.newaxis], data)


def _csc(shape: Shape, source: _Members) -> Sparse:
    indices, data = _compressed(source, 1)
    source.reading.reserve(_BYTES_AN_ENTRY * (len(data) + len(indices[0])))
    pattern = _checked_pattern("its transpose", shape[::-1], indices, data)
    coordinates = np.empty((2, pattern.nnz), _index_dtype(pattern.index_dtype, shape))
    coordinates[0], coordinates[1] = pattern.coordinates(1), pattern.coordinates(0)
    return coo(shape, coordinates, data)


def _bsr(shape: Shape, source: _Members) -> Sparse:
    indices, data = _compressed(source, 3)
    height, width = data.shape[1:]
    if not (height and width) or shape[0] % height or shape[1] % width:
        raise InvalidTensorError(f"blocks of {height} by {width} do not tile shape {list(shape)}")
    source.reading.reserve(_BYTES_AN_ENTRY * (data.size + len(indices[0])) + data.nbytes)
    blocks = _checked_pattern("its blocks", (shape[0] // height, shape[1] // width), indices, data)
    coordinates = np.empty((2, *data.shape), _index_dtype(blocks.index_dtype, shape))
    if data.size:
        top, left = (blocks.coordinates(axis).astype(INT64).reshape(-1, 1, 1) for axis in (0, 1))
        coordinates[0] = top * height + np.arange(height)[:, np.newaxis]
        coordinates[1] = left * width + np.arange(width)
    return coo(shape, coordinates.reshape(2, data.size), data.reshape(-1))


def _dia(shape: Shape, source: _Members) -> Sparse:
    """A zero on a diagonal is padding, not an entry, as in SciPy's own `tocoo`."""
    offsets, data = source.integers("offsets"), source.array("data", 2)
    if len(offsets) != len(data):
        raise InvalidTensorError(f"there are {len(offsets)} offsets for {len(data)} diagonals")
    if offsets.size and int(offsets.max()) >= 2**63:
        raise InvalidTensorError(f"offsets holds {offsets.max()}, which does not fit int64")
    source.reading.reserve(_BYTES_AN_ENTRY * data.size + data.nbytes)
    diagonals, columns = np.nonzero(data)
    rows = columns - offsets[diagonals].astype(INT64)
    inside = (rows >= 0) & (rows < shape[0]) & (columns < shape[1])
    diagonals, rows, columns = diagonals[inside], rows[inside], columns[inside]
    coordinates = np.stack([rows, columns], dtype=_index_dtype(offsets.dtype, shape))
    return coo(shape, coordinates, data[diagonals, columns])


def _index_dtype(saved: DType, shape: Shape) -> DType:
    return INT32 if saved == INT32 and max(shape) <= 2**31 else INT64


_READERS: dict[str, Callable[[Shape, _Members], Sparse]] = {
    "coo": _coo,
    "csr": _csr,
    "csc": _csc,
    "bsr": _bsr,
    "dia": _dia,
}
