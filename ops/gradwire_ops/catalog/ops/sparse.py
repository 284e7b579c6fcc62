"""The ops that only sparse tensors have."""

from gradwire_ops.catalog.declaring.declaration import Operand, Sample
from gradwire_ops.catalog.declaring.families import Family, X, Y
from gradwire_ops.catalog.declaring.operands import Dense, as_node, unify
from gradwire_ops.errors import ShapeMismatchError, UnsupportedDtypeError
from gradwire_ops.graph.node import Node
from gradwire_ops.primitives.sparse import SparseNode
from gradwire_ops.primitives.sparse_algebra import counted, regroup, sampled_product
from gradwire_ops.primitives.views import broadcast_shapes
from gradwire_ops.tensor.dtypes import ALL

family = Family("Sparse tensors")


def _with_values(x: SparseNode, values: Dense) -> SparseNode:
    stored = counted(x)
    if values.shape != stored.values.shape:
        raise ShapeMismatchError(
            f"values has shape {list(values.shape)}, but those of x have "
            f"{list(stored.values.shape)}",
            "inputs.values",
        )
    return stored.with_values(as_node(values))


def _to_coo(x: SparseNode) -> SparseNode:
    if x.pattern.layout == "coo":
        return x
    return SparseNode(x.pattern.transposed(tuple(range(x.ndim))), x.values)


def _to_csr(x: SparseNode) -> SparseNode:
    if x.pattern.sparse_dim != x.ndim or x.ndim not in (2, 3):
        raise UnsupportedDtypeError(
            f"CSR holds 2 or 3 axes, all sparse; x has {x.ndim}, of which {x.pattern.sparse_dim} "
            "are sparse",
            "inputs.x",
        )
    return x if x.pattern.layout == "csr" else regroup([x], "any", "csr")[0]


def _masked_matmul(x: Dense, y: Dense, mask: SparseNode) -> SparseNode:
    left, right = unify([x, y])
    suits = min(left.ndim, right.ndim) > 1 and left.shape[-1] == right.shape[-2]
    suits = suits and mask.shape[-2:] == (left.shape[-2], right.shape[-1])
    if not suits or broadcast_shapes(*(v.shape[:-2] for v in (x, y, mask))) != mask.shape[:-2]:
        raise ShapeMismatchError(
            f"masked_matmul needs the product of {list(x.shape)} and {list(y.shape)} to have the "
            f"shape of mask, {list(mask.shape)}"
        )
    if mask.pattern.sparse_dim != mask.ndim:
        raise UnsupportedDtypeError("masked_matmul takes a mask with no dense axes", "inputs.mask")
    pattern = regroup([mask], "first", mask.pattern.layout)[0].pattern
    return SparseNode(pattern, sampled_product(left, right, pattern))


def _values(x: SparseNode) -> Node:
    return counted(x).values


_SPARSE_X = Operand("x", role="sparse")
_MATRICES = [Sample({"x": shape}) for shape in [(3, 4), (2, 3, 2)]]

for _name, _summary, _build in [
    ("values", "The stored values, as a dense tensor.", _values),
    (
        "coalesce",
        "x with its entries sorted and its duplicates added up.",
        lambda x: regroup([x], "any", x.pattern.layout)[0],
    ),
    ("to_coo", "x in the COO layout. Its entries keep their order.", _to_coo),
    ("to_csr", "x in the CSR layout. A COO tensor is coalesced on the way.", _to_csr),
]:
    family.add(_name, _summary, _build, (_SPARSE_X,), _MATRICES, dtypes=ALL, layouts=("coo", "csr"))
family.add(
    "with_values",
    "The entries of x, holding other values.",
    _with_values,
    (_SPARSE_X, Operand("values")),
    [Sample({"x": (3, 4), "values": (0,)})],
    dtypes=ALL,
    layouts=("coo", "csr"),
)
family.add(
    "masked_matmul",
    "x @ y at the entries of a sparse mask, whose values play no part. No other element is "
    "computed.",
    _masked_matmul,
    (X, Y, Operand("mask", role="sparse")),
    [
        Sample({"x": (3, 2), "y": (2, 4), "mask": (3, 4)}),
        Sample({"x": (2, 3, 2), "y": (2, 2), "mask": (2, 3, 2)}),
    ],
    dtypes=ALL,
    layouts=("coo", "csr"),
)
