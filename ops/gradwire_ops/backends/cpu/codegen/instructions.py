"""The arithmetic instructions in LLVM IR, on scalars and vectors alike. There is no fast-math."""

from collections.abc import Sequence

import numpy as np

from gradwire_ops.backends.cpu.codegen.conversions import convert
from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.functions import transcendental
from gradwire_ops.backends.cpu.codegen.memory import register_type
from gradwire_ops.backends.cpu.codegen.values import Value, constant, constant_like
from gradwire_ops.tensor.dtypes import FLOAT32, FLOAT64, SIGNED, DType

# For floats, signed integers, and unsigned integers or bool.
_OPCODES = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", None, None),
    "whole_quotient": (None, "sdiv", "udiv"),
    "fmod": (None, "srem", "urem"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "and": (None, "and", "and"),
    "or": (None, "or", "or"),
    "xor": (None, "xor", "xor"),
}
_INTRINSICS = {"abs": "fabs"} | {n: n for n in ("sqrt", "floor", "ceil", "rint", "copysign")}


def literal(bits: bytes, dtype: DType) -> Value:
    readable = dtype if dtype in (FLOAT32, FLOAT64) else np.dtype(f"i{dtype.itemsize}")
    return constant(np.frombuffer(bits, readable)[0].item(), register_type(dtype))


def compute(e: Emitter, op: str, args: Sequence[Value], source: DType, target: DType) -> Value:
    """`source` is the dtype of the last argument, and `target` that of the result."""
    if any(arg.lanes for arg in args):
        args = [e.splat(arg) for arg in args]
    x = args[-1]
    opcode = _OPCODES.get(op, (None,) * 3)[0 if x.is_float else 1 if source in SIGNED else 2]
    if opcode is not None:
        return e.binary(opcode, *args)
    if op == "where":
        return e.select(*args)
    if op == "cast":
        return convert(e, x, source, target)
    if op == "bitcast":
        return e.convert("bitcast", x, register_type(target))
    if op == "not":
        return e.binary("xor", x, -1)
    if not x.is_float:
        negated = e.binary("sub", constant_like(x, 0), x)
        return negated if op == "negative" else e.intrinsic("smax", x, negated)
    if op == "negative":
        return e.pure(x.element, x.lanes, f"fneg {x}")
    if op in _INTRINSICS:
        return e.intrinsic(_INTRINSICS[op], *args)
    return transcendental(e, op, *args)
