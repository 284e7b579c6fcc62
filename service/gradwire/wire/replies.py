"""Reading a msgpack reply, for clients."""

from typing import Any

import msgspec
import numpy as np

from gradwire.core.errors import MalformedBodyError
from gradwire.core.request import Output, Ref, Reply
from gradwire.wire.forms import make_sparse
from gradwire.wire.syntax import DECODE_ERRORS
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import parse_dtype
from gradwire_ops.tensor.values import TensorSpec


class _Dense(msgspec.Struct, gc=False):
    dtype: str
    shape: tuple[int, ...]
    data: memoryview


class _Output(msgspec.Struct, gc=False):
    """Every form at once. Unknown keys are ignored, so that a newer server can add some."""

    shape: tuple[int, ...]
    dtype: str = ""
    layout: str = "dense"
    ref: str | None = None
    version: str | None = None
    data: memoryview | None = None
    indices: _Dense | None = None
    crow_indices: _Dense | None = None
    col_indices: _Dense | None = None
    values: _Dense | None = None


class _Reply(msgspec.Struct):
    meta: dict[str, Any]
    outputs: dict[str, _Output] = {}
    report: dict[str, Any] | None = None


_decode = msgspec.msgpack.Decoder(_Reply).decode
_decode_output = msgspec.msgpack.Decoder(_Output).decode
_decode_outputs = msgspec.msgpack.Decoder(dict[str, _Output]).decode


def decode_reply(body: memoryview) -> Reply:
    """A msgpack reply. Its tensors are views of `body`, writable if that is."""
    try:
        reply = _decode(body)
        if not reply.outputs and reply.report is None:
            raise ValueError("it has neither outputs nor a report")
        outputs = {name: _output(output) for name, output in reply.outputs.items()}
    except DECODE_ERRORS as error:
        raise MalformedBodyError(f"not a valid msgpack reply: {error}") from None
    return Reply(outputs, reply.meta, reply.report)


def decode_output(body: memoryview) -> Output:
    """As `decode_reply`, for a body that is one tensor."""
    try:
        return _output(_decode_output(body))
    except DECODE_ERRORS as error:
        raise MalformedBodyError(f"not a valid msgpack tensor: {error}") from None


def decode_outputs(body: memoryview) -> dict[str, Output]:
    """As `decode_reply`, for a body that is a bundle."""
    try:
        return {name: _output(output) for name, output in _decode_outputs(body).items()}
    except DECODE_ERRORS as error:
        raise MalformedBodyError(f"not a valid msgpack bundle: {error}") from None


def _output(output: _Output) -> Output:
    if output.data is not None:
        return _array(output.data, output.dtype, output.shape)
    if output.ref is not None:
        return Ref(output.ref, parse_dtype(output.dtype), output.shape, output.version)
    if output.values is None:
        return TensorSpec(parse_dtype(output.dtype), output.shape, output.layout)
    fields = (output.indices, output.crow_indices, output.col_indices, output.values)
    *indices, values = (_array(f.data, f.dtype, f.shape) for f in fields if f is not None)
    if not indices:
        raise ValueError("a sparse output has no indices")
    return make_sparse(output.shape, indices, values)


def _array(data: memoryview, dtype: str, shape: tuple[int, ...]) -> Array:
    return np.frombuffer(data, parse_dtype(dtype)).reshape(shape)
