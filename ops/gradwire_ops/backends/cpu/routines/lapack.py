"""Factorisations as calls of LAPACK.

`solve` is split into a factorisation and its use, so a matrix is factorised once however many
derivatives solve with it or its transpose, and a Cholesky factor is not factorised at all. As in
NumPy, the work is in double precision. LAPACK reads by columns, so these primitives take and give
the transposes of their matrices.
"""

from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.values import Value, integer
from gradwire_ops.backends.cpu.routines.fortran import LARGEST_COUNT, routine_address
from gradwire_ops.backends.cpu.routines.items import FIRST_FIELD, each_item, over_items
from gradwire_ops.backends.cpu.runtime.calls import Address, NativeCall
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.graph.node import Node
from gradwire_ops.graph.primitive import Primitive
from gradwire_ops.graph.shaping import Shaping
from gradwire_ops.plan.kernel import LibraryCall
from gradwire_ops.primitives.arithmetic import where
from gradwire_ops.primitives.casts import raw_cast
from gradwire_ops.primitives.linalg import CHOLESKY, SOLVE, unfit_matrix
from gradwire_ops.primitives.views import TRANSPOSE, matrix_transpose, positions
from gradwire_ops.tensor.dtypes import INT32, widest

# Each overwrites a copy of its first input.
_OVERWRITES = Shaping(lambda attrs, first, *others: first.shape)
GETRF = Primitive(
    "getrf",
    results=lambda node: (
        [(x.dtype, x.shape) for x in node.inputs] + [(INT32, node.inputs[0].shape[:-1])]
    ),
)
POTRF = Primitive("potrf", _OVERWRITES)
GETRS = Primitive("getrs", _OVERWRITES, attributes=("form",))
TRTRS = Primitive("trtrs", _OVERWRITES, attributes=("form",))

# In additions: starting one matrix. Small ones also run far below LAPACK's full rate.
_MATRIX_COST, _SMALL = 2**12, 256
# With smaller matrices, threads spend their time waiting for OpenBLAS's lock on its buffers.
_LEAST_SHARED = 16
# Then an address and the bytes of one matrix: the input, its copy, and what else the routine uses.
_ROUTINE, _ORDER, _SIDES, _FORM, _ARRAYS = range(FIRST_FIELD, FIRST_FIELD + 5)


class Factoriser:
    """A rewrite for one lowering. It remembers which nodes are Cholesky factors."""

    def __init__(self) -> None:
        self._triangles: dict[Node, Node] = {}

    def __call__(self, node: Node) -> Node | None:
        if node.op not in (SOLVE, CHOLESKY) or max(node.shape[-2:]) > LARGEST_COUNT:
            return None
        return self._solve(node) if node.op is SOLVE else self._cholesky(node)

    def _cholesky(self, node: Node) -> Node:
        triangle = POTRF(_by_columns(node.inputs[0]))
        row, column = (positions(node.graph, node.shape, node.ndim - back) for back in (2, 1))
        factor = where(row >= column, raw_cast(matrix_transpose(triangle), node.dtype), 0)
        self._triangles[factor] = triangle
        return factor

    def _solve(self, node: Node) -> Node:
        (matrix, sides), form = node.inputs, "N"
        if matrix.op is TRANSPOSE and matrix.attrs.order[-2] > matrix.attrs.order[-1]:
            matrix, form = matrix_transpose(matrix), "T"
        if matrix in self._triangles:
            solved = TRTRS(_by_columns(sides), self._triangles[matrix], form=form)
        else:
            solved = GETRS(_by_columns(sides), *GETRF(_by_columns(matrix)).results, form=form)
        return raw_cast(matrix_transpose(solved), node.dtype)


def _by_columns(x: Node) -> Node:
    return raw_cast(matrix_transpose(x), widest(x.dtype))


class EachMatrix(NamedTuple):
    routine: str

    def write(self, e: Emitter) -> None:
        n, sides, form = (e.by_reference(e.argument(at)) for at in (_ORDER, _SIDES, _FORM))
        lower, plain, status = (e.by_reference(integer(x)) for x in (ord("L"), ord("N"), 0))
        with each_item(e) as item:

            def array(number: int) -> Value:
                at = _ARRAYS + 2 * number
                return e.advance(
                    e.argument(at, "ptr"), "i8", e.binary("mul", item, e.argument(at + 1))
                )

            given, copy, third, fourth = map(array, range(4))
            e.copy(copy, given, e.argument(_ARRAYS + 1))
            arguments = {
                "getrf": (n, n, copy, n, third),
                "potrf": (lower, n, copy, n),
                "getrs": (form, n, sides, third, n, fourth, copy, n),
                "trtrs": (lower, form, plain, n, sides, third, n, copy, n),
            }
            e.invoke(e.argument(_ROUTINE, "ptr"), *arguments[self.routine], status)
            refused = e.binary("icmp ne", e.field(status, 0, "i32"), 0)
            e.leave_if(refused, e.binary("add", item, 1))


def call_lapack(call: LibraryCall, workers: Workers) -> list[NativeCall]:
    node, (given, *others) = call.node, call.operands
    (*batch, sides, order), dtype = given.shape, given.buffer.dtype
    count, form = prod(batch), getattr(node.attrs, "form", "N")
    fields: list[int | Address] = [routine_address(node.op.name, dtype), order, sides, ord(form)]
    for view in [given, *call.results, *others, given, given][:4]:
        fields += Address.of(view), prod(view.shape) // count * view.buffer.dtype.itemsize
    cost = order * sides * (order + _SMALL) + _MATRIX_COST
    threads = workers.count if workers.own_blas and order >= _LEAST_SHARED else 1
    native = over_items(EachMatrix(node.op.name), count, cost, fields, threads)
    name = "cholesky" if node.op is POTRF else "solve"
    return [
        replace(native, refusal=lambda item, _: unfit_matrix(name, np.unravel_index(item, batch)))
    ]
