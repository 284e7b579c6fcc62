"""Nodes with no inputs."""

from typing import Any

import numpy as np

from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.graph.primitive import Form, Primitive
from gradwire_ops.tensor.dense import Array, Shape
from gradwire_ops.tensor.dtypes import INT64, DType, working


def constant_value(node: Node) -> Array:
    """The one value, as a 0-d array, that fills a `CONSTANT` or `QUANTITY`."""
    return np.frombuffer(node.attrs.bits, working(node.dtype)).reshape(())


def _evaluate(xp: Any, node: Node) -> Any:
    return xp.broadcast_to(xp.asarray(constant_value(node).astype(node.dtype)), node.shape)


INPUT = Primitive("input", attributes=("name", "part"), form=Form.LEAF)
CONSTANT = Primitive("constant", attributes=("bits",), form=Form.LEAF, evaluate=_evaluate)
# A constant that follows from a shape. Kernels take it as an argument, so they serve any size.
QUANTITY = Primitive("quantity", attributes=("bits",), form=Form.LEAF, evaluate=_evaluate)
# Zeros of which none is read before it is overwritten, so that an engine need not write them.
UNSET = Primitive("unset", attributes=("bits",), form=Form.LEAF, evaluate=_evaluate)
# What a body is given: by a loop, or by `vmap`.
PARAMETER = Primitive("parameter", attributes=("role", "position"), form=Form.LEAF)
IOTA = Primitive("iota", form=Form.LEAF, evaluate=lambda xp, node: xp.arange(node.size))


def placeholder(graph: Graph, name: str, part: str, dtype: DType, shape: Shape) -> Node:
    """An input. `part` is `values`, or `pattern` for a sparse tensor's indices."""
    return graph.node(INPUT, (), INPUT.named(name=name, part=part), dtype, shape)


def parameter(graph: Graph, role: str, position: int, dtype: DType, shape: Shape) -> Node:
    """Finished bodies share these, so that equal loops are one node."""
    return graph.node(PARAMETER, (), PARAMETER.named(role=role, position=position), dtype, shape)


def variable(graph: Graph, dtype: DType, shape: Shape = ()) -> Node:
    """A parameter that is interned with no other, for a body that is being traced."""
    return parameter(graph, "open", len(graph), dtype, shape)


def filled(op: Primitive, graph: Graph, value: complex, dtype: DType, shape: Shape) -> Node:
    return graph.node(op, (), op.named(bits=_bits(value, dtype)), dtype, shape)


def refilled(node: Node, shape: Shape) -> Node:
    """A `CONSTANT` or `QUANTITY` in another shape."""
    return node.graph.node(node.op, (), node.attrs, node.dtype, shape)


def constant(graph: Graph, value: complex, dtype: DType, shape: Shape = ()) -> Node:
    return filled(CONSTANT, graph, value, dtype, shape)


def full_like(node: Node, value: complex, dtype: DType | None = None) -> Node:
    return constant(node.graph, value, node.dtype if dtype is None else dtype, node.shape)


def quantity(like: Node, value: float) -> Node:
    return filled(QUANTITY, like.graph, value, like.dtype, like.shape)


def iota(graph: Graph, length: int) -> Node:
    return graph.node(IOTA, (), IOTA.named(), INT64, (length,))


def is_constant(node: Node, value: complex) -> bool:
    return node.op is CONSTANT and node.attrs.bits == _bits(value, node.dtype)


def _bits(value: complex, dtype: DType) -> bytes:
    # Bytes, because as numbers 0.0 and -0.0 would be interned as one and NaN never.
    with np.errstate(over="ignore"):
        return np.array(value, working(dtype)).tobytes()
