"""safetensors files. The package's NumPy loader copies, and cannot read bfloat16."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec

from gradwire.core.errors import MalformedBodyError, TooLargeError
from gradwire.core.request import Member
from gradwire.wire.arrays import bytes_of, view_array
from gradwire.wire.budget import Reading, check_name
from gradwire.wire.json.reader import JSON
from gradwire.wire.media import Buffer
from gradwire.wire.members import MOST_MEMBERS_A_TENSOR, gather_unread, spread
from gradwire.wire.syntax import DECODE_ERRORS
from gradwire_ops.errors import InvalidTensorError, quoted
from gradwire_ops.tensor import dtypes
from gradwire_ops.tensor.dense import Array, check_dense_shape
from gradwire_ops.tensor.values import Tensor

METADATA = "__metadata__"
_BY_NAME = {
    "BOOL": dtypes.BOOL,
    **{f"I{8 * dtype.itemsize}": dtype for dtype in dtypes.SIGNED},
    **{f"U{8 * dtype.itemsize}": dtype for dtype in dtypes.UNSIGNED},
    "F16": dtypes.FLOAT16,
    "BF16": dtypes.BFLOAT16,
    "F32": dtypes.FLOAT32,
    "F64": dtypes.FLOAT64,
    "C64": dtypes.COMPLEX64,
}
NAMES = {dtype: name for name, dtype in _BY_NAME.items()}
_LONGEST_HEADER = 16 << 20


class _Entry(msgspec.Struct):
    dtype: str
    shape: Any
    data_offsets: tuple[int, int]


def members(file: memoryview, reading: Reading) -> dict[str, Member]:
    length = int.from_bytes(file[:8], "little")
    if bytes(file[8:9]) != b"{" or not 0 < length <= len(file) - 8:
        raise MalformedBodyError(
            f"not a safetensors file: its first bytes must give the length of a JSON header that "
            f"follows, but they say {length} in a file of {len(file)}"
        )
    if length > _LONGEST_HEADER:
        raise TooLargeError(f"the header takes {length} bytes; the limit is {_LONGEST_HEADER}")
    entries, data = _entries(file[8 : 8 + length], reading), file[8 + length :]
    _check_tiling(entries, len(data))
    arrays = {}
    for name, entry in entries.items():
        stored = data[slice(*entry.data_offsets)]
        arrays[name] = Member(partial(_array, entry, stored, reading), len(stored))
    return gather_unread(arrays, reading)


def write(tensors: Mapping[str, Tensor]) -> list[Buffer]:
    arrays = spread(tensors)
    entries = {}
    data: list[Buffer] = []
    end = 0
    # Widest first, so that every array is aligned with no gaps, which the format forbids.
    for name, array in sorted(arrays.items(), key=lambda member: -member[1].itemsize):
        entries[name] = _Entry(NAMES[array.dtype], array.shape, (end, end + array.nbytes))
        data.append(bytes_of(array))
        end += array.nbytes
    header = msgspec.json.encode({name: entries[name] for name in arrays})
    header += b" " * (-len(header) % 8)
    return [len(header).to_bytes(8, "little"), header, *data]


def _array(entry: _Entry, stored: memoryview, reading: Reading) -> Array:
    if entry.dtype not in _BY_NAME:
        raise InvalidTensorError(
            f"the dtype {quoted(entry.dtype)} is not supported; "
            f"convert to one of {', '.join(_BY_NAME)}"
        )
    return view_array(stored, _BY_NAME[entry.dtype], check_dense_shape(entry.shape), reading)


def _entries(header: memoryview, reading: Reading) -> dict[str, _Entry]:
    try:
        raw = msgspec.json.decode(header, type=msgspec.Raw)
        fields = JSON.members(raw, MOST_MEMBERS_A_TENSOR * reading.limits.max_tensors + 1)
        return {
            check_name(name): msgspec.convert(JSON.value(entry, longest=1 << 10), _Entry)
            for name, entry in fields.items()
            if name != METADATA
        }
    except DECODE_ERRORS as error:
        raise MalformedBodyError(f"the safetensors header is damaged: {error}") from None


def _check_tiling(entries: Mapping[str, _Entry], size: int) -> None:
    position = 0
    for start, end in sorted(entry.data_offsets for entry in entries.values()):
        if start != position or end < start:
            raise MalformedBodyError(
                f"the safetensors offsets {quoted([start, end])} do not follow on from "
                f"{quoted(position)}; tensors must lie end to end"
            )
        position = end
    if position != size:
        raise MalformedBodyError(
            f"the safetensors header describes {quoted(position)} bytes, but {size} follow it"
        )
