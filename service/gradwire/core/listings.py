"""Ops, programs, stored tensors and devices as plain data, as the API lists them."""

import math
from collections.abc import Mapping

import numpy as np

from gradwire import __version__
from gradwire.core.documents import Device, Info, OpAttr, OpEntry, ProgramEntry, StoredEntry
from gradwire.core.store import charge_for
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.program.parse import Program
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.tensor.dtypes import NAMES
from gradwire_ops.tensor.values import TensorSpec


def describe_op(op: Op) -> OpEntry:
    return {
        "name": op.name,
        "aliases": list(op.aliases),
        "summary": op.summary,
        "inputs": [
            {"name": operand.name, "required": not operand.optional, "variadic": operand.variadic}
            for operand in op.inputs
        ],
        "attrs": [_describe_attr(attr) for attr in op.attrs],
        "dtypes": [NAMES[dtype] for dtype in op.dtypes],
        "layouts": list(op.layouts),
        "modes": list(op.modes),
        "results": list(op.results),
    }


def describe_program(name: str, program: Program) -> ProgramEntry:
    return {
        "name": name,
        "inputs": list(program.inputs),
        "results": list(program.results),
        "source": program.source,
    }


def describe_stored(name: str, spec: TensorSpec, device: str, left: float) -> StoredEntry:
    return {
        "name": name,
        "dtype": NAMES[spec.dtype],
        "shape": list(spec.shape),
        "layout": spec.layout,
        "device": device,
        "bytes": charge_for(spec),
        "expires_in": None if left == math.inf else round(left, 3),
    }


def describe_service(runtime: Runtime, limits: Mapping[str, float | None]) -> Info:
    devices = [
        Device(name=d.name, description=d.description, memory=d.memory) for d in runtime.devices
    ]
    return {"version": __version__, "devices": devices, "limits": limits}


def _describe_attr(attr: Attr) -> OpAttr:
    entry = OpAttr(name=attr.name, summary=attr.summary, schema=attr.schema, required=attr.required)
    if not attr.required:
        is_dtype = isinstance(attr.default, np.dtype)
        entry["default"] = NAMES[attr.default] if is_dtype else attr.default
    return entry
