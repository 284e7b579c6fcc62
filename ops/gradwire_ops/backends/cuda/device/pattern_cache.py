"""Device copies of what was derived from a sparse pattern, for as long as the pattern lives."""

from collections.abc import Hashable
from typing import Any
from weakref import WeakKeyDictionary

from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Form
from gradwire_ops.primitives.leaves import INPUT
from gradwire_ops.tensor.dtypes import OPAQUE
from gradwire_ops.tensor.sparse import Pattern

_MOST_PER_PATTERN = 8


class PatternCache:
    """Other streams read what is put here, so it must have been computed, not just queued."""

    def __init__(self) -> None:
        self._derived: WeakKeyDictionary[Pattern, dict[Hashable, Any]] = WeakKeyDictionary()

    def get(self, pattern: Pattern, recipe: Hashable) -> Any:
        return self._derived.get(pattern, {}).get(recipe)

    def put(self, pattern: Pattern, recipe: Hashable, value: object) -> None:
        # Replaced whole, not edited: other threads may be reading it.
        entries = [*self._derived.get(pattern, {}).items(), (recipe, value)]
        self._derived[pattern] = dict(entries[-_MOST_PER_PATTERN:])

    def clear(self) -> None:
        self._derived.clear()


def recipe_of(node: Node) -> tuple[Node, Hashable] | None:
    """The one input pattern that decides `node`, and how, in terms that hold in any graph."""
    steps = []
    while node.op.form in (Form.HOST, Form.RESULT) and len(node.inputs) == 1:
        steps.append((node.op, node.attrs, node.dtype, node.shape))
        node = node.inputs[0]
    return (node, tuple(steps)) if node.op is INPUT and node.dtype == OPAQUE else None
