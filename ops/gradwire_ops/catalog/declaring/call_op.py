"""Applies an op to values, with the checks that all ops share."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from gradwire_ops.catalog.declaring.declaration import Op, Operand
from gradwire_ops.catalog.declaring.operands import Value, Weak, carrier_of
from gradwire_ops.errors import IndexDtypeError, ShapeMismatchError, UnsupportedDtypeError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.tensor import dtypes
from gradwire_ops.tensor.dense import MAX_RANK
from gradwire_ops.tensor.dtypes import BOOL, COMPLEX128, FLOAT64, INT64


def call_op(op: Op, values: Sequence[Value | None], attrs: Mapping[str, Hashable]) -> Any:
    """`values` follow `op.inputs`, with `None` for an absent one; `attrs` are already checked.

    It gives a value, or a tuple of them.
    """
    for position, value in enumerate(values):
        if value is not None:
            _check_operand(op, operand_at(op, position), input_name(op, position), value)
    result = op.build(*values, **attrs)
    if len(op.results) > 1:
        return result
    if len(result.shape) > MAX_RANK:
        raise ShapeMismatchError(
            f"the result of {op.name} would have rank {len(result.shape)}; the limit is {MAX_RANK}"
        )
    if op.in_place:
        _check_in_place(op, values[0], result)
    # So that `sqrt(2) * x` and `(1 - rate) * x` keep the dtype of x.
    all_numbers = all(isinstance(value, Weak | None) for value in values)
    if op.elementwise and all_numbers and isinstance(result, Node) and "dtype" not in attrs:
        return Weak(result) if result.dtype in (INT64, FLOAT64, COMPLEX128) else result
    return result


def operand_at(op: Op, position: int) -> Operand:
    return op.inputs[0 if op.inputs[0].variadic else position]


def input_name(op: Op, position: int) -> str:
    operand = operand_at(op, position)
    return f"{operand.name}{position}" if operand.variadic else operand.name


def _check_operand(op: Op, operand: Operand, name: str, value: Value) -> None:
    problem = None
    is_sparse = isinstance(value, SparseNode)
    if operand.role == "sparse" and not is_sparse:
        problem = f"{op.name} needs {name} to be a sparse tensor"
    elif is_sparse and operand.role != "sparse" and op.needs_sparse:
        problem = f"{op.name} needs {name} to be dense: use to_dense first"
    elif is_sparse and op.layouts == ("dense",):
        problem = f"{op.name} takes dense tensors, but {name} is sparse: use to_dense first"
    elif operand.role == "condition" and value.dtype != BOOL:
        problem = f"{op.name} needs {name} to be bool, not {value.dtype}: compare it with 0 first"
    elif operand.role == "indices" and value.dtype not in dtypes.INTEGERS:
        error = IndexDtypeError(
            f"{op.name} needs {name} to be integers, not {value.dtype}", f"inputs.{name}"
        )
        error.culprit = carrier_of(value)
        raise error
    elif operand.role == "value" and value.dtype not in op.dtypes:
        problem = f"{op.name} is not defined for {value.dtype}, the dtype of {name}"
    if problem:
        raise UnsupportedDtypeError(problem, f"inputs.{name}")


def _check_in_place(op: Op, x: Value | None, result: Value) -> None:
    if x is not None and result.shape != x.shape:
        raise ShapeMismatchError(
            f"{op.name} works in place, so its result must have the shape of x, {list(x.shape)}, "
            f"but broadcasting gives {list(result.shape)}; use {op.name.rstrip('_')} instead",
            "inputs.y",
        )
