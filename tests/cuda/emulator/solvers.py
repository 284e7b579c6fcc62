"""SciPy's LAPACK in place of cuSOLVER. Each matrix lies by columns, so its `.T` is the matrix."""

import numpy as np
from scipy.linalg import blas, lapack


class EmulatedSolvers:
    def getrf(self, a, pivots):
        for matrix, swaps in zip(a, pivots, strict=True):
            matrix.T[:], found, _ = lapack.dgetrf(matrix.T)
            swaps[:] = found + 1

    def potrf(self, a):
        statuses = []
        for matrix in a:
            matrix.T[:], status = lapack.dpotrf(matrix.T, lower=True, clean=False)
            statuses.append(status)
        return np.array(statuses)

    def getrs(self, sides, lu, pivots, transposed):
        for target, matrix, swaps in zip(sides, lu, pivots, strict=True):
            target.T[:], _ = lapack.dgetrs(matrix.T, swaps - 1, target.T, trans=transposed)

    def trtrs(self, sides, triangles, lower, transposed):
        for target, matrix in zip(sides, triangles, strict=True):
            target.T[:] = blas.dtrsm(1.0, matrix.T, target.T, lower=lower, trans_a=transposed)
