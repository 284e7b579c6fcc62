"""Turns what was sent into graph values, and fits derivatives to their tensors."""

from math import prod

from gradwire_ops.catalog.declaring.operands import Value, Weak, carrier_of, literal
from gradwire_ops.errors import (
    InvalidRequestError,
    RefusalError,
    ShapeMismatchError,
    UnsupportedDtypeError,
)
from gradwire_ops.graph.node import Graph, Node
from gradwire_ops.primitives.casts import cast
from gradwire_ops.primitives.leaves import placeholder
from gradwire_ops.primitives.patterns import PatternNode
from gradwire_ops.primitives.sparse import SparseNode, as_carrier_of, to_dense
from gradwire_ops.primitives.views import reshape
from gradwire_ops.run.checks import InputCheck, SameEntries, WholeNumbers
from gradwire_ops.run.signature import Sent
from gradwire_ops.tensor import dtypes
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import COMPLEXES, FLOAT64, FLOATS, INEXACT, INT64, OPAQUE, DType


class Binder:
    """Collects, in `checks`, the conditions on the data that the graph relies on."""

    def __init__(self, graph: Graph, cast_to: str | None) -> None:
        self.graph = graph
        self.checks: list[InputCheck] = []
        self._cast = None if cast_to is None else _float_dtype(cast_to)

    def input(self, sent: Sent, is_index: bool) -> Value:
        if sent.literal is not None and not is_index:
            return literal(self.graph, sent.literal, f"inputs.{sent.name}")
        value = self._as_sent(sent)
        carrier = carrier_of(value)
        if sent.form != "typed" and is_index:
            if sent.dtype != INT64:
                self.checks.append(WholeNumbers(sent.name, "it is used as an index"))
            return cast(carrier, INT64)
        if sent.form != "typed":
            return Weak(cast(carrier, FLOAT64)) if sent.form == "number" else cast(carrier, FLOAT64)
        if self._cast is None or is_index or sent.dtype not in dtypes.INTEGERS:
            return value
        converted = cast(carrier, self._cast, rounds=True)
        return value.with_carrier(converted) if isinstance(value, SparseNode) else converted

    def direction(self, sent: Sent, subject: str, of: Value) -> Node:
        """A tangent or `grad_X_grad`, shaped as the carrier of the input `of`."""
        given = self._converted(sent, subject, of)
        _check_shape(sent, given.shape, subject, [of.shape])
        if not isinstance(of, SparseNode):
            return to_dense(given) if isinstance(given, SparseNode) else given
        if not isinstance(given, SparseNode) or given.carrier.shape != of.carrier.shape:
            raise SameEntries(sent.name, subject).refusal()
        self.checks.append(SameEntries(sent.name, subject))
        return given.carrier

    def seed(self, sent: Sent, subject: str, of: Value, also: tuple[Shape, ...]) -> Node:
        """An incoming gradient, shaped as the carrier of the result `of`.

        `also` holds the shapes that a sparse sum accepts beside the result's own.
        """
        given = self._converted(sent, subject, of)
        if not (() in also and prod(given.shape) == 1):
            _check_shape(sent, given.shape, subject, list(dict.fromkeys([of.shape, *also])))
        if isinstance(of, SparseNode):
            return as_carrier_of(of, given)
        return reshape(to_dense(given) if isinstance(given, SparseNode) else given, of.shape)

    def _converted(self, sent: Sent, subject: str, of: Value) -> Node | SparseNode:
        value = self._as_sent(sent)
        if sent.dtype == of.dtype:
            return value
        if sent.dtype in COMPLEXES and of.dtype not in COMPLEXES:
            raise UnsupportedDtypeError(
                f"{sent.name} is {sent.dtype}, but {subject} is {of.dtype}: "
                "converting it would lose the imaginary part",
                f"inputs.{sent.name}",
            )
        if sent.dtype in FLOATS and of.dtype not in INEXACT:
            self.checks.append(WholeNumbers(sent.name, f"{subject} is {of.dtype}"))
        converted = cast(carrier_of(value), of.dtype, rounds=True)
        return value.with_carrier(converted) if isinstance(value, SparseNode) else converted

    def _as_sent(self, sent: Sent) -> Node | SparseNode:
        values = placeholder(self.graph, sent.name, "values", sent.dtype, sent.shape)
        spec = sent.sparse
        if spec is None:
            return values
        assert spec.index_dtype is not None
        node = placeholder(self.graph, sent.name, "pattern", OPAQUE, ())
        pattern = PatternNode(
            node, spec.layout, spec.shape, spec.sparse_dim, spec.index_dtype, spec.max_nnz
        )
        return SparseNode(pattern, values)


def _check_shape(sent: Sent, shape: Shape, subject: str, accepted: list[Shape]) -> None:
    if shape not in accepted:
        raise ShapeMismatchError(
            f"{sent.name} has shape {list(shape)}, but it must have that of {subject}: "
            + " or ".join(str(list(option)) for option in accepted),
            f"inputs.{sent.name}",
        )


def _float_dtype(spelling: str) -> DType:
    try:
        dtype = dtypes.native(dtypes.parse_dtype(spelling))
    except RefusalError as error:
        raise InvalidRequestError(f"cast: {error.detail}", "cast") from None
    if dtype not in FLOATS:
        raise InvalidRequestError(
            f"cast must be a float dtype such as float64, not {dtype}", "cast"
        )
    return dtype
