"""LAPACK's routines on a GPU, in place, for stacks of float64 matrices that lie by columns.

cuSOLVER takes one matrix at a time. Many small ones go to the batched routines instead.
"""

from typing import Any

import cupy
import numpy as np
from cupy.cuda import device

# From so many matrices for each row, one call for all is the faster.
_BATCHED_SHARE = 1 / 64


class CupySolvers:
    """CuPy loads a library when its module is first named, so that is left to the last moment."""

    def getrf(self, a: Any, pivots: Any) -> None:
        (count, order, _), status = a.shape, cupy.empty(len(a), np.int32)
        if _is_batched(a):
            places, blas = _places(a), device.get_cublas_handle()
            arguments = places.data.ptr, order, pivots.data.ptr, status.data.ptr, count
            cupy.cuda.cublas.dgetrfBatched(blas, order, *arguments)
            return
        solver, handle = cupy.cuda.cusolver, device.get_cusolver_handle()
        room = cupy.empty(solver.dgetrf_bufferSize(handle, order, order, a.data.ptr, order))
        for matrix, swaps in zip(a, pivots, strict=True):
            arguments = matrix.data.ptr, order, room.data.ptr, swaps.data.ptr, status.data.ptr
            solver.dgetrf(handle, order, order, *arguments)

    def potrf(self, a: Any) -> Any:
        solver, handle = cupy.cuda.cusolver, device.get_cusolver_handle()
        (count, order, _), status = a.shape, cupy.zeros(len(a), np.int32)
        start = handle, cupy.cuda.cublas.CUBLAS_FILL_MODE_LOWER, order
        if _is_batched(a):
            places = _places(a)
            solver.dpotrfBatched(*start, places.data.ptr, order, status.data.ptr, count)
            return status
        room = cupy.empty(solver.dpotrf_bufferSize(*start, a.data.ptr, order))
        for at, matrix in enumerate(a):
            solver.dpotrf(
                *start, matrix.data.ptr, order, room.data.ptr, room.size, status[at:].data.ptr
            )
        return status

    def getrs(self, sides: Any, lu: Any, pivots: Any, transposed: bool) -> None:
        count, width, order = sides.shape
        if _is_batched(lu):
            matrices, targets, status = _places(lu), _places(sides), np.zeros(1, np.int32)
            cupy.cuda.cublas.dgetrsBatched(
                *(device.get_cublas_handle(), int(transposed), order, width, matrices.data.ptr),
                *(order, pivots.data.ptr, targets.data.ptr, order, status.ctypes.data, count),
            )
            return
        handle, status = device.get_cusolver_handle(), cupy.empty(1, np.int32)
        for target, matrix, swaps in zip(sides, lu, pivots, strict=True):
            cupy.cuda.cusolver.dgetrs(
                *(handle, int(transposed), order, width, matrix.data.ptr, order),
                *(swaps.data.ptr, target.data.ptr, order, status.data.ptr),
            )

    def trtrs(self, sides: Any, triangles: Any, lower: bool, transposed: bool) -> None:
        blas, (count, width, order), one = cupy.cuda.cublas, sides.shape, np.ones(1)
        fill = blas.CUBLAS_FILL_MODE_LOWER if lower else blas.CUBLAS_FILL_MODE_UPPER
        start = (
            *(device.get_cublas_handle(), blas.CUBLAS_SIDE_LEFT, fill, int(transposed)),
            *(blas.CUBLAS_DIAG_NON_UNIT, order, width, one.ctypes.data),
        )
        if _is_batched(triangles):
            matrices, targets = _places(triangles), _places(sides)
            blas.dtrsmBatched(*start, matrices.data.ptr, order, targets.data.ptr, order, count)
            return
        for target, matrix in zip(sides, triangles, strict=True):
            blas.dtrsm(*start, matrix.data.ptr, order, target.data.ptr, order)


def _is_batched(a: Any) -> bool:
    return bool(len(a) > max(1, _BATCHED_SHARE * a.shape[-1]))


def _places(a: Any) -> Any:
    return a.data.ptr + cupy.arange(len(a), dtype=np.int64) * (a.nbytes // len(a))
