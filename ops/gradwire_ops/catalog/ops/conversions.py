"""Ops that change a tensor's dtype, layout or part in differentiation, but not its shape."""

from functools import partial

from gradwire_ops.catalog.declaring import attrs
from gradwire_ops.catalog.declaring.attrs import Attr
from gradwire_ops.catalog.declaring.declaration import Sample
from gradwire_ops.catalog.declaring.families import EVERY_LAYOUT, Family
from gradwire_ops.catalog.declaring.operands import Dense, Value, Weak, as_node, coerce
from gradwire_ops.errors import UnsupportedDtypeError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.arithmetic import stop_gradient
from gradwire_ops.primitives.casts import cast, conj, imag, real
from gradwire_ops.primitives.leaves import full_like
from gradwire_ops.primitives.sparse import SparseNode, to_dense
from gradwire_ops.primitives.sparse_algebra import on_entries
from gradwire_ops.tensor.dtypes import ALL, BOOL, COMPLEXES, INEXACT, INTEGERS, DType

family = Family("Conversions")


def astype(x: Dense, dtype: DType) -> Node:
    if x.dtype in COMPLEXES and dtype not in (*COMPLEXES, BOOL):
        raise UnsupportedDtypeError(
            f"{x.dtype} as {dtype} would lose the imaginary part: take real, imag or abs first",
            "attrs.dtype",
        )
    if isinstance(x, Weak) and isinstance(x.literal, int) and dtype in INTEGERS:
        return coerce(x, dtype)
    return cast(x.node if isinstance(x, Weak) else x, dtype, rounds=True)


def _astype(x: Value, dtype: DType) -> Value:
    if not isinstance(x, SparseNode):
        return astype(x, dtype)
    return on_entries(
        x, partial(astype, dtype=dtype), is_linear=dtype in INEXACT and x.dtype in INEXACT
    )


def _to_dense(x: Value) -> Node:
    return to_dense(x) if isinstance(x, SparseNode) else as_node(x)


family.add(
    "astype",
    "x in another dtype. A float becomes an integer by truncating and saturating; NaN gives 0.",
    _astype,
    samples=(
        Sample({"x": (2, 3)}, {"dtype": "complex128"}),
        Sample({"x": ()}, {"dtype": "complex128"}),
    ),
    attrs=(Attr("dtype", attrs.DTYPE, "the dtype of the result"),),
    dtypes=ALL,
    elementwise=True,
    layouts=EVERY_LAYOUT,
)
for _name, _summary, _function in [
    ("real", "The real part.", real),
    ("imag", "The imaginary part; zeros for a real x.", imag),
    ("conj", "The complex conjugate.", conj),
    ("stop_gradient", "x, through which no derivative passes.", stop_gradient),
    ("zeros_like", "Zeros of the shape and dtype of x.", lambda x: full_like(x, 0)),
    ("ones_like", "Ones of the shape and dtype of x.", lambda x: full_like(x, 1)),
]:
    family.unary(
        _name, _summary, _function, floating=False, dtypes=ALL, sparse=_name != "ones_like"
    )
family.add(
    "to_dense",
    "A sparse tensor with its zeros filled in and its duplicates added up.",
    _to_dense,
    dtypes=ALL,
    layouts=EVERY_LAYOUT,
)
