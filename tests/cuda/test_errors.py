"""What CuPy's errors become. They are raised here in place of a GPU's."""

from importlib.util import find_spec
from unittest.mock import Mock

import pytest

from gradwire_ops.backends.cuda.device.driver import (
    FatalGpuError,
    Matrices,
    OutOfGpuMemoryError,
    Product,
)
from gradwire_ops.tensor.dtypes import FLOAT32

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(find_spec("cupy") is None, reason="needs the cuda-test extra"),
]


@pytest.fixture
def module():
    from gradwire_ops.backends.cuda.device import cupy_driver

    return cupy_driver


def cuda_error(module, status):
    """Its constructor asks CUDA for the text."""
    error = module.runtime.CUDARuntimeError.__new__(module.runtime.CUDARuntimeError)
    error.status = status
    return error


@pytest.mark.parametrize(
    ("status", "becomes"),
    [
        *((status, FatalGpuError) for status in (214, 226, 700, 719, 721, 810, 911)),
        (2, OutOfGpuMemoryError),
        (1, RuntimeError),
        (701, RuntimeError),
    ],
)
def test_errors_that_need_a_restart_are_fatal(module, status, becomes):
    with pytest.raises(becomes), module._classified():
        raise cuda_error(module, status)


@pytest.mark.parametrize(
    ("status", "free", "becomes"),
    [
        ("ALLOC_FAILED", 2**34, OutOfGpuMemoryError),
        ("NOT_INITIALIZED", 2**20, OutOfGpuMemoryError),
        ("NOT_INITIALIZED", 2**34, RuntimeError),
        ("NOT_INITIALIZED", None, FatalGpuError),
        ("INVALID_VALUE", 2**20, RuntimeError),
    ],
)
def test_cublas_is_out_of_memory_only_if_the_gpu_is(module, monkeypatch, status, free, becomes):
    """With no `free`, an earlier kernel has spoilt the context."""
    cuda = Mock()
    cuda.device.get_cublas_handle.side_effect = RuntimeError(f"CUBLAS_STATUS_{status}")
    monkeypatch.setattr(module, "cuda", cuda)
    answer = cuda_error(module, 700) if free is None else (free, 2**35)
    monkeypatch.setattr(module.runtime, "memGetInfo", Mock(side_effect=[answer]))
    one = Matrices(0, False, 1, 0)
    with pytest.raises(becomes), module._classified():
        object.__new__(module.CupyDriver).multiply(Product(FLOAT32, 1, 1, 1, 1, one, one, 0))
