"""Division, with derivatives that hold at the ends of the float range.

Every derivative of x / y is a multiple of x / y**k or 1 / y**k, so that is a private op.
"""

from gradwire_ops.catalog.numerics.floats import by_precision, over_power
from gradwire_ops.graph.flow import Flow
from gradwire_ops.graph.node import Node, Term
from gradwire_ops.graph.primitive import Elementwise, Rounding
from gradwire_ops.primitives.arithmetic import apply, where
from gradwire_ops.primitives.casts import imag, make_complex, real
from gradwire_ops.primitives.leaves import full_like
from gradwire_ops.tensor.dtypes import COMPLEXES


def divide(x: Term, y: Node, times: int = 1) -> Node:
    """x / y**times, for floating or complex operands."""
    return apply(_QUOTIENT, x, y, times=times)


def _value(node: Node) -> Node:
    (x, y), times = node.inputs, node.attrs.times
    if x.dtype not in COMPLEXES:
        return over_power(x, y, times)
    for _ in range(times):
        x = _complex_quotient(x, y)
    return x


def _complex_quotient(x: Node, y: Node) -> Node:
    """The instruction adds each operand's parts, which overflows or loses digits at the ends."""
    top, bottom = (abs(real(z)) + abs(imag(z)) for z in (x, y))
    edge = by_precision(x, 2.0**100, 2.0**960)
    huge = (top > edge) | (bottom > edge)
    tiny = ((top < 1 / edge) & (bottom < 1)) | ((bottom < 1 / edge) & (top < 1))
    scale = where(huge, 0.25, where(tiny, 2.0**60, full_like(top, 1)))
    x, y = (make_complex(real(z) * scale, imag(z) * scale) for z in (x, y))
    return x / y


def _along_top(t: Flow, out: Node, x: Node, y: Node) -> Flow:
    return t.map(lambda value: divide(value, y, out.attrs.times))


def _along_bottom(t: Flow, out: Node, x: Node, y: Node) -> Flow:
    times: int = out.attrs.times
    return t * -(times * divide(x, y, times + 1))


_QUOTIENT = Elementwise(
    "quotient",
    attributes=("times",),
    rounding=Rounding.FUNCTION,
    expand=_value,
    rules=(_along_top, _along_bottom),
)
