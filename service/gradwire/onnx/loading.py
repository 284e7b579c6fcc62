"""Reading a model's file, and the tensors in it or beside it."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from gradwire.onnx.errors import ModelError, UnconvertibleError
from gradwire.wire.files.foreign import ONNX, TABLE, format_of
from gradwire_ops.errors import quoted
from gradwire_ops.tensor.dense import MAX_RANK, Array
from gradwire_ops.tensor.dtypes import NAMES, DType

# ONNX's messages are generated code, which type checkers see only if the extra is installed.
Proto = Any

_DTYPES = {onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in NAMES}
_LFS_POINTER = b"version https://git-lfs"


def read_model(file: Path) -> Proto:
    """Its external data is left unread."""
    data = file.read_bytes()
    try:
        model = onnx.load_model_from_string(data)
        if model.HasField("graph"):
            return model
        cause = "it has no graph"
    except DecodeError:
        cause = "it is damaged or cut short"
    if (other := format_of(memoryview(data))) not in (None, ONNX, TABLE):
        cause = f"it is {other.name if other else ''}"
    elif data.startswith(_LFS_POINTER):
        cause = "it is a Git LFS pointer; fetch the model with `git lfs pull`"
    raise ModelError(f"not a valid ONNX model: {cause}")


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        known = code in onnx.TensorProto.DataType.values()
        name = onnx.TensorProto.DataType.Name(code) if known else f"number {code}"
        raise UnconvertibleError(f"Gradwire has no dtype {name}")
    dtype: DType = _DTYPES[code]
    return dtype


def read_tensor(tensor: Proto, folder: Path | None) -> Array:
    """`folder` is the model's, if it came from a file."""
    dtype, label = dtype_of(tensor.data_type), f"the tensor {quoted(tensor.name)}"
    if len(tensor.dims) > MAX_RANK or any(extent < 0 for extent in tensor.dims):
        raise ModelError(f"{label} has the shape {quoted(list(tensor.dims))}")
    try:
        if onnx.external_data_helper.uses_external_data(tensor):
            return _read_external(tensor, dtype, folder, label)
        return np.asarray(onnx.numpy_helper.to_array(tensor))
    except (ValueError, TypeError, OverflowError) as error:
        raise ModelError(f"{label} is damaged: {str(error)[:200]}") from None


def _read_external(tensor: Proto, dtype: DType, folder: Path | None, label: str) -> Array:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = fields.get("location", "")
    subject = f"{label} has its data in {quoted(location)}"
    if folder is None:
        raise ModelError(f"{subject}; pass the model's path, or load it with its external data")
    try:
        file = (folder / location).resolve()  # Through links, which could lead anywhere.
        if not file.is_relative_to(folder.resolve()):
            raise ModelError(f"{subject}, which is outside the model's folder; copy it in")
        if not file.is_file():
            raise ModelError(f"{subject}, and there is no such file beside the model")
        offset, count = int(fields.get("offset", 0)), int(np.prod(tensor.dims, dtype=object))
        nbytes = count * dtype.itemsize
        if (
            int(fields.get("length", nbytes)) != nbytes
            or not 0 <= offset <= file.stat().st_size - nbytes
        ):
            raise ModelError(
                f"{subject}, which does not hold its {nbytes} bytes at offset {offset}"
            )
        return np.fromfile(file, dtype, count, offset=offset).reshape(tensor.dims)
    except (OSError, RuntimeError) as error:
        raise ModelError(f"{subject}, which cannot be read: {error}") from None
