"""How far rounding moves a loop's results, found by running it again with errors put in.

Adding up each step's worst case would grow without bound where the true errors do not, as in any
orbit. Like real roundings, the errors put in follow from the values, so equal values stay equal.
"""

from collections.abc import Sequence
from functools import partial

from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Form, Rounding
from gradwire_ops.oracle.precision import DOUBLE, Precision
from gradwire_ops.oracle.sizes import IRRATIONALS, finite, scattered_signs, size_of, total
from gradwire_ops.primitives.arithmetic import NEGATIVE, WHERE, apply, where
from gradwire_ops.primitives.casts import BITCAST, cast, real
from gradwire_ops.primitives.reductions import max_over
from gradwire_ops.tensor.dtypes import FLOAT64, INEXACT, INT64

# Odd, so that a product's sign depends on every bit of the other factor.
_HASHES = (0x1E3779B97F4A7C15, 0x5851F42D4C957F2D, 0x2545F4914F6CDD1D)
# Errors the size of float64's own would be lost in them.
_MAGNIFIED = 2.0**12
_FUNCTION_ROUNDINGS = 3
# A few runs may all happen to miss an element, so each is also allowed this share of the largest.
_SHARE_OF_LARGEST = 1 / 16
_EXACT = (Rounding.NONE, Rounding.UNCHANGED, Rounding.EXACT, Rounding.MOVES, Rounding.EXTREMUM)


def loop_spreads(
    loop: Node, spreads: Sequence[Node | None], precision: Precision
) -> dict[Node, Node]:
    """For each floating result, given the errors of the loop's inputs."""
    scale = _MAGNIFIED if precision is DOUBLE else 1.0
    runs = []
    for number, irrational in enumerate(IRRATIONALS):
        inputs = [
            x
            if spread is None
            else x + cast(finite(spread) * scale * scattered_signs(x, irrational), x.dtype)
            for x, spread in zip(loop.inputs, spreads, strict=True)
        ]
        runs.append(
            loop.op.restated(loop, inputs, partial(_rounded, precision, scale, number)).parts
        )
    found = {}
    for result, *others in zip(loop.parts, *runs, strict=True):
        if result.dtype in INEXACT and result.size:
            moved = total(finite(size_of(other - result)) for other in others)
            assert moved is not None
            found[result] = (moved + max_over(moved, range(moved.ndim)) * _SHARE_OF_LARGEST) / scale
    return found


def _rounded(
    precision: Precision, scale: float, run: int, node: Node, inputs: Sequence[Node]
) -> Node:
    if node.op.form is Form.LOOP:
        return node.op.restated(node, inputs, partial(_rounded, precision, scale, run))
    exact = node.graph.copy(node, tuple(inputs))
    moves = node.op.rounding in _EXACT or node.op in (WHERE, NEGATIVE)
    if (
        node.dtype not in INEXACT
        or not inputs
        or moves
        or node.op.form in (Form.WRITE, Form.RESULT)
    ):
        return exact
    # Rounding may also err the same way at every step, as in adding up a constant.
    if not run and precision is not DOUBLE and node.dtype == FLOAT64:
        return cast(cast(exact, precision.dtype, rounds=True), FLOAT64)
    is_plain = node.op.name in ("add", "subtract", "multiply", "divide")
    size = scale * precision.unit * (1 if is_plain else _FUNCTION_ROUNDINGS)
    hashed = apply(BITCAST, cast(real(exact), FLOAT64), dtype=INT64) * _HASHES[run]
    factor = where(hashed < 0, 1 - size, hashed.filled(1 + size, FLOAT64)) if run else 1 + size
    return exact * (cast(factor, exact.dtype) if isinstance(factor, Node) else factor)
