"""Matches the arguments of a call in a program to an op's inputs and attributes."""

from collections.abc import Hashable, Sequence
from typing import Any

from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.catalog.declaring.operands import Dense, Value, Weak, literal
from gradwire_ops.catalog.ops.shapes import stack
from gradwire_ops.errors import (
    InvalidProgramError,
    ShapeMismatchError,
    UnsupportedDtypeError,
    quoted,
    unknown_name,
)
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.primitives.leaves import constant
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.tensor.dense import MAX_RANK
from gradwire_ops.tensor.dtypes import FLOAT64


def is_tensor(value: object) -> bool:
    return isinstance(value, Node | Weak | SparseNode)


def as_tensor(graph: Graph, value: Any) -> Value:
    """Numbers and lists of them stand for tensors."""
    return value if isinstance(value, SparseNode) else as_dense(graph, value)


def as_dense(graph: Graph, value: Any) -> Dense:
    # Lists can share their items, so a short program can hold exponentially many.
    stacked: dict[int, Dense] = {}

    def convert(item: Any, depth: int) -> Dense:
        if isinstance(item, Node | Weak):
            return item
        if isinstance(item, SparseNode):
            raise UnsupportedDtypeError("a dense tensor is needed here: use to_dense first")
        if isinstance(item, int | float | complex):
            return literal(graph, item)
        if not isinstance(item, list | tuple):
            raise InvalidProgramError(f"a tensor or a number is needed here, not {describe(item)}")
        if id(item) not in stacked:
            if depth >= MAX_RANK:
                raise _too_deep()
            graph.spend(len(item))
            rows = [convert(row, depth + 1) for row in item]
            stacked[id(item)] = stack(*rows, axis=0) if rows else constant(graph, 0, FLOAT64, (0,))
        return stacked[id(item)]

    tensor = convert(value, 0)
    if len(tensor.shape) > MAX_RANK:
        raise _too_deep()
    return tensor


def _too_deep() -> ShapeMismatchError:
    return ShapeMismatchError(f"this list would have a rank above the limit, {MAX_RANK}")


def describe(value: object) -> str:
    """Never the repr of a list, which can share its items and be exponentially long."""
    if is_tensor(value):
        return "a tensor"
    return f"a {type(value).__name__}" if isinstance(value, list | tuple) else quoted(value)


def bind_op(
    graph: Graph, op: Op, arguments: Sequence[Any], keywords: Sequence[str]
) -> tuple[list[Value | None], dict[str, Hashable]]:
    if op.inputs[0].variadic:
        tensors, rest = _variadic(op, arguments[: len(arguments) - len(keywords)])
        rest += arguments[len(arguments) - len(keywords) :]
        return [as_tensor(graph, tensor) for tensor in tensors], bind_attrs(
            op.name, op.attrs, rest, keywords
        )
    names = [operand.name for operand in op.inputs]
    given = _by_name(op.name, [*names, *(attr.name for attr in op.attrs)], arguments, keywords)
    values: list[Value | None] = []
    for operand in op.inputs:
        if operand.name not in given and not operand.optional:
            raise InvalidProgramError(f"{op.name} needs the argument {operand.name!r}")
        value = given.pop(operand.name, None)
        values.append(None if value is None and operand.optional else as_tensor(graph, value))
    return values, bind_attrs(op.name, op.attrs, list(given.values()), list(given))


def bind_attrs(
    function: str, attrs: Sequence[Attr], arguments: Sequence[Any], keywords: Sequence[str]
) -> dict[str, Hashable]:
    given = _by_name(function, [attr.name for attr in attrs], arguments, keywords)
    bound = {}
    for attr in attrs:
        if attr.name in given:
            bound[attr.name] = attr.check(_plain(attr, given[attr.name]))
        elif attr.required:
            raise InvalidProgramError(f"{function} needs {attr.name}: {attr.type.expected}")
        else:
            bound[attr.name] = attr.default
    return bound


def _variadic(op: Op, positional: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The tensors, which are one list or else spelled out, and the attributes beside them."""
    texts = [value for value in positional if isinstance(value, str)]
    others = [value for value in positional if not isinstance(value, str)]
    if others and isinstance(others[0], list | tuple) and (len(others) == 1 or not texts):
        tensors, rest = list(others[0]), others[1:]
    else:
        # In concat(a, b, 1) the number is the axis; in stack(a, 1.0) it is a tensor.
        has_axis = not texts and len(others) > 1 and type(others[-1]) is int
        tensors, rest = (others[:-1], others[-1:]) if has_axis else (others, [])
    if not tensors:
        raise InvalidProgramError(f"{op.name} needs at least one tensor")
    return tensors, [*texts, *rest]


def _by_name(
    function: str, names: Sequence[str], arguments: Sequence[Any], keywords: Sequence[str]
) -> dict[str, Any]:
    positional = len(arguments) - len(keywords)
    if positional > len(names):
        raise InvalidProgramError(
            f"{function} takes at most {len(names)} of these arguments ({', '.join(names)}), "
            f"not {positional}"
        )
    given = dict(zip(names[:positional], arguments, strict=False))
    for keyword, value in zip(keywords, arguments[positional:], strict=True):
        if keyword not in names:
            raise InvalidProgramError(f"{function}: {unknown_name('argument', keyword, names)}")
        if keyword in given:
            raise InvalidProgramError(f"{function} got the argument {keyword!r} twice")
        given[keyword] = value
    return given


def _plain(attr: Attr, value: Any, depth: int = 0) -> Any:
    if is_tensor(value):
        raise InvalidProgramError(
            f"{attr.name} must be written in the program or taken from a shape; "
            "it cannot be a tensor or an input"
        )
    if not isinstance(value, list | tuple):
        return value
    if depth > 1 or len(value) > 4 * MAX_RANK:
        raise InvalidProgramError(f"{attr.name} must be {attr.type.expected}")
    return [_plain(attr, item, depth + 1) for item in value]
