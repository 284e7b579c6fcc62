"""NumPy's npy files."""

import io
from functools import lru_cache
from typing import NamedTuple

from numpy.lib import format as npy_format

from gradwire.core.errors import MalformedBodyError
from gradwire.wire.arrays import bytes_of, file_dtype, view_array
from gradwire.wire.budget import Reading
from gradwire.wire.media import Buffer
from gradwire_ops.errors import quoted
from gradwire_ops.tensor.dense import Array, Shape, check_dense_shape
from gradwire_ops.tensor.dtypes import DType

_MAGIC = b"\x93NUMPY"
_LENGTH_BYTES = {b"\x01\x00": 2, b"\x02\x00": 4, b"\x03\x00": 4}
_LONGEST_HEADER = 10_000  # NumPy's own limit.


class Header(NamedTuple):
    shape: Shape
    fortran_order: bool
    dtype: DType


def split(file: memoryview) -> tuple[Header, memoryview]:
    """A file's header, and the bytes after it. NumPy's loader would allocate before checking."""
    if file[:6] != _MAGIC:
        raise MalformedBodyError(
            f"not an npy file: it starts with {quoted(bytes(file[:8]))}; write it with numpy.save"
        )
    width = _LENGTH_BYTES.get(bytes(file[6:8]))
    if width is None:
        raise MalformedBodyError(f"the npy version is {list(file[6:8])}; 1.0 to 3.0 are read")
    length = int.from_bytes(file[8 : 8 + width], "little")
    end = 8 + width + length
    if length > _LONGEST_HEADER or end > len(file):
        raise MalformedBodyError(
            f"the npy header claims {length} bytes, in a file of {len(file)}; "
            f"it must fit the file, and have at most {_LONGEST_HEADER}"
        )
    return _parse_header(bytes(file[8:end]), width), file[end:]


def read(file: memoryview, reading: Reading) -> Array:
    (shape, fortran_order, dtype), data = split(file)
    dtype, shape = file_dtype(dtype, reading), check_dense_shape(shape)
    array = view_array(data, dtype, shape, reading)
    return array.reshape(shape[::-1]).T if fortran_order else array


def write(array: Array) -> list[Buffer]:
    header = io.BytesIO()
    fields = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    npy_format.write_array_header_1_0(header, fields)
    return [header.getvalue(), bytes_of(array)]


@lru_cache(maxsize=64)
def _parse_header(text: bytes, width: int) -> Header:
    # Version 3 differs from 2 only in how it spells the names of a record's fields.
    parse = npy_format.read_array_header_1_0 if width == 2 else npy_format.read_array_header_2_0
    try:
        return Header(*parse(io.BytesIO(text)))
    except Exception:  # It runs Python's parser, which has many ways to fail.
        raise MalformedBodyError(
            f"the npy header is damaged: {quoted(text[width:].rstrip())}"
        ) from None
