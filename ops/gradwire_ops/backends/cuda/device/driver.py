"""All that the engine asks of a GPU. CuPy provides it; so does an emulator, in the tests."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from gradwire_ops.tensor.dense import Array, Shape
from gradwire_ops.tensor.dtypes import DType

# The size of every block of threads.
THREADS = 256
FORKED = (
    "CUDA was started before this process was forked, and does not survive a fork; "
    "start processes with multiprocessing's 'spawn' method, or fork before any GPU is used"
)


class NoGpuError(Exception):
    """The message says why, and what would mend it."""


class FatalGpuError(Exception):
    """The GPU will not work again in this process."""


class DeviceMemory(Protocol):
    """Device memory, which stays valid for as long as this object lives."""

    @property
    def address(self) -> int: ...

    @property
    def nbytes(self) -> int: ...


class Matrices(NamedTuple):
    """`pitch` elements lie between rows, or between columns if `transposed`."""

    address: int
    transposed: bool
    pitch: int
    batch_stride: int


class Product(NamedTuple):
    """`batches` products of [rows, inner] and [inner, columns], into a contiguous output."""

    dtype: DType
    batches: int
    rows: int
    inner: int
    columns: int
    left: Matrices
    right: Matrices
    output: int


class Solvers(Protocol):
    """LAPACK's routines of these names, in place, on float64 [matrices, columns, rows]."""

    def getrf(self, a: Any, pivots: Any) -> None: ...

    def potrf(self, a: Any) -> Any:
        """Of the lower triangle. It gives each matrix's status."""

    def getrs(self, sides: Any, lu: Any, pivots: Any, transposed: bool) -> None: ...

    def trtrs(self, sides: Any, triangles: Any, lower: bool, transposed: bool) -> None: ...


class Driver(Protocol):
    """One GPU. `xp` is its array library.

    Everything listed after `activate` is called within it, and is queued on its stream.
    """

    description: str
    memory: int
    xp: Any
    solvers: Solvers

    def create_stream(self) -> object: ...

    def free(self, address: int) -> None:
        """Waits for queued work first. It never fails."""

    def activate(
        self, stream: object | None, allocate: Callable[[int], DeviceMemory]
    ) -> AbstractContextManager[None]:
        """Directs this thread's work to `stream`, and the allocations of `xp` to `allocate`.

        Failures leave it as `FatalGpuError` or `OutOfGpuMemoryError`, where they are those.
        """

    def malloc(self, nbytes: int) -> int | None:
        """An address aligned to 256 bytes, or `None` if the GPU is full."""

    def pinned(self, nbytes: int) -> Array:
        """Host bytes that the GPU can copy to and from on its own."""

    def compile(self, source: str) -> tuple[object, int]:
        """The kernel `run` of `source`, and the size of its machine code."""

    def launch(self, kernel: object, blocks: int, words: Array) -> None:
        """`words` are int64, and together make the kernel's one parameter."""

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Either may be on the host, whose memory is in use until the copy has been waited for."""

    def multiply(self, product: Product) -> None: ...

    def libraries(self) -> AbstractContextManager[None]:
        """Around calls of `xp` and `solvers`. Within it a library that is missing is a refusal."""

    def mark(self) -> Callable[[], None]:
        """A function that waits for what has been queued so far."""

    def synchronize(self) -> None: ...

    def wrap(
        self, memory: DeviceMemory, dtype: DType, shape: Shape, offset: int, strides: Shape
    ) -> Any:
        """An array of `xp`. The offset and strides are in bytes."""

    def adopt(self, array: Any) -> DeviceMemory:
        """The memory of a contiguous array of `xp`."""


class OutOfGpuMemoryError(Exception):
    """CUDA could not get memory for its own use: for a module, say, or a cuBLAS handle."""
