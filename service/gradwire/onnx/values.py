"""What the converter knows of each value in a graph."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeAlias

import numpy as np
import onnx

from gradwire.onnx.errors import UnconvertibleError
from gradwire.onnx.loading import Proto, dtype_of
from gradwire.onnx.numbers import Formula, declared
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.dtypes import NAMES, DType

Extents: TypeAlias = tuple[int | None, ...]

# Of a larger tensor, the elements are not followed.
MOST_FOLLOWED = 256


@dataclass(frozen=True)
class Type:
    """An extent of None is dynamic, and so is the rank if there is no `shape`."""

    dtype: DType
    shape: Extents | None = None
    is_list: bool = False

    @classmethod
    def of(cls, proto: Proto) -> "Type":
        kind = proto.WhichOneof("value")
        if kind == "sequence_type":
            return replace(cls.of(proto.sequence_type.elem_type), is_list=True)
        if kind != "tensor_type":
            raise UnconvertibleError(f"Gradwire has no values of the kind {kind or 'left unsaid'}")
        tensor = proto.tensor_type
        given = ((x.HasField("dim_value"), x.dim_value) for x in tensor.shape.dim)
        shape = tuple(extent if has and extent >= 0 else None for has, extent in given)
        return cls(dtype_of(tensor.elem_type), shape if tensor.HasField("shape") else None)

    def proto(self) -> Proto:
        code = onnx.helper.np_dtype_to_tensor_dtype(self.dtype)
        tensor = onnx.helper.make_tensor_type_proto(code, self.shape)
        return onnx.helper.make_sequence_type_proto(tensor) if self.is_list else tensor

    def common_with(self, other: "Type") -> "Type":
        if self.shape is None or other.shape is None or len(self.shape) != len(other.shape):
            return replace(self, shape=None)
        pairs = zip(self.shape, other.shape, strict=True)
        return replace(self, shape=tuple(a if a == b else None for a, b in pairs))

    def with_rank_only(self) -> "Type":
        return replace(self, shape=self.shape and (None,) * len(self.shape))


@dataclass(frozen=True)
class Known:
    """A small tensor's elements, each a `Number`, for where a program needs constants.

    Those that are not `firm` are used only where nothing else will do: they rest on weights, which
    then stay as they are, or on the `inputs`, which then have to be sent as constants.
    """

    elements: Array
    is_firm: bool = True
    inputs: frozenset[str] = frozenset()

    @classmethod
    def of(cls, array: Array, is_firm: bool = True) -> "Known | None":
        is_followed = is_few(array.shape) and array.dtype.kind != "c"
        return cls(objects(array.tolist()).reshape(array.shape), is_firm) if is_followed else None

    @classmethod
    def derived(cls, elements: Array, sources: Iterable["Known"]) -> "Known":
        sources = list(sources)
        inputs = frozenset[str]().union(*(source.inputs for source in sources))
        return cls(elements, all(source.is_firm for source in sources), inputs)

    @property
    def is_literal(self) -> bool:
        return not any(isinstance(element, Formula) for element in self.elements.flat)

    def declared(self) -> list[Any] | None:
        """The elements in a flat list, if the model's declared shapes settle them all."""
        values = list(map(declared, self.elements.flat))
        return None if None in values else values


@dataclass(frozen=True)
class Value:
    """`name` is its variable in the program. One with `problems` could not be converted."""

    name: str
    type: Type
    known: Known | None = None
    problems: frozenset[str] = frozenset()
    shape_of: str | None = None  # If it is a tensor's whole shape, which needs no known rank.

    @classmethod
    def failed(cls, problems: Iterable[str]) -> "Value":
        return cls("", Type(np.dtype(bool)), problems=frozenset(problems))

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def firm(self) -> Known | None:
        return self.known if self.known is not None and self.known.is_firm else None

    @property
    def rank(self) -> int:
        if self.type.shape is None:
            raise UnconvertibleError("the rank of an input cannot be inferred")
        return len(self.type.shape)

    def extent(self, axis: int) -> Formula:
        given = self.type.shape[axis] if self.type.shape is not None else None
        return Formula(f"{self.name}.shape[{axis}]", given, is_natural=True)

    def __str__(self) -> str:
        return self.name


def is_few(shape: Iterable[int]) -> bool:
    """Even an empty tensor has a list for each row."""
    return prod(max(int(extent), 1) for extent in shape) <= MOST_FOLLOWED


def objects(items: Any) -> Array:
    return np.array(items, object)


def dtype_text(dtype: DType) -> str:
    return f'"{NAMES[dtype]}"'
