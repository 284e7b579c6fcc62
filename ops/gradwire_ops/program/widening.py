"""Finds where a program slips into double precision, by following its steps."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gradwire_ops.advice import MOST_WARNINGS, Advice
from gradwire_ops.catalog.registry import OPS_AND_ALIASES
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.program.makers import MAKERS
from gradwire_ops.program.steps import Action, Step
from gradwire_ops.tensor.dtypes import COMPLEX128, FLOAT64, INEXACT

_WIDE = (FLOAT64, COMPLEX128)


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
    """Keeps a stack and names beside the interpreter's, so it never sees inside an op."""

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        self._stack: list[_Width] = []
        self._names = {
            name: _Width(_is_narrow(value), _is_wide(value)) for name, value in inputs.items()
        }
        self._inputs = _merged(list(self._names.values()))

    def follow(self, step: Step, operands: Sequence[Any], result: Any) -> None:
        met = _merged([self._stack.pop() for _ in range(step.arity)][::-1])
        if step.action in (Action.STORE, Action.UNPACK):
            self._names.update(dict.fromkeys(step.subject, met))
        elif step.action is Action.LOAD:
            self._stack.append(self._names.get(step.subject, _Width()))
        elif step.action is Action.SHAPE:
            self._stack.append(_Width())
        elif isinstance(result, list | tuple):
            self._stack.append(met)
        elif not _is_wide(result):
            self._stack.append(_Width(narrow=_is_narrow(result), spread=met.spread))
        elif met.chosen or step.action is Action.APPLY or _names_a_dtype(step, operands):
            self._stack.append(_Width(chosen=True, spread=met.spread))
        else:
            accident = met.accident or step.origin
            spread = _few([*met.spread, accident]) if met.narrow else met.spread
            self._stack.append(_Width(accident=accident, spread=spread))

    def warnings(self, needed: Iterable[str]) -> list[Advice]:
        """For the accidents that widen the `needed` variables, or anything they come from."""
        if self._inputs.chosen:
            return []
        places: list[str] = []
        for name in needed:
            width = self._names.get(name, _Width())
            places += width.spread
            if width.accident and self._inputs.narrow:
                places.append(width.accident)
        return [
            Advice(
                "widened",
                f"{place}: this gives float64, though no input is float64, and so does what it "
                'meets; choose its dtype, as with astype(..., "float32") or dtype="float32"',
            )
            for place in _few(places)
        ]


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
    """A plain number is neither wide nor narrow: it takes the precision that it meets."""
    return isinstance(value, Node | SparseNode) and value.dtype in _WIDE


def _is_narrow(value: object) -> bool:
    return isinstance(value, Node | SparseNode) and value.dtype in INEXACT and not _is_wide(value)


def _names_a_dtype(step: Step, operands: Sequence[Any]) -> bool:
    if step.action is not Action.CALL or not any(isinstance(value, str) for value in operands):
        return False
    function = MAKERS.get(step.subject[0]) or OPS_AND_ALIASES[step.subject[0]]
    return any(attr.name == "dtype" for attr in function.attrs)
