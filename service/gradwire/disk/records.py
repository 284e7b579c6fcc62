"""A stored tensor as format 1 keeps it: a description in JSON, and its bytes in pieces.

The bytes are those of its index arrays and then its values, each little-endian and row-major.
"""

import zlib
from collections.abc import Iterable, Iterator
from itertools import chain

import msgspec
import numpy as np

from gradwire.core.packing import Packed, pack, unpack
from gradwire.core.sizes import MIB
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import BY_NAME, NAMES
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import TensorSpec, spec_of

# SQLite holds no value above 1 GB, and copies each one that it is given.
_PIECE = 4 * MIB


class Part(msgspec.Struct):
    name: str
    dtype: str
    shape: tuple[int, ...]


class Description(msgspec.Struct):
    """All that is known of a tensor, beside its row's tenant, name, version and expiry."""

    dtype: str
    shape: tuple[int, ...]
    layout: str
    sparse_dim: int
    nnz: int
    parts: list[Part]
    device: str
    ttl: float | None
    bundle: str | None
    member: str

    @property
    def spec(self) -> TensorSpec:
        index_dtype = BY_NAME[self.parts[0].dtype] if self.layout != "dense" else None
        dtype = BY_NAME[self.dtype]
        return TensorSpec(dtype, self.shape, self.layout, self.sparse_dim, self.nnz, index_dtype)


def taken_apart(
    tensor: Array | Sparse, device: str, ttl: float | None, bundle: str | None, member: str
) -> tuple[Description, list[memoryview]]:
    spec = spec_of(tensor)
    packed = {name: np.ascontiguousarray(array) for name, array in pack(tensor).items()}
    parts = [Part(name, NAMES[array.dtype], array.shape) for name, array in packed.items()]
    layout = spec.layout, spec.sparse_dim, spec.max_nnz
    about = Description(
        NAMES[spec.dtype],
        spec.shape,
        *layout,
        parts=parts,
        device=device,
        ttl=ttl,
        bundle=bundle,
        member=member,
    )
    return about, list(_pieces(packed))


def put_together(
    description: Description, pieces: Iterable[bytes], checksum: int
) -> Array | Sparse:
    """Raises `ValueError` unless the pieces fill it exactly, and have this checksum."""
    packed = {part.name: np.empty(part.shape, BY_NAME[part.dtype]) for part in description.parts}
    places = list(_pieces(packed))
    for place, piece in zip(places, pieces, strict=True):
        place[:] = piece
    if checksum_of(places) != checksum:
        raise ValueError("its data does not match its checksum")
    return unpack(packed, description.spec)


def checksum_of(pieces: Iterable[bytes | memoryview]) -> int:
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return checksum


def _pieces(packed: Packed) -> Iterator[memoryview]:
    views = (array.reshape(-1).view(np.uint8).data for array in packed.values())
    return chain.from_iterable(
        (view[start : start + _PIECE] for start in range(0, len(view), _PIECE)) for view in views
    )
