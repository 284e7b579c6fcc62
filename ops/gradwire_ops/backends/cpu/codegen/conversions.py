"""Casts in LLVM IR. Half types are held as their 16 bits."""

from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.memory import register_type
from gradwire_ops.backends.cpu.codegen.values import Value, constant, constant_like
from gradwire_ops.tensor.dtypes import BFLOAT16, FLOAT16, FLOATS, SIGNED, DType

_REBIAS = (127 - 15) << 23
_FLOAT32_INFINITY = 0x7F800000
_NAN_OR_DENORMAL = 0b10100001  # As vfpclassps numbers the classes.


def convert(e: Emitter, x: Value, source: DType, target: DType) -> Value:
    if source == BFLOAT16:
        return e.convert("bitcast", e.binary("shl", e.convert("zext", x, "i32"), 16), "float")
    if target == BFLOAT16:
        return _to_bfloat16(e, x)
    if FLOAT16 in (source, target) and not e.target.converts_float16:
        return _from_float16(e, x) if source == FLOAT16 else _to_float16(e, x)
    if source == FLOAT16:
        return e.convert("fpext", e.convert("bitcast", x, "half"), "float")
    if target == FLOAT16:
        return e.convert("bitcast", e.convert("fptrunc", x, "half"), "i16")
    element = register_type(target)
    if element == x.element:
        return x
    wider = x.element == "i1" or target.itemsize > source.itemsize
    if source in FLOATS:
        to_integer = "fptosi" if target in SIGNED else "fptoui"
        opcode = to_integer if target not in FLOATS else "fpext" if wider else "fptrunc"
    elif target in FLOATS:
        opcode = "sitofp" if source in SIGNED else "uitofp"
    else:
        opcode = "trunc" if not wider else "sext" if source in SIGNED else "zext"
    return e.convert(opcode, x, element)


def _shift_to_nearest_even(e: Emitter, bits: Value, places: int) -> Value:
    odd = e.binary("and", e.binary("lshr", bits, places), 1)
    nudged = e.binary("add", e.binary("add", bits, (1 << (places - 1)) - 1), odd)
    return e.binary("lshr", nudged, places)


def _to_bfloat16(e: Emitter, x: Value) -> Value:
    """The processor's own conversion flushes denormals, so vectors that hold one go round it."""
    if not (x.lanes and e.target.converts_bfloat16):
        return _round_to_bfloat16(e, x)
    quick = e.call("llvm.x86.avx512bf16.cvtneps2bf16.512", x._replace(element="bfloat"), x)
    classes = constant(_NAN_OR_DENORMAL, "i32")
    unusual = e.call("llvm.x86.avx512.fpclass.ps.512", x._replace(element="i1"), x, classes)
    usual = [e.convert("bitcast", quick, "i16")]
    return e.unless_rare(e.any_lane(unusual), usual, lambda: [_round_to_bfloat16(e, x)])[0]


def _round_to_bfloat16(e: Emitter, x: Value) -> Value:
    rounded = _shift_to_nearest_even(e, e.convert("bitcast", x, "i32"), 16)
    quiet = e.select(e.binary("fcmp uno", x, x), constant_like(rounded, 0x7FC0), rounded)
    return e.convert("trunc", quiet, "i16")


def _from_float16(e: Emitter, x: Value) -> Value:
    bits = e.convert("zext", x, "i32")
    size = e.binary("shl", e.binary("and", bits, 0x7FFF), 13)
    scaled = e.binary("fmul", e.convert("bitcast", size, "float"), 2.0**112)
    special = e.convert("bitcast", e.binary("or", size, _FLOAT32_INFINITY), "float")
    value = e.select(e.binary("icmp uge", size, 0x7C00 << 13), special, scaled)
    return e.intrinsic("copysign", value, e.convert("bitcast", e.binary("shl", bits, 16), "float"))


def _to_float16(e: Emitter, x: Value) -> Value:
    size = e.intrinsic("fabs", x)
    bits = e.convert("bitcast", size, "i32")
    normal = _shift_to_nearest_even(e, e.binary("sub", bits, _REBIAS), 13)
    # The last place of 0.5 is float16's smallest step, so the sum rounds a denormal correctly.
    denormal = e.binary("sub", e.convert("bitcast", e.binary("fadd", size, 0.5), "i32"), 0x3F000000)
    result = e.select(e.binary("fcmp olt", size, 2.0**-14), denormal, normal)
    result = e.select(e.binary("fcmp oge", size, 65520.0), constant_like(bits, 0x7C00), result)
    result = e.select(e.binary("fcmp uno", x, x), constant_like(bits, 0x7E00), result)
    sign = e.binary("and", e.binary("lshr", e.convert("bitcast", x, "i32"), 16), 0x8000)
    return e.convert("trunc", e.binary("or", result, sign), "i16")
