"""Factorisations of small matrices, element by element, in double precision.

They follow LAPACK's conventions, since a factorisation may come from outside the loop: matrices lie
by columns, and pivots count from 1.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import SupportsInt, TypeAlias

import numpy as np

from gradwire_ops.errors import Reason, RefusalError
from gradwire_ops.graph.node import Node
from gradwire_ops.plan.registers.code import LoopCode
from gradwire_ops.plan.registers.memory import Registers, registers
from gradwire_ops.primitives.matrices import unfit_matrix
from gradwire_ops.tensor.dtypes import BOOL, FLOAT64, INT32

_Matrix: TypeAlias = list[list[int]]

# The names of the primitives that it computes.
FACTORISATIONS = ("getrf", "getrs", "potrf", "trtrs")


def refusal_by(node: Node, index: Iterable[SupportsInt]) -> RefusalError:
    """What one of those says of the matrix at `index` in its batch."""
    reason: Reason = "not_positive_definite" if node.op.name == "potrf" else "singular"
    return unfit_matrix(node.attrs.by, reason, index)


class Factorising:
    """For one matrix of a batch. `refuse` is given a condition under which it is unfit."""

    def __init__(self, code: LoopCode, refuse: Callable[[int], None]) -> None:
        self._code, self._refuse, self._zero = code, refuse, code.number(0, FLOAT64)

    def run(self, node: Node, operands: Sequence[Registers]) -> list[Registers]:
        name, more = node.op.name, []
        first, *others = (self._matrix(x.T) for x in operands if x.ndim == 2)
        if name == "getrf":
            more = [registers((len(first),), [(pivot,) for pivot in self._lu(first)])]
        elif name == "potrf":
            self._cholesky(first)
        else:
            matrix, is_transposed = others[0], node.attrs.form == "T"
            for at in range(len(matrix)) if node.attrs.by else ():
                self._refuse(self._code.emit("equal", BOOL, matrix[at][at], self._zero))
            if name == "getrs":
                self._use_lu(matrix, [pivot for (pivot,) in operands[2]], first, is_transposed)
            else:
                triangle = _transposed(matrix) if is_transposed else matrix
                self._substitute(triangle, first, is_lower=node.attrs.lower != is_transposed)
        cells = [(cell,) for row in first for cell in row]
        return [registers((len(first), len(first[0])), cells).T, *more]

    def _matrix(self, x: Registers) -> _Matrix:
        return [[cell for (cell,) in row] for row in x]

    def _do(self, op: str, *args: int) -> int:
        return self._code.emit(op, FLOAT64, *args)

    def _less(self, rest: int, x: int, y: int) -> int:
        return self._do("subtract", rest, self._do("multiply", x, y))

    def _lu(self, a: _Matrix) -> list[int]:
        code, pivots = self._code, []
        for k in range(len(a)):
            best, pivot = self._do("abs", a[k][k]), code.number(k + 1, INT32)
            for i in range(k + 1, len(a)):
                size = self._do("abs", a[i][k])
                wins = code.emit("less", BOOL, best, size)
                best = self._do("where", wins, size, best)
                pivot = code.emit("where", INT32, wins, code.number(i + 1, INT32), pivot)
            pivots.append(pivot)
            self._swap(a, k, pivot)
            is_zero = code.emit("equal", BOOL, a[k][k], self._zero)
            divisor = self._do("where", is_zero, code.number(1, FLOAT64), a[k][k])
            for row in a[k + 1 :]:
                row[k] = self._do("divide", row[k], divisor)
                row[k + 1 :] = [self._less(row[j], row[k], a[k][j]) for j in range(k + 1, len(a))]
        return pivots

    def _swap(self, a: _Matrix, k: int, pivot: int) -> None:
        for i in range(k + 1, len(a)):
            hit = self._code.emit("equal", BOOL, pivot, self._code.number(i + 1, INT32))
            pairs = list(zip(a[k], a[i], strict=True))
            a[k] = [self._do("where", hit, theirs, ours) for ours, theirs in pairs]
            a[i] = [self._do("where", hit, ours, theirs) for ours, theirs in pairs]

    def _use_lu(
        self, lu: _Matrix, pivots: Sequence[int], sides: _Matrix, is_transposed: bool
    ) -> None:
        swaps = list(enumerate(pivots))
        for k, pivot in () if is_transposed else swaps:
            self._swap(sides, k, pivot)
        factors = _transposed(lu) if is_transposed else lu
        self._substitute(factors, sides, is_lower=True, is_unit=not is_transposed)
        self._substitute(factors, sides, is_lower=False, is_unit=is_transposed)
        for k, pivot in reversed(swaps) if is_transposed else ():
            self._swap(sides, k, pivot)

    def _substitute(
        self, a: _Matrix, sides: _Matrix, is_lower: bool, is_unit: bool = False
    ) -> None:
        order = range(len(a))[:: 1 if is_lower else -1]
        for done, i in enumerate(order):
            for j in order[:done]:
                pairs = zip(sides[i], sides[j], strict=True)
                sides[i] = [self._less(rest, a[i][j], known) for rest, known in pairs]
            if not is_unit:
                sides[i] = [self._do("divide", rest, a[i][i]) for rest in sides[i]]

    def _cholesky(self, a: _Matrix) -> None:
        for j in range(len(a)):
            for i in range(j, len(a)):
                for k in range(j):
                    a[i][j] = self._less(a[i][j], a[i][k], a[j][k])
            self._refuse(self._code.emit("less_equal", BOOL, a[j][j], self._zero))
            a[j][j] = self._do("sqrt", a[j][j])
            for i in range(j + 1, len(a)):
                a[i][j], a[j][i] = self._do("divide", a[i][j], a[j][j]), self._zero


def _transposed(a: _Matrix) -> _Matrix:
    transposed: _Matrix = np.transpose(a).tolist()
    return transposed
