"""Python's operators: on constants they are worked out now, and on tensors they are ops."""

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from gradwire_ops.catalog.declaring.operands import Weak, as_node
from gradwire_ops.catalog.numerics.floats import floor
from gradwire_ops.errors import InvalidProgramError, UnsupportedDtypeError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import truth as is_nonzero
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.views import reshape
from gradwire_ops.program.values.folding import FOLDABLE, fold, is_number
from gradwire_ops.program.values.integers import is_integer
from gradwire_ops.program.values.lists import Items, is_sequence, items_of, length_of
from gradwire_ops.program.values.problems import NotConstantError
from gradwire_ops.program.values.streams import Stream
from gradwire_ops.program.values.tensors import as_dense, as_tensor, describe, is_plain, is_tensor
from gradwire_ops.tensor.dtypes import BOOL, FLOAT64, INT64

if TYPE_CHECKING:
    from gradwire_ops.program.running.machine import Machine

_RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
# A power up to this is exact in float64, even from a library that errs in its last places.
_LARGEST_POWER_BITS = 48


def truth(machine: "Machine", value: Any) -> bool | Node:
    """What `if` makes of a value."""
    if is_sequence(value):
        return length_of(value) > 0
    if not is_tensor(value):
        if not is_plain(value):
            raise InvalidProgramError(f"{describe(value)} is neither true nor false")
        return bool(value)
    node = as_node(as_dense(machine.graph, value))
    if node.size != 1:
        raise InvalidProgramError(
            f"a condition must have one element, not the shape {list(node.shape)}: use any or all; "
            "or for each element use where, and use & and | for 'and', 'or' and chained comparisons"
        )
    if node.dtype != BOOL and not isinstance(value, Weak):
        raise InvalidProgramError(f"a condition must be bool, not {node.dtype}: compare it with 0")
    return reshape(is_nonzero(node), ())


def operate(machine: "Machine", name: str, operands: Sequence[Any]) -> Any:
    if name == "extend":
        if isinstance(operands[0], Items) and is_sequence(operands[1]):
            operands[0].to_change().extend(_entries(operands[1]))
            return operands[0]
        name = "add"
    if name in FOLDABLE and all(map(is_number, operands)):
        return fold(name, *operands)
    if name in ("not", "is", "is not", "in", "not in"):
        found = truth(machine, operands[0]) if name == "not" else _test(machine, name, *operands)
        return found if "not" not in name else ~found if isinstance(found, Node) else not found
    if name in _RELATIONS and (known := _compared(machine, name, *operands)) is not None:
        return known
    if any(map(is_sequence, operands)) and not any(map(is_tensor, operands)):
        return _on_lists(machine, name, operands)
    values = [as_tensor(machine.graph, operand) for operand in operands]
    if name == "positive":
        return values[0]
    are_counts = all(isinstance(value, Weak) and is_integer(value) for value in values)
    if name == "pow" and are_counts and (not is_number(operands[1]) or operands[1] < 0):
        return _whole_power(machine, *values)
    if name.startswith("logical_") and any(value.dtype != BOOL for value in values):
        kinds = " and ".join(str(value.dtype) for value in values)
        raise UnsupportedDtypeError(
            f"& | ^ ~ take bool, not {kinds}: put brackets round comparisons, "
            "and write a power as **"
        )
    return machine.apply(name, values)


def _entries(sequence: Any) -> Sequence[Any]:
    return sequence.entries() if isinstance(sequence, Items) else tuple(sequence)


def _on_lists(machine: "Machine", name: str, operands: Sequence[Any]) -> Any:
    first, *others = sorted(operands, key=lambda x: not is_sequence(x))
    if name == "add" and is_sequence(others[0]):
        parts, times = operands, 1
    elif name == "multiply" and type(others[0]) is int:
        parts, times = [first], max(others[0], 0)
    else:
        raise InvalidProgramError("arithmetic on lists alone is ambiguous: use stack([...])")
    is_list = isinstance(first, Items)
    entries = [x for part in parts for x in (_entries(part) if is_list else items_of(part))]
    machine.journal.spend(len(entries) * times)
    entries *= times if entries else 0
    return Items(machine.journal, entries) if is_list else tuple(entries)


def _compared(machine: "Machine", name: str, x: Any, y: Any) -> bool | None:
    """The answer, if it is known already."""
    relation = _RELATIONS[name]
    if all(type(side) in (int, float, bool) for side in (x, y)):
        return relation(x, y)
    if all(isinstance(side, Weak | int) and is_integer(side) for side in (x, y)):
        (a, b), (c, d) = machine.spans.of(x), machine.spans.of(y)
        answers = {relation(a, d), relation(b, c)}
        is_apart = b < c or d < a or name not in ("equal", "not_equal")
        return answers.pop() if is_apart and len(answers) == 1 else None
    has_words = any(side is None or isinstance(side, str) for side in (x, y))
    if name not in ("equal", "not_equal") or not (has_words or not (is_tensor(x) or is_tensor(y))):
        return None
    return _is_equal(machine, x, y) == (name == "equal")


def _is_equal(machine: "Machine", x: Any, y: Any) -> bool:
    machine.journal.spend(1)
    if is_sequence(x) and is_sequence(y):
        pairs = zip(items_of(x), items_of(y), strict=False)
        return length_of(x) == length_of(y) and all(_is_equal(machine, *pair) for pair in pairs)
    if any(side is None or isinstance(side, str) for side in (x, y)):
        return type(x) is type(y) and bool(x == y)
    for side in (x, y):
        if is_tensor(side):
            node = side.node if isinstance(side, Weak) else None
            raise NotConstantError.of("only constants can be compared within a list", node)
    return x is y or (is_plain(x) and is_plain(y) and bool(x == y))


def _test(machine: "Machine", name: str, x: Any, y: Any) -> bool:
    if name.startswith("is"):
        if x is not None and y is not None:
            raise InvalidProgramError("'is' only tests for None: use == for values")
        return x is y
    if not is_sequence(y) and not isinstance(y, Stream):
        raise InvalidProgramError(f"'in' looks in a list of constants, not in {describe(y)}")
    return any(_is_equal(machine, x, item) for item in machine.all_items(y))


def _whole_power(machine: "Machine", base: Any, exponent: Any) -> Weak:
    """As in Python, `2 ** -i` is a float; and so here is a power too large to be exact."""
    power = machine.apply("pow", [Weak(cast(value.node, FLOAT64)) for value in (base, exponent)])
    size, (low, high) = max(map(abs, machine.spans.of(base))), machine.spans.of(exponent)
    if low < 0 or max(size - 1, 0).bit_length() * high > _LARGEST_POWER_BITS:
        return Weak(as_node(power))
    return Weak(cast(floor(as_node(power) + 0.5), INT64))
