"""The addresses of BLAS's and LAPACK's routines, which SciPy publishes for Cython."""

import ctypes
from functools import cache
from typing import Any

from gradwire_ops.tensor.dtypes import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, DType

# They count in 32 bits.
LARGEST_COUNT = 2**31 - 1

_PREFIXES = {FLOAT32: "s", FLOAT64: "d", COMPLEX64: "c", COMPLEX128: "z"}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@cache
def load_libraries() -> dict[str, Any]:
    """Late, because it takes a tenth of a second."""
    from scipy.linalg import cython_blas, cython_lapack

    return {**cython_blas.__pyx_capi__, **cython_lapack.__pyx_capi__}


def routine_address(name: str, dtype: DType) -> int:
    capsule = load_libraries()[_PREFIXES[dtype] + name]
    return int(_capsule_pointer(capsule, _capsule_name(capsule)))
