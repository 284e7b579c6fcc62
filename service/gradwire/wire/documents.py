"""Requests, replies and tensors as the maps that JSON and msgpack write."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from gradwire.core.request import Argument, Output, Ref, Reply, Request
from gradwire.wire.fields import NAMES as FIELD_NAMES
from gradwire_ops.tensor.dense import Array, BareList, DeviceArray, ShapeOnly
from gradwire_ops.tensor.dtypes import NAMES
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import TensorSpec

# How an encoding writes a dense array.
WriteDense: TypeAlias = Callable[[Array], object]

_DEFAULTS = Request()


def tensor_document(tensor: Argument | Output, dense: WriteDense) -> object:
    if isinstance(tensor, np.ndarray):
        return dense(tensor)
    if isinstance(tensor, DeviceArray):
        return dense(tensor.to_host())
    if isinstance(tensor, Sparse):
        fields = {**tensor.pattern.fields, "values": tensor.values}
        arrays = {name: tensor_document(array, dense) for name, array in fields.items()}
        return {"layout": tensor.layout, "shape": tensor.shape, **arrays}
    if isinstance(tensor, BareList):
        return tensor.array.tolist()
    if isinstance(tensor, Ref):
        return ref_document(tensor)
    if not isinstance(tensor, TensorSpec | ShapeOnly):
        return tensor
    described = {"dtype": NAMES[tensor.dtype], "shape": tensor.shape}
    if isinstance(tensor, TensorSpec) and tensor.layout != "dense":
        return {**described, "layout": tensor.layout}
    return described


def ref_document(ref: Ref) -> dict[str, object]:
    """A request's names a tensor, and a reply's also describes it."""
    if ref.dtype is not None:
        described: dict[str, object] = {
            "ref": ref.name,
            "dtype": NAMES[ref.dtype],
            "shape": ref.shape,
        }
        return described | ({} if ref.version is None else {"version": ref.version})
    return {"ref": ref.name} | ({} if ref.if_version is None else {"if_version": ref.if_version})


def reply_document(reply: Reply, dense: WriteDense) -> dict[str, Any]:
    if reply.report is not None:
        return {"report": reply.report, "meta": reply.meta}
    outputs = {name: tensor_document(output, dense) for name, output in reply.outputs.items()}
    return {"outputs": outputs, "meta": reply.meta}


def request_document(request: Request, dense: WriteDense) -> dict[str, Any]:
    """Fields at their defaults are left out."""
    document = {}
    for field in FIELD_NAMES:
        value = getattr(request, field)
        if field in ("inputs", "expect") and value is not None:
            document[field] = {name: tensor_document(item, dense) for name, item in value.items()}
        elif value != getattr(_DEFAULTS, field):
            document[field] = value
    return document
