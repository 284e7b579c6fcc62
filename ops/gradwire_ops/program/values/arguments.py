"""Matches the arguments of a call in a program to an op's inputs and attributes."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.call_op import call_op
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.catalog.declaring.operands import (
    Value,
    as_node,
    carrier_of,
    checked_axis,
)
from gradwire_ops.errors import (
    InvalidProgramError,
    unknown_name,
)
from gradwire_ops.graph.node import Graph
from gradwire_ops.primitives.views import move_axis
from gradwire_ops.program.values.lists import (
    Items,
    Run,
    is_sequence,
    items_of,
    length_of,
)
from gradwire_ops.program.values.problems import NotConstantError
from gradwire_ops.program.values.streams import Stream
from gradwire_ops.program.values.tensors import (
    as_dense,
    as_tensor,
    concatenated,
    is_plain,
    is_tensor,
)
from gradwire_ops.tensor.dense import MAX_RANK


def apply_op(graph: Graph, op: Op, arguments: Sequence[Any], keywords: Sequence[str]) -> Any:
    if op.inputs[0].variadic:
        tensors, rest = _variadic(op, arguments[: len(arguments) - len(keywords)])
        rest += arguments[len(arguments) - len(keywords) :]
        attrs = bind_attrs(op.name, op.attrs, rest, keywords)
        if op.name == "stack" and isinstance(tensors, Items) and tensors.content().has_runs:
            rows = as_node(as_dense(graph, tensors))
            return move_axis(rows, 0, checked_axis(cast(int, attrs["axis"]), rows.ndim))
        return call_op(op, [as_tensor(graph, x) for x in _pieces(graph, op, tensors, attrs)], attrs)
    names = [operand.name for operand in op.inputs]
    given = by_name(op.name, [*names, *(attr.name for attr in op.attrs)], arguments, keywords)
    values: list[Value | None] = []
    for operand in op.inputs:
        if operand.name not in given and not operand.optional:
            raise InvalidProgramError(f"{op.name} needs the argument {operand.name!r}")
        value = given.pop(operand.name, None)
        values.append(None if value is None and operand.optional else as_tensor(graph, value))
    return call_op(op, values, bind_attrs(op.name, op.attrs, list(given.values()), list(given)))


def bind_attrs(
    function: str, attrs: Sequence[Attr], arguments: Sequence[Any], keywords: Sequence[str]
) -> dict[str, Hashable]:
    given = by_name(function, [attr.name for attr in attrs], arguments, keywords)
    bound = {}
    for attr in attrs:
        if attr.name in given:
            bound[attr.name] = attr.check(_plain(attr, given[attr.name]))
        elif attr.required:
            raise InvalidProgramError(f"{function} needs {attr.name}: {attr.type.expected}")
        else:
            bound[attr.name] = attr.default
    return bound


def _variadic(op: Op, positional: Sequence[Any]) -> tuple[Any, list[Any]]:
    """The tensors, which are one list or else spelled out, and the attributes beside them."""
    texts = [value for value in positional if isinstance(value, str)]
    others = [value for value in positional if not isinstance(value, str)]
    if others and is_sequence(others[0]) and (len(others) == 1 or not texts):
        tensors, rest = others[0], others[1:]
    else:
        # In concat(a, b, 1) the number is the axis; in stack(a, 1.0) it is a tensor.
        has_axis = not texts and len(others) > 1 and type(others[-1]) is int
        tensors, rest = (others[:-1], others[-1:]) if has_axis else (others, [])
    return tensors, [*texts, *rest]


def _pieces(graph: Graph, op: Op, tensors: Any, attrs: Mapping[str, Any]) -> Sequence[Any]:
    """For `concat`, all that a loop appended is one piece."""
    if op.name == "concat" and isinstance(tensors, Items):
        entries = tensors.entries()
        pieces = [
            concatenated(graph, x, attrs["axis"]) if isinstance(x, Run) else x for x in entries
        ]
    else:
        pieces = list(items_of(tensors))
    if not pieces:
        raise InvalidProgramError(f"{op.name} needs at least one tensor")
    return pieces


def by_name(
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
        raise NotConstantError.of(
            f"{attr.name} must be written in the program, taken from a shape or sent in attrs; "
            "it cannot be a tensor or an input",
            carrier_of(value),
        )
    if is_plain(value):
        return value
    if isinstance(value, Stream) and value.known_count() <= 4 * MAX_RANK:
        value = tuple(map(value.at, range(value.known_count())))
    if not is_sequence(value) or depth > 1 or length_of(value) > 4 * MAX_RANK:
        raise InvalidProgramError(f"{attr.name} must be {attr.type.expected}")
    return [_plain(attr, item, depth + 1) for item in items_of(value)]
