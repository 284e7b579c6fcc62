"""Transcendental functions on vectors.

`exp` and what follows from it are inlined: they are the commonest, and a call spills every vector
register. The rest go to libmvec where there is one, and else lane by lane to the C library.
A value is always computed by the same route, wherever in a loop it falls.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.jit import link
from gradwire_ops.backends.cpu.codegen.values import Value, constant, constant_like


class _Format(NamedTuple):
    """`ln2_high` has so few digits that its product with an exponent is exact."""

    integer: str
    mantissa_bits: int
    bias: int
    underflow: float
    overflow: float
    ln2_high: float
    ln2_low: float
    degree: int

    @property
    def shifter(self) -> float:
        """Adding it to a float leaves the nearest whole number in the low bits."""
        return 1.5 * 2.0**self.mantissa_bits


_FORMATS = {
    "float": _Format("i32", 23, 127, -105.0, 89.0, 0.693359375, math.log(2) - 0.693359375, 7),
    "double": _Format(
        "i64", 52, 1023, -746.0, 710.0, 0.6931471803691238, 1.9082149292705877e-10, 13
    ),
}
# Beyond this, exp(x) - 1 rounds to exp(x).
_ONE_IS_LOST = 40.0


def transcendental(e: Emitter, name: str, *args: Value) -> Value:
    inlined = {"exp": _exp, "expm1": _expm1, "tanh": _tanh}.get(name)
    if inlined is not None:
        return inlined(e, *args)
    symbol = name + ("f" if args[0].element == "float" else "")
    width = _register_lanes(e, args[0])
    vector_symbol = f"_ZGV{e.target.vector_isa}N{width}{'v' * len(args)}_{symbol}"
    if e.target.vector_isa is None or not link(vector_symbol):
        return _lane_by_lane(e, symbol, args)
    return _in_registers(e, lambda e, *parts: e.call(vector_symbol, parts[0], *parts), *args)


def _register_lanes(e: Emitter, x: Value) -> int:
    return e.target.lanes // (1 if x.element == "float" else 2)


def _in_registers(e: Emitter, function: Callable[..., Value], *args: Value) -> Value:
    """Applies a function that takes exactly one register of each argument."""
    width, pieces = _register_lanes(e, args[0]), []
    for start in range(0, e.lanes if args[0].lanes else 1, width):
        parts = [e.shuffle(e.splat(arg), range(start, start + width)) for arg in args]
        pieces.append(function(e, *parts))
    if not args[0].lanes:
        return e.extract(pieces[0], 0)
    return pieces[0] if len(pieces) == 1 else e.shuffle(pieces[0], range(e.lanes), pieces[1])


def _lane_by_lane(e: Emitter, symbol: str, args: tuple[Value, ...]) -> Value:
    if not link(symbol):
        raise RuntimeError(f"the C library has no {symbol}")
    if not args[0].lanes:
        return e.call(symbol, args[0], *args)
    result = args[0]
    for lane in range(e.lanes):
        scalars = [e.extract(arg, lane) for arg in args]
        result = e.insert(result, e.call(symbol, scalars[0], *scalars), lane)
    return result


def _multiply_add(e: Emitter, a: Value, b: Value | float, c: Value | float) -> Value:
    terms = [term if isinstance(term, Value) else constant_like(a, term) for term in (b, c)]
    return e.intrinsic("fmuladd", a, *terms)


def _reduce(e: Emitter, x: Value) -> tuple[Value, Value]:
    """p and k with exp(x) = (1 + p) * 2**k. The whole number k has the shifter added."""
    form = _FORMATS[x.element]
    x = e.select(e.binary("fcmp olt", x, form.underflow), constant_like(x, form.underflow), x)
    x = e.select(e.binary("fcmp ogt", x, form.overflow), constant_like(x, form.overflow), x)
    shifted = _multiply_add(e, x, 1 / math.log(2), form.shifter)
    twos = e.binary("fsub", shifted, form.shifter)
    rest = _multiply_add(e, twos, -form.ln2_low, _multiply_add(e, twos, -form.ln2_high, x))

    # Estrin's scheme, since in a loop each step waits for the longest chain.
    terms = [constant_like(x, 1 / math.factorial(n)) for n in range(2, form.degree + 1)]
    power = rest
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        unpaired = terms[len(terms) // 2 * 2 :]
        terms = [*(_multiply_add(e, power, high, low) for low, high in pairs), *unpaired]
        power = e.binary("fmul", power, power)
    return _multiply_add(e, e.binary("fmul", rest, rest), terms[0], rest), shifted


def _times_two_to(e: Emitter, value: Value, shifted: Value) -> Value:
    """Rounded once, to a denormal or an infinity if need be. Both routes give the same bits."""
    form = _FORMATS[value.element]
    if e.target.vector_isa == "e" and value.lanes:
        return _in_registers(e, _scale, value, e.binary("fsub", shifted, form.shifter))
    # In two steps, since one power could be out of range. The shifter's own bits are far enough
    # up to leave when an exponent is shifted into place.
    bits = e.convert("bitcast", shifted, form.integer)
    half = e.binary("lshr", bits, 1)
    for twos in (half, e.binary("sub", bits, half)):
        power = e.binary("shl", e.binary("add", twos, form.bias), form.mantissa_bits)
        value = e.binary("fmul", value, e.convert("bitcast", power, value.element))
    return value


def _scale(e: Emitter, value: Value, twos: Value) -> Value:
    name = f"llvm.x86.avx512.mask.scalef.{'ps' if value.element == 'float' else 'pd'}.512"
    every_lane, current_rounding = constant(-1, f"i{value.lanes}"), constant(4, "i32")
    return e.call(name, value, value, twos, value, every_lane, current_rounding)


def _exp(e: Emitter, x: Value) -> Value:
    p, shifted = _reduce(e, x)
    return _times_two_to(e, e.binary("fadd", p, 1), shifted)


def _expm1_below_overflow(e: Emitter, x: Value) -> Value:
    p, shifted = _reduce(e, x)
    scale = _times_two_to(e, constant_like(x, 1), shifted)
    return _multiply_add(e, scale, p, e.binary("fsub", scale, 1))


def _expm1(e: Emitter, x: Value) -> Value:
    large = e.binary("fcmp ogt", x, _ONE_IS_LOST)
    return e.intrinsic("copysign", e.select(large, _exp(e, x), _expm1_below_overflow(e, x)), x)


def _tanh(e: Emitter, x: Value) -> Value:
    # The same exponent as in tanh's derivative, so that a kernel with both reduces it once.
    decay = _expm1_below_overflow(e, e.binary("fmul", e.intrinsic("fabs", x), -2))
    return e.intrinsic("copysign", e.binary("fdiv", decay, e.binary("fadd", decay, 2)), x)
