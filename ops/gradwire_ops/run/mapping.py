"""A request's `vmap`: the program is traced for one row of some inputs, and restated for all."""

from collections.abc import Mapping, Sequence

from gradwire_ops.catalog.declaring.operands import Value, as_node
from gradwire_ops.control.sharing import shared
from gradwire_ops.errors import (
    InvalidRequestError,
    ShapeMismatchError,
    UnsupportedDtypeError,
    quoted,
    unknown_name,
)
from gradwire_ops.graph.body import Body
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.leaves import variable
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.tensor.dense import MAX_RANK
from gradwire_ops.transforms.batch import batch


class Mapped:
    """Each of the `levels`, from the outermost, takes the first axis of the inputs that it names.

    `rows` is what is left of the inputs.
    """

    def __init__(self, levels: Sequence[Sequence[str]], inputs: Mapping[str, Value]) -> None:
        self.inputs, self.rows = inputs, dict(inputs)
        self._levels: list[dict[Node, Node]] = []
        for names in levels:
            if not names or len(set(names)) < len(names):
                raise InvalidRequestError("vmap must name at least one input, each once", "vmap")
            wholes = {name: self._with_rows(name) for name in names}
            if len({whole.shape[0] for whole in wholes.values()}) > 1:
                found = ", ".join(f"{quoted(n)} has {x.shape[0]}" for n, x in wholes.items())
                raise ShapeMismatchError(f"vmap needs as many rows in each, but {found}", "vmap")
            rows = {name: variable(x.graph, x.dtype, x.shape[1:]) for name, x in wholes.items()}
            self._levels.append(dict(zip(rows.values(), wholes.values(), strict=True)))
            self.rows |= rows

    def for_all(self, name: str, value: Value) -> Value:
        """What was computed from `rows`, with an axis for each level."""
        if not self._levels:
            return value
        node = self._dense(name, value)
        if node.ndim + len(self._levels) > MAX_RANK:
            raise ShapeMismatchError(f"{quoted(name)} would have a rank above {MAX_RANK}", "vmap")
        for level in reversed(self._levels):
            (node,) = batch(Body(tuple(level), tuple(shared([node]))), [*level.values()])
        return node

    def _with_rows(self, name: str) -> Node:
        if name not in self.rows:
            raise InvalidRequestError(unknown_name("input", name, self.rows), "vmap")
        whole = self._dense(name, self.rows[name])
        if not whole.ndim:
            raise ShapeMismatchError(f"{quoted(name)} has no axis for vmap to map", "vmap")
        return whole

    def _dense(self, name: str, value: Value) -> Node:
        if isinstance(value, SparseNode):
            raise UnsupportedDtypeError(f"{quoted(name)} is sparse, which vmap cannot map", "vmap")
        return as_node(value)
