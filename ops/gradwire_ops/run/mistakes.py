"""Words for inputs that a call cannot use, which name the likely cause."""

import re
from collections.abc import Collection

import numpy as np

from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.errors import IndexDtypeError, quoted, unknown_name
from gradwire_ops.program.steps import Program
from gradwire_ops.program.text.reserved import CONSTANTS, is_reserved, why_reserved
from gradwire_ops.run.call import Call
from gradwire_ops.suggestions import nearest_name
from gradwire_ops.tensor.dense import DeviceArray
from gradwire_ops.tensor.dtypes import FLOATS

_DERIVATIVE = re.compile(r"^(?:grad|tangent)_|_grad$")
_SPELLINGS = {name: name for name in CONSTANTS} | {
    "true": "True",
    "false": "False",
    "none": "None",
    "null": "None",
    "infinity": "inf",
    "e": "exp(1)",
}


def unknown_input(target: Op | Program, name: str, valid: Collection[str]) -> str:
    cause = _cause_in_op(target, name, valid) if isinstance(target, Op) else _cause(target, name)
    return f"unknown input {quoted(name)}: {cause}" if cause else unknown_name("input", name, valid)


def missing_input(target: Op | Program, name: str) -> str:
    meant = _SPELLINGS.get(name.lower()) if isinstance(target, Program) else None
    hint = f"; for the constant, write {meant}" if meant else ""
    return f"needs the input {quoted(name)}{hint}"


def with_float_input(error: IndexDtypeError, call: Call) -> IndexDtypeError:
    """The refusal of an index, with the input that was sent or stored as floats, if one was."""
    target = call.target
    for name, value in call.inputs.items():
        is_float = isinstance(value, np.ndarray | DeviceArray) and value.dtype in FLOATS
        if not is_float or name not in target.index_inputs:
            continue
        if name in call.stored:
            cause = (
                "is a stored tensor of floats, and a bare list is stored as float64: store it "
                'with ?dtype=int64, as {"dtype": "int64", "data": [...]} or as an integer array'
            )
        else:
            cause = "was sent as floats: send it as int64, or as a bare list"
        return IndexDtypeError(f"{error.detail}; {quoted(name)} {cause}", error.field)
    return error


def _cause_in_op(op: Op, name: str, valid: Collection[str]) -> str | None:
    if op.name in ("max", "min") and name == "y":
        return f"{op.name} reduces one tensor; for two, use {op.name}imum"
    attrs = [attr.name for attr in op.attrs]
    meant = nearest_name(name, [*valid, *attrs])
    if meant not in attrs:
        return None
    return f"did you mean {meant!r}? That is an attribute, and is not sent among the inputs"


def _cause(program: Program, name: str) -> str | None:
    if name in program.variables:
        return "the program assigns it before reading it, so it is a variable: rename one of them"
    subject = _DERIVATIVE.sub("", name)
    return why_reserved(subject) if is_reserved(subject) else None
