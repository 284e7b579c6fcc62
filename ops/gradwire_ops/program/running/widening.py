"""Finds where a program slips into double precision, by following its steps."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from gradwire_ops.advice import MOST_WARNINGS, Advice
from gradwire_ops.catalog.registry import OPS_AND_ALIASES
from gradwire_ops.errors import placed
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.program.values.lists import Column, Content, Items, Run
from gradwire_ops.program.values.makers import MAKERS
from gradwire_ops.tensor.dtypes import COMPLEX128, FLOAT64, INEXACT

T = TypeVar("T")

_WIDE = (FLOAT64, COMPLEX128)
# Of a list, only so many items are looked at.
_MOST_ITEMS = 64


class _Width(NamedTuple):
    """What is known of a value's precision, or of that of a list's items.

    It may be `narrow`, or double because that was `chosen`, or double through an `accident` at
    some place. `spread` are the accidents that have widened a narrow value on the way to it.
    """

    narrow: bool = False
    chosen: bool = False
    accident: str = ""
    spread: tuple[str, ...] = ()


class Widths:
    """Knows the values that steps gave, so it never sees inside an op."""

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        self._known = {
            _node_of(value): _Width(_is_narrow(value), _is_wide(value)) for value in inputs.values()
        }
        self._known.pop(None, None)
        self._inputs = _merged(list(self._known.values()))

    def follow(self, operands: Sequence[Any], result: T, is_chosen: bool = False) -> T:
        """Gives `result` back."""
        for value in _tensors([result]) if isinstance(result, Items | tuple) else [result]:
            node = _node_of(value)
            if node is not None and not self._inputs.chosen:
                self._follow(node, [_node_of(x) for x in _tensors(operands)], is_chosen)
        return result

    def warnings(self, needed: Iterable[Any]) -> list[Advice]:
        """For the accidents that widen the `needed` values, or anything they come from."""
        places: list[str] = []
        for value in () if self._inputs.chosen else needed:
            width = self._of(map(_node_of, _tensors([value])))
            places += width.spread
            if width.accident and self._inputs.narrow:
                places.append(width.accident)
        problem = (
            "this gives float64, though no input is float64, and so does what it meets; "
            'choose its dtype, as with astype(..., "float32") or dtype="float32"'
        )
        return [Advice("widened", placed(place, problem)) for place in _few(places)]

    def _follow(self, node: Node, sources: Sequence[Node | None], is_chosen: bool) -> None:
        if node in sources and node in self._known and not is_chosen:
            return
        met = self._of(sources)
        if not _is_wide(node):
            width = _Width(narrow=_is_narrow(node), spread=met.spread)
        elif met.chosen or is_chosen:
            width = _Width(chosen=True, spread=met.spread)
        else:
            accident = met.accident or node.graph.origin
            spread = _few([*met.spread, accident]) if met.narrow else met.spread
            width = _Width(accident=accident, spread=spread)
        self._known[node] = width

    def _of(self, nodes: Iterable[Node | None]) -> _Width:
        return _merged([self._known[node] for node in nodes if node in self._known])


def names_a_dtype(function: str, arguments: Sequence[Any]) -> bool:
    declared = MAKERS.get(function) or OPS_AND_ALIASES.get(function)
    takes_one = declared is not None and any(attr.name == "dtype" for attr in declared.attrs)
    return takes_one and any(isinstance(value, str) for value in arguments)


def _tensors(values: Sequence[Any]) -> list[Any]:
    pending, found = list(values), list[Any]()
    while pending and len(found) < _MOST_ITEMS + len(values):
        found.append(value := pending.pop(0))
        if isinstance(value, Items) and isinstance(value.value, Content):
            pending += value.value.entries[: min(value.value.used, _MOST_ITEMS)]
        elif isinstance(value, Run) or type(value) is tuple:
            pending += (value.pattern if isinstance(value, Run) else value)[:_MOST_ITEMS]
    return found


def _node_of(value: object) -> Node | None:
    """A plain number has none: it takes the precision that it meets."""
    if isinstance(value, Column):
        return _node_of(value.like)
    return (
        value.carrier
        if isinstance(value, SparseNode)
        else value
        if isinstance(value, Node)
        else None
    )


def _merged(widths: Sequence[_Width]) -> _Width:
    if len(widths) == 1:
        return widths[0]
    return _Width(
        any(width.narrow for width in widths),
        any(width.chosen for width in widths),
        next((width.accident for width in widths if width.accident), ""),
        _few(place for width in widths for place in width.spread),
    )


def _few(places: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(places))[:MOST_WARNINGS]


def _is_wide(value: object) -> bool:
    return isinstance(value, Node | SparseNode) and value.dtype in _WIDE


def _is_narrow(value: object) -> bool:
    return isinstance(value, Node | SparseNode) and value.dtype in INEXACT and not _is_wide(value)
