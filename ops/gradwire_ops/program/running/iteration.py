"""Whatever `for` can go through, and the functions that make such things."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from gradwire_ops.catalog.declaring.operands import Weak, as_node, carrier_of
from gradwire_ops.errors import InvalidProgramError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.casts import cast
from gradwire_ops.program.running.items import item_at
from gradwire_ops.program.values.integers import Span, distance, is_integer, node_of
from gradwire_ops.program.values.lists import Items, is_sequence, length_of
from gradwire_ops.program.values.problems import NotConstantError
from gradwire_ops.program.values.streams import Stream
from gradwire_ops.program.values.tensors import as_dense, describe, is_tensor
from gradwire_ops.tensor.dtypes import INT64

if TYPE_CHECKING:
    from gradwire_ops.program.running.machine import Machine

# Tracing a loop over a list stacks its items. Up to this many, unrolling costs less.
_SHORT_LIST = 8


def stream_of(machine: "Machine", value: Any) -> Stream:
    if isinstance(value, Stream):
        return value
    if is_sequence(value):
        count = length_of(value)
        lists = (value,) if isinstance(value, Items) else ()
        return Stream(count, count, partial(item_at, machine, value), count <= _SHORT_LIST, lists)
    if not is_tensor(value) or not value.shape:
        kind = "a tensor of shape []" if is_tensor(value) else describe(value)
        raise InvalidProgramError(f"{kind} has no items to go through; to count, use range")
    rows = as_node(as_dense(machine.graph, value))
    return Stream(rows.shape[0], rows.shape[0], lambda position: item_at(machine, rows, position))


def make_range(machine: "Machine", *arguments: Any) -> Stream:
    if not 1 <= len(arguments) <= 3:
        raise InvalidProgramError(
            "write range(stop), range(start, stop) or range(start, stop, step)"
        )
    given = list(map(_whole, arguments))
    start, stop, step = (0, *given, 1) if len(given) == 1 else (*given, 1)[:3]
    if isinstance(step, Weak):
        raise NotConstantError.of("the step of a range must be a constant", step.node)
    if not step:
        raise InvalidProgramError("the step of a range cannot be 0")
    sign, (first, last) = 1 if step > 0 else -1, (machine.spans.of(end) for end in (start, stop))
    length = distance(start, stop)
    if length is None:
        reach = last.high - first.low if step > 0 else first.high - last.low
        count = _count(machine, start, stop, step, reach)
    else:
        reach = sign * length
    limit = max(0, -(-reach // abs(step)))
    values = Span(first.low, last.high - 1) if step > 0 else Span(last.low + 1, first.high)

    def at(position: int | Weak) -> Any:
        moved = position if step == 1 else machine.operate("multiply", [position, step])
        item: Any = (
            moved if type(start) is int and not start else machine.operate("add", [start, moved])
        )
        if isinstance(position, Weak) and item.node not in machine.spans.known:
            machine.spans.known[item.node] = values
        return item

    return Stream(limit if length is not None or not limit else count, limit, at)


def make_zip(machine: "Machine", *arguments: Any) -> Stream:
    streams = [stream_of(machine, argument) for argument in arguments]
    limit = min((stream.limit for stream in streams), default=0)
    count: Any = limit
    for stream in streams:
        if isinstance(stream.count, Weak):
            count = machine.apply("minimum", [count, stream.count])
    is_short = any(stream.is_short for stream in streams)
    lists = tuple(items for stream in streams for items in stream.lists)
    return Stream(count, limit, lambda at: tuple(x.at(at) for x in streams), is_short, lists)


def make_enumerate(machine: "Machine", iterable: Any, start: Any = 0) -> Stream:
    stream, first = stream_of(machine, iterable), _whole(start)

    def at(position: int | Weak) -> Any:
        is_plain = type(first) is int and not first
        return position if is_plain else machine.operate("add", [first, position]), stream.at(
            position
        )

    return replace(stream, at=at)


def make_reversed(machine: "Machine", iterable: Any) -> Stream:
    stream = stream_of(machine, iterable)
    last = machine.operate("subtract", [stream.count, 1])

    def at(position: int | Weak) -> Any:
        return stream.at(machine.operate("subtract", [last, position]))

    return replace(stream, at=at, lists=())


def all_items(machine: "Machine", value: Any) -> Sequence[Any]:
    stream = stream_of(machine, value)
    machine.journal.spend(stream.known_count())
    return list(map(stream.at, range(stream.known_count())))


def _whole(value: Any) -> int | Weak:
    if type(value) is float and value.is_integer():  # Some languages write every number so.
        return int(value)
    if is_integer(value):
        return value if isinstance(value, Weak | int) else Weak(cast(value, INT64))
    if is_tensor(value):
        raise _unbounded(carrier_of(value))
    raise InvalidProgramError(f"a whole number is needed here, not {describe(value)}")


def _count(machine: "Machine", start: Any, stop: Any, step: int, reach: int) -> Any:
    if reach >= 2**31 - 1:
        moving: list[Node] = [node_of(end) for end in (start, stop) if isinstance(end, Weak)]
        raise _unbounded(max(moving, key=lambda node: max(map(abs, machine.spans.of(node)))))
    length = machine.operate("subtract", [stop, start] if step > 0 else [start, stop])
    if abs(step) == 1:
        return length
    return machine.operate(
        "floor_divide", [machine.operate("add", [length, abs(step) - 1]), abs(step)]
    )


def _unbounded(node: Node) -> NotConstantError:
    return NotConstantError.of(
        "a range needs integers whose limits are known: send the count in attrs and not as an "
        "input, or bound an integer tensor, as with minimum(n, 100)",
        node,
    )
