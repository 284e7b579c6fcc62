"""The arithmetic instructions as CUDA C expressions."""

from collections.abc import Sequence

from gradwire_ops.backends.cuda.codegen.source import register_type
from gradwire_ops.tensor.dtypes import BOOL, FLOAT32, FLOATS, HALVES, NAMES, DType

_OPERATORS = {
    "less": "<",
    "less_equal": "<=",
    "equal": "==",
    "not_equal": "!=",
    "and": "&",
    "or": "|",
    "xor": "^",
    "divide": "/",
    "whole_quotient": "/",
}
_WRAPPING = {"add": "+", "subtract": "-", "multiply": "*"}


def expression(op: str, args: Sequence[str], source: DType, target: DType) -> str:
    """`source` is the dtype of the last argument. The result is converted to `target`."""
    x = args[-1]
    if op in _OPERATORS:
        return f"{args[0]} {_OPERATORS[op]} {x}"
    if op == "where":
        return f"{args[0]} ? {args[1]} : {x}"
    if op == "not":
        return f"!{x}" if source == BOOL else f"~{x}"
    if op == "bitcast":
        return f"bit_cast<{register_type(target)}>({x})"
    if op == "cast":
        if source in HALVES:
            return f"from_{NAMES[source]}({x})"
        return f"to_{NAMES[target]}({x})" if target in HALVES else x
    return _floating(op, args, source) if source in FLOATS else _integral(op, args, source)


def _floating(op: str, args: Sequence[str], dtype: DType) -> str:
    if op in _WRAPPING:
        return f" {_WRAPPING[op]} ".join(args)
    if op == "negative":
        return f"-{args[0]}"
    name = "fabs" if op == "abs" else op
    return f"{name}{'f' if dtype == FLOAT32 else ''}({', '.join(args)})"


def _integral(op: str, args: Sequence[str], dtype: DType) -> str:
    if op == "fmod":
        return f"{args[0]} % {args[1]}"
    # Overflow is undefined for signed types, and for short ones, which C promotes to int.
    unsigned = [f"{'u64' if dtype.itemsize == 8 else 'u32'}({arg})" for arg in args]
    if op in _WRAPPING:
        return f" {_WRAPPING[op]} ".join(unsigned)
    negated = f"0 - {unsigned[0]}"
    return {"negative": negated, "abs": f"{args[0]} < 0 ? {negated} : {unsigned[0]}"}[op]
