"""A GPU, through CuPy. Importing this takes about a second."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import cupy
import cupyx
import numpy as np
from cupy import cuda
from cupy.cuda import runtime

from gradwire_ops.backends.cuda.device import nvrtc
from gradwire_ops.backends.cuda.device.cupy_solvers import CupySolvers
from gradwire_ops.backends.cuda.device.driver import (
    THREADS,
    DeviceMemory,
    FatalGpuError,
    OutOfGpuMemoryError,
    Product,
    Solvers,
)
from gradwire_ops.errors import DeviceUnavailableError
from gradwire_ops.tensor.dense import Array, Shape
from gradwire_ops.tensor.dtypes import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, DType

_CUDA_ERRORS = (runtime.CUDARuntimeError, cuda.driver.CUDADriverError)
_OUT_OF_MEMORY = 2
# Each spoils the context for good.
_FATAL = {
    *(214, 220, 226, 911),  # Errors of memory, of a link, or of another device.
    *(700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 721),  # A kernel's fault, or no context.
    *(810, 999),  # MPS ended this client; unknown.
}
# With this much free, lack of memory is not what kept cuBLAS from starting.
_ROOM_FOR_CUBLAS = 256 * 2**20
_BLAS_PREFIXES = {FLOAT32: "s", FLOAT64: "d", COMPLEX64: "c", COMPLEX128: "z"}


class _Adopted(NamedTuple):
    address: int
    nbytes: int
    array: Any


class CupyDriver:
    def __init__(self, number: int) -> None:
        properties = runtime.getDeviceProperties(number)
        self.architecture: int = 10 * properties["major"] + properties["minor"]
        self.description = f"{properties['name'].decode()}, sm_{self.architecture}"
        self.memory: int = properties["totalGlobalMem"]
        self.xp: Any = cupy
        self.solvers: Solvers = CupySolvers()
        self._number = number

    def create_stream(self) -> object:
        with _classified(), cuda.Device(self._number):
            return cuda.Stream(non_blocking=True)

    def free(self, address: int) -> None:
        with suppress(*_CUDA_ERRORS), cuda.Device(self._number):
            runtime.free(address)

    @contextmanager
    def activate(self, stream: Any, allocate: Callable[[int], DeviceMemory]) -> Iterator[None]:
        def allocator(nbytes: int) -> Any:
            return self._pointer(allocate(nbytes), 0)

        with _classified(), cuda.Device(self._number), stream, cuda.using_allocator(allocator):
            yield

    def malloc(self, nbytes: int) -> int | None:
        try:
            return int(runtime.malloc(nbytes))
        except runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            return None

    def pinned(self, nbytes: int) -> Array:
        memory = cuda.PinnedMemoryPointer(cuda.PinnedMemory(nbytes), 0)
        return np.frombuffer(memory, np.uint8, nbytes)

    def compile(self, source: str) -> tuple[object, int]:
        code = nvrtc.compile_for(source, self.architecture)
        module = cuda.Module()
        module.load(code)
        return module.get_function("run"), len(code)

    def launch(self, kernel: Any, blocks: int, words: Array) -> None:
        # CuPy passes a host array by value if it has just one element.
        kernel((blocks,), (THREADS,), (words.view(f"V{words.nbytes}"),))

    def copy(self, target: int, source: int, nbytes: int) -> None:
        stream = cuda.get_current_stream().ptr
        runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDefault, stream)

    def multiply(self, product: Product) -> None:
        dtype, batches, rows, inner, columns, left, right, output = product
        one, zero = np.ones((), dtype), np.zeros((), dtype)
        gemm = getattr(cuda.cublas, f"{_BLAS_PREFIXES[dtype]}gemmStridedBatched")
        # cuBLAS counts by columns, so it is asked for the transpose: rightᵀ leftᵀ.
        with _starting_cublas():
            gemm(
                cuda.device.get_cublas_handle(),
                *(int(right.transposed), int(left.transposed), columns, rows, inner),
                one.ctypes.data,
                *(right.address, right.pitch, right.batch_stride),
                *(left.address, left.pitch, left.batch_stride),
                zero.ctypes.data,
                *(output, columns, rows * columns, batches),
            )

    @contextmanager
    def libraries(self) -> Iterator[None]:
        # A cached plan would keep its workspace, which belongs to this request.
        cupy.fft.config.get_plan_cache().set_size(0)
        try:
            with cupyx.errstate(linalg="raise"), _starting_cublas():
                yield
        except ImportError as error:
            raise DeviceUnavailableError(
                f"a CUDA library could not be loaded ({error}); install gradwire's cuda13 or "
                "cuda12 "
                "extra again, or use device 'cpu'",
                "device",
            ) from None

    def mark(self) -> Callable[[], None]:
        event = cuda.Event(disable_timing=True)
        event.record()
        wait: Callable[[], None] = event.synchronize
        return wait

    def synchronize(self) -> None:
        cuda.get_current_stream().synchronize()

    def wrap(
        self, memory: DeviceMemory, dtype: DType, shape: Shape, offset: int, strides: Shape
    ) -> Any:
        return cupy.ndarray(shape, dtype, self._pointer(memory, offset), strides)

    def adopt(self, array: Any) -> DeviceMemory:
        whole = array.data.mem
        return _Adopted(array.data.ptr, whole.ptr + whole.size - array.data.ptr, array)

    def _pointer(self, memory: DeviceMemory, offset: int) -> Any:
        lent = cuda.UnownedMemory(memory.address, memory.nbytes, memory, self._number)
        return cuda.MemoryPointer(lent, offset)


@contextmanager
def _classified() -> Iterator[None]:
    try:
        yield
    except _CUDA_ERRORS as error:
        if error.status in _FATAL:
            raise FatalGpuError(str(error)) from error
        if error.status == _OUT_OF_MEMORY:
            raise OutOfGpuMemoryError from error
        raise
    except RuntimeError as error:
        if str(error).startswith("CUBLAS_STATUS_ALLOC_FAILED"):
            raise OutOfGpuMemoryError from error
        raise


@contextmanager
def _starting_cublas() -> Iterator[None]:
    """cuBLAS says `NOT_INITIALIZED` of any failure of CUDA's, so CUDA is asked which it was."""
    try:
        yield
    except RuntimeError as error:
        unexplained = str(error).startswith("CUBLAS_STATUS_NOT_INITIALIZED")
        if unexplained and runtime.memGetInfo()[0] < _ROOM_FOR_CUBLAS:
            raise OutOfGpuMemoryError from error
        raise
