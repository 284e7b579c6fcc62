"""A tensor with some of its elements replaced, by NumPy's rules."""

from math import prod

from gradwire_ops.catalog.declaring.operands import Dense, Weak, coerce, common_dtype
from gradwire_ops.catalog.ops.conversions import astype
from gradwire_ops.errors import ShapeMismatchError, UnsupportedDtypeError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.tables import write
from gradwire_ops.primitives.views import broadcast, place_at_ranges, reshape
from gradwire_ops.program.values.subscripts import Selection
from gradwire_ops.tensor.dtypes import BOOL, INEXACT


def assigned(x: Node, part: Selection, value: Dense, adds: bool = False) -> Node:
    """If it `adds`, no element is selected twice."""
    new = _fitted(x, part, value)
    if not prod(part.shape):
        return x
    if not part.is_static or part.is_small_in(x):
        return write(x, *part.window_in(x), new, adds)
    # A pass over the whole tensor costs little more, and fuses with what is around it.
    new = reshape(new, tuple(map(len, part.ranges)))
    placed, inside = (
        place_at_ranges(y, part.ranges, x.shape) for y in (new, new.filled(True, BOOL))
    )
    return where(inside, x + placed if adds else placed, x)


def can_add(x: Node, part: Selection, value: Dense) -> bool:
    """Whether adding into the part is the same as reading it, adding and assigning."""
    is_distinct = all(indices.size == 1 for indices in part.tensors.values())
    return is_distinct and x.dtype != BOOL and common_dtype([x, value]) == x.dtype


def check_keeps_kind(x: Node, result: Dense) -> None:
    if result.dtype in INEXACT and x.dtype not in INEXACT:
        raise UnsupportedDtypeError(
            f"this gives {result.dtype}, which a tensor of {x.dtype} cannot hold: "
            "convert the tensor with astype first"
        )


def _fitted(x: Node, part: Selection, value: Dense) -> Node:
    is_exact = isinstance(value, Weak) and common_dtype([x, value]) == x.dtype
    new = coerce(value, x.dtype) if is_exact or value.dtype == x.dtype else astype(value, x.dtype)
    shape, spare = part.shape, max(0, new.ndim - len(part.shape))
    pairs = zip(reversed(new.shape), reversed(shape), strict=False)
    if prod(new.shape[:spare]) != 1 or any(given not in (1, wanted) for given, wanted in pairs):
        raise ShapeMismatchError(
            f"a value of shape {list(new.shape)} does not fit a part of shape {list(shape)}"
        )
    return broadcast(reshape(new, new.shape[spare:]), shape)
