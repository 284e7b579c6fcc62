"""Nodes with no inputs."""

from typing import Any

import numpy as np

from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.graph.primitive import Form, Primitive
from gradwire_ops.tensor.dense import Array, Shape
from gradwire_ops.tensor.dtypes import INT64, DType, working


def constant_value(node: Node) -> Array:
    """The one value, as a 0-d array, that fills a `CONSTANT` or `QUANTITY`."""
    return np.frombuffer(node.attrs[0], working(node.dtype)).reshape(())


def _filled(xp: Any, node: Node) -> Any:
    return xp.broadcast_to(xp.asarray(constant_value(node).astype(node.dtype)), node.shape)


INPUT = Primitive("input", form=Form.LEAF)
CONSTANT = Primitive("constant", form=Form.LEAF, evaluate=_filled)
# A constant that follows from a shape. Kernels take it as an argument, so they serve any size.
QUANTITY = Primitive("quantity", form=Form.LEAF, evaluate=_filled)
IOTA = Primitive("iota", form=Form.LEAF, evaluate=lambda xp, node: xp.arange(node.size))


def placeholder(graph: Graph, name: str, part: str, dtype: DType, shape: Shape) -> Node:
    """An input. `part` is `values`, or `pattern` for a sparse tensor's indices."""
    return graph.node(INPUT, (), (name, part), dtype, shape)


def constant(graph: Graph, value: complex, dtype: DType, shape: Shape = ()) -> Node:
    return graph.node(CONSTANT, (), (_bits(value, dtype),), dtype, shape)


def full_like(node: Node, value: complex, dtype: DType | None = None) -> Node:
    return constant(node.graph, value, node.dtype if dtype is None else dtype, node.shape)


def quantity(like: Node, value: float) -> Node:
    return like.graph.node(QUANTITY, (), (_bits(value, like.dtype),), like.dtype, like.shape)


def iota(graph: Graph, length: int) -> Node:
    return graph.node(IOTA, (), (), INT64, (length,))


def is_constant(node: Node, value: complex) -> bool:
    return node.op is CONSTANT and node.attrs[0] == _bits(value, node.dtype)


def _bits(value: complex, dtype: DType) -> bytes:
    # Bytes, because as numbers 0.0 and -0.0 would be interned as one and NaN never.
    with np.errstate(over="ignore"):
        return np.array(value, working(dtype)).tobytes()
