"""Dense values other than plain arrays, and the checks that every shape must pass."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from typing import Any, TypeAlias

from numpy.typing import NDArray

from gradwire_ops.errors import InvalidTensorError, quoted
from gradwire_ops.tensor.dtypes import DType

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

MAX_RANK = 16
MAX_EXTENT = 2**63 - 1
# NumPy refuses a shape, even an empty one, whose nonzero extents overflow a byte count.
MAX_DENSE_SIZE = 2**58


@dataclass(frozen=True, slots=True)
class ShapeOnly:
    """A tensor whose values were not sent."""

    dtype: DType
    shape: Shape

    def __post_init__(self) -> None:
        check_dense_shape(self.shape)


@dataclass(frozen=True, slots=True, eq=False)
class BareList:
    """Numbers sent as a list with no dtype: `float64`, unless they are used as indices.

    `array` is `int64` where every item was written as an integer that fits, else `float64`.
    """

    array: Array


class DeviceArray(ABC):
    """A dense, contiguous, immutable array in a GPU's memory."""

    dtype: DType
    shape: Shape
    device: str

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @abstractmethod
    def to_host(self) -> Array: ...

    @abstractmethod
    def __getitem__(self, first_rows: slice) -> "DeviceArray":
        """Only `[:n]`, which trims a sparse result's values to its real number of entries."""


def checked_shape(shape: object) -> Shape:
    """`shape` as a tuple, if it is a list of extents within the limits."""
    if not isinstance(shape, list | tuple):
        raise InvalidTensorError(f"a shape is a list of whole numbers, not {quoted(shape)}")
    if len(shape) > MAX_RANK:
        raise InvalidTensorError(f"rank {len(shape)} is above the limit of {MAX_RANK}")
    for extent in shape:
        if type(extent) is not int or not 0 <= extent <= MAX_EXTENT:
            raise InvalidTensorError(
                f"shape {quoted(list(shape))} has the extent {quoted(extent)}; "
                "each must be a whole number from 0 to 2**63 - 1"
            )
    return tuple(shape)


def reduced_shape(shape: Shape, axes: Iterable[int]) -> Shape:
    gone = set(axes)
    return tuple(1 if axis in gone else extent for axis, extent in enumerate(shape))


def is_addressable(shape: Shape) -> bool:
    return prod(filter(None, shape)) <= MAX_DENSE_SIZE


def check_dense_shape(shape: object) -> Shape:
    """As `checked_shape`, for a tensor that stores every element."""
    extents = checked_shape(shape)
    if not is_addressable(extents):
        raise InvalidTensorError(f"shape {list(extents)} is too large for a dense tensor")
    return extents


def row_major(shape: Shape) -> tuple[int, ...]:
    """Its strides, in elements."""
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
