"""The functions that every program has: the ops, and those that exist only in programs."""

import typing
from collections.abc import Callable, Sequence
from inspect import signature
from math import isfinite
from typing import TYPE_CHECKING, Any

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.operands import Weak, as_node, carrier_of
from gradwire_ops.catalog.ops.shapes import split
from gradwire_ops.catalog.registry import OPS_AND_ALIASES
from gradwire_ops.errors import InvalidProgramError, RefusalError, quoted
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.indexing import refused_if
from gradwire_ops.primitives.views import reshape
from gradwire_ops.program.running import iteration
from gradwire_ops.program.running.derivatives import differentiate
from gradwire_ops.program.running.items import item_at
from gradwire_ops.program.steps import Callee
from gradwire_ops.program.text.expressions import DERIVATIVES
from gradwire_ops.program.values.arguments import bind_attrs, by_name
from gradwire_ops.program.values.folding import is_number
from gradwire_ops.program.values.functions import Mapped, is_function
from gradwire_ops.program.values.lists import Items
from gradwire_ops.program.values.makers import MAKERS
from gradwire_ops.program.values.tensors import as_dense, as_tensor, describe, is_tensor
from gradwire_ops.tensor.dtypes import COMPLEXES, FLOAT64, INT64, DType

if TYPE_CHECKING:
    from gradwire_ops.program.running.machine import Machine

# Python's builtins compare their arguments. Ours reduce over an axis.
_ELEMENTWISE_TWINS = {"max": "maximum", "min": "minimum"}
_SPLITTING = (
    Attr("sections", attrs.INTEGERS, "how many equal parts, or a list of the indices to cut at"),
    Attr("axis", attrs.INTEGER, "the axis"),
)


def call_builtin(machine: "Machine", name: str, callee: Callee, arguments: Sequence[Any]) -> Any:
    keywords = callee.keywords
    if name in DERIVATIVES:
        return differentiate(machine, name, callee, arguments)
    if name in MAKERS:
        return MAKERS[name].make(machine.graph, name, arguments, keywords)
    if name in _PYTHONS:
        positional, function = len(arguments) - len(keywords), _PYTHONS[name]
        named = dict(zip(keywords, arguments[positional:], strict=True))
        try:
            bound = signature(function).bind(machine, *arguments[:positional], **named)
        except TypeError as error:
            raise InvalidProgramError(f"{name}: {str(error)[:100]}") from None
        return function(*bound.args, **bound.kwargs)
    if name in _ELEMENTWISE_TWINS and len(arguments) > 1 and not keywords:
        return _extreme(machine, name, arguments)
    result = machine.apply(name, arguments, keywords)
    return (
        _taken(machine, arguments, keywords) if name == "take" and machine.repeats > 1 else result
    )


def _taken(machine: "Machine", arguments: Sequence[Any], keywords: Sequence[str]) -> Any:
    """In a step, `take` is a subscript, whose gradient costs the part and not the tensor."""
    given = by_name("take", ["x", "indices", "axis"], arguments, keywords)
    x, axis = as_node(as_dense(machine.graph, given["x"])), given.get("axis")
    x = reshape(x, (x.size,)) if axis is None or not x.ndim else x
    before = [slice(None)] * (int(axis or 0) % x.ndim)
    return item_at(machine, x, (*before, as_dense(machine.graph, given["indices"])))


def _extreme(machine: "Machine", name: str, arguments: Sequence[Any]) -> Any:
    """`max` or `min`, written as Python's would be."""
    x, axis = arguments[:2]
    twin = f"to compare two values, use {_ELEMENTWISE_TWINS[name]}(a, b)"
    try:
        result = machine.apply(name, arguments)
    except RefusalError as error:
        if is_number(axis) or is_tensor(axis):
            error.detail += f"; {name} reduces over an axis: {twin}"
        raise
    is_scalar = not as_tensor(machine.graph, x).shape
    if len(arguments) == 2 and is_number(axis) and (is_scalar or type(axis) is float):
        problem = f"{name} takes {quoted(axis)} as an axis, and compares nothing with it"
        machine.advise("python_builtin", f"{problem}; {twin}")
    return result


def _vmap(machine: "Machine", f: Any, in_axes: Any = 0, out_axes: Any = 0) -> Mapped:
    if not is_function(f):
        raise InvalidProgramError(f"vmap takes a function, not {describe(f)}: write vmap(f)(x)")
    return Mapped(f, in_axes, out_axes)


def _split(machine: "Machine", x: Any, sections: Any, axis: Any = 0) -> Items:
    given = bind_attrs("split", _SPLITTING, [sections, axis], ())
    cuts: Any = given["sections"]
    whole = as_node(as_dense(machine.graph, x))
    parts = split(whole, cuts[0] if is_number(sections) else cuts, typing.cast(int, given["axis"]))
    return Items(machine.journal, parts)


def _require(machine: "Machine", x: Any, condition: Any, message: Any = "") -> Node:
    if not isinstance(message, str):
        raise InvalidProgramError(f"require's message must be a string, not {describe(message)}")
    fails = machine.apply("logical_not", [machine.apply("all", [condition])])
    cause = f"require failed: {quoted(message)}" if message else "require failed"
    return refused_if(as_node(as_dense(machine.graph, x)), as_node(fails), cause)


def _len(machine: "Machine", items: Any) -> Any:
    if is_tensor(items) and items.shape:
        return items.shape[0]
    count = iteration.stream_of(machine, items).count
    return machine.apply("maximum", [count, 0]) if isinstance(count, Weak) else count


def _list(machine: "Machine", items: Any = ()) -> Items:
    return Items(
        machine.journal, items.entries() if isinstance(items, Items) else machine.all_items(items)
    )


def _number(kind: type, dtype: DType) -> Callable[..., Any]:
    def convert(machine: "Machine", x: Any) -> Any:
        if type(x) in (int, bool) or (type(x) is float and (kind is float or isfinite(x))):
            return kind(x)
        value = as_dense(machine.graph, x)
        if value.shape or value.dtype in COMPLEXES or type(x) is float:
            raise InvalidProgramError(
                f"{kind.__name__} takes one real number: for others use astype"
            )
        return Weak(cast(carrier_of(value), dtype))

    return convert


_PYTHONS: dict[str, Callable[..., Any]] = {
    "range": iteration.make_range,
    "zip": iteration.make_zip,
    "enumerate": iteration.make_enumerate,
    "reversed": iteration.make_reversed,
    "len": _len,
    "list": _list,
    "tuple": lambda machine, items=(): tuple(machine.all_items(items)),
    "int": _number(int, INT64),
    "float": _number(float, FLOAT64),
    "vmap": _vmap,
    "split": _split,
    "require": _require,
}
FUNCTIONS = frozenset([*OPS_AND_ALIASES, *MAKERS, *DERIVATIVES, *_PYTHONS])
