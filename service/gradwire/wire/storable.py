"""What was sent, as tensors that can be stored."""

from collections.abc import Mapping

import numpy as np

from gradwire.core.request import Argument
from gradwire.wire.budget import DEFAULT_LIMITS, Reading, Reserve, reserve_nothing
from gradwire.wire.elements import Items, typed_array
from gradwire.wire.forms import as_array
from gradwire.wire.members import split_member
from gradwire_ops.errors import InvalidRequestError, InvalidTensorError, blaming, quoted
from gradwire_ops.tensor.dense import Array, BareList, ShapeOnly
from gradwire_ops.tensor.dtypes import DType
from gradwire_ops.tensor.sparse import Sparse

_STEP = 1 << 14


def with_data(
    tensor: Argument, dtype: DType | None = None, reserve: Reserve = reserve_nothing
) -> Array | Sparse:
    """`dtype` is that of a bare list or number, which is otherwise float64."""
    if dtype is not None and isinstance(tensor, BareList | int | float):
        return _typed(tensor, dtype, reserve)
    has_entries = isinstance(tensor, Sparse) and not isinstance(tensor.values, ShapeOnly)
    found = tensor if isinstance(tensor, Sparse) and has_entries else as_array(tensor)
    if found is None:
        raise InvalidTensorError("send the tensor with its data, not a ref or only its shape")
    if dtype is not None and found.dtype != dtype:
        raise InvalidRequestError(
            f"dtype gives a bare list its type, and converts nothing: this tensor is {found.dtype}",
            "dtype",
        )
    return found


def bundle_with_data(
    members: Mapping[str, Argument], dtype: DType | None = None, reserve: Reserve = reserve_nothing
) -> dict[str, Array | Sparse]:
    """`dtype` is that of the members that have none."""
    tensors = {}
    for name, member in members.items():
        if split_member(name)[1]:  # The bundle could not be fetched as a file and put back.
            raise InvalidRequestError(
                f"in a file, {quoted(name)} would name a part of a sparse tensor; rename it", name
            )
        with blaming(name):
            is_bare = isinstance(member, BareList | int | float)
            tensors[name] = with_data(member, dtype if is_bare else None, reserve)
    return tensors


def _typed(bare: BareList | float, dtype: DType, reserve: Reserve) -> Array:
    """By the rules for the items of a list, so that no fraction is lost."""
    array = bare.array if isinstance(bare, BareList) else np.array(bare)
    slices = (array.flat[at : at + _STEP].tolist() for at in range(0, array.size, _STEP))
    return typed_array(Items(array.shape, slices), dtype, None, Reading(DEFAULT_LIMITS, reserve))
