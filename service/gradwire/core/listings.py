"""Ops, programs, stored tensors and devices as plain data, as the API lists them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gradwire import __version__
from gradwire.core.documents import Device, Info, OpAttr, OpEntry, ProgramEntry, StoredEntry
from gradwire.core.shelf import Slot
from gradwire.core.targets import Target
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.run.runtime import Runtime
from gradwire_ops.tensor.dtypes import NAMES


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


def describe_program(target: Target) -> ProgramEntry:
    assert target.program is not None
    return {
        "name": target.name,
        "inputs": list(target.program.inputs),
        "defaults": list(target.defaults),
        "results": list(target.program.results),
        "source": target.program.source,
    }


def describe_stored(name: str, slot: Slot[Any], now: float) -> StoredEntry:
    spec = slot.entry.spec
    return {
        "name": name,
        "dtype": NAMES[spec.dtype],
        "shape": list(spec.shape),
        "layout": spec.layout,
        "device": slot.entry.device,
        "bytes": slot.charge,
        "expires_in": None if slot.ttl is None else round(slot.expires - now, 3),
        "version": slot.entry.version,
        "bundle": slot.bundle,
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
