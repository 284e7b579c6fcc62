"""Scalars whose exponents have no bound, in LLVM IR. In the usual range they are doubles."""

from collections.abc import Sequence
from typing import NamedTuple

from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.jit import link
from gradwire_ops.backends.cpu.codegen.values import Value, constant, integer

# The sum or product of two mantissas within so many binades of 1 is an ordinary double.
_BINADES = 480
# A shift by this many places takes any mantissa out of range.
_FURTHEST = 2200
_NO, _YES, _ZERO = constant(0, "i1"), constant(1, "i1"), constant(0, "double")


class Unbounded(NamedTuple):
    """`mantissa * 2 ** exponent`. One that `is_absent` is 0, and stays so times an infinity."""

    mantissa: Value
    exponent: Value
    is_absent: Value


ONE = Unbounded(constant(1, "double"), integer(0), _NO)
ABSENT = Unbounded(_ZERO, integer(0), _YES)


def plain(e: Emitter, value: Value, zero_is_absent: bool) -> Unbounded:
    """Its mantissa may be any double, so it serves only as the second operand of `times`."""
    is_absent = e.binary("fcmp oeq", value, 0) if zero_is_absent else _NO
    return Unbounded(value, integer(0), is_absent)


def times(e: Emitter, x: Unbounded, y: Unbounded) -> Unbounded:
    is_absent = e.binary("or", x.is_absent, y.is_absent)
    exponent, product = e.binary("add", x.exponent, y.exponent), e.binary("fmul", x[0], y[0])

    def rescaled() -> Sequence[Value]:
        (a, by_a), (b, by_b) = _split(e, x.mantissa), _split(e, y.mantissa)
        return e.binary("fmul", a, b), e.binary("add", exponent, e.binary("add", by_a, by_b))

    def unusual() -> Sequence[Value]:
        return e.either(is_absent, lambda: ABSENT[:2], rescaled)

    mantissa, exponent = e.unless_rare(_is_far(e, product), [product, exponent], unusual)
    return Unbounded(mantissa, exponent, is_absent)


def plus(e: Emitter, x: Unbounded, y: Unbounded) -> Unbounded:
    total = e.binary("fadd", x.mantissa, y.mantissa)

    def aligned() -> Sequence[Value]:
        # A zero never sets the scale.
        own, other = (
            e.select(e.binary("fcmp oeq", a.mantissa, 0), b.exponent, a.exponent)
            for a, b in ((x, y), (y, x))
        )
        top = e.intrinsic("smax", own, other)
        left, right = (_shifted(e, a.mantissa, e.binary("sub", a.exponent, top)) for a in (x, y))
        mantissa, places = _split(e, e.binary("fadd", left, right))
        return mantissa, e.binary("add", top, places)

    is_odd = e.binary("or", e.binary("icmp ne", x.exponent, y.exponent), _is_far(e, total))
    is_absent = e.binary("and", x.is_absent, y.is_absent)
    is_odd = e.select(is_absent, _NO, is_odd)
    mantissa, exponent = e.unless_rare(is_odd, [total, x.exponent], aligned)
    return Unbounded(mantissa, exponent, is_absent)


def rounded(e: Emitter, x: Unbounded) -> Value:
    is_scaled = e.binary("icmp ne", x.exponent, 0)
    return e.unless_rare(is_scaled, [x.mantissa], lambda: [_shifted(e, x.mantissa, x.exponent)])[0]


def _is_far(e: Emitter, mantissa: Value) -> Value:
    """So are 0, the infinities and NaN."""
    bits = e.binary("lshr", e.binary("shl", e.convert("bitcast", mantissa, "i64"), 1), 53)
    return e.binary("icmp ugt", e.binary("sub", bits, 1023 - _BINADES), 2 * _BINADES)


def _split(e: Emitter, value: Value) -> tuple[Value, Value]:
    link("frexp")
    places = e.spare()
    mantissa = e.call("frexp", value, value, places, pure=False)
    return mantissa, e.convert("sext", e.field(places, 0, "i32"), "i64")


def _shifted(e: Emitter, value: Value, places: Value) -> Value:
    link("ldexp")
    within = e.intrinsic(
        "smin", e.intrinsic("smax", places, integer(-_FURTHEST)), integer(_FURTHEST)
    )
    return e.call("ldexp", value, value, e.convert("trunc", within, "i32"))
