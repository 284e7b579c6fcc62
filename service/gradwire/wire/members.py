"""Tensors as the named arrays of an npz or safetensors file, or of an inference request."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np

from gradwire.core.members import EXPECT_PREFIX
from gradwire.core.request import Member
from gradwire.wire.arrays import host_array, sparse_fields
from gradwire.wire.budget import Reading
from gradwire.wire.forms import INDEX_FIELDS, make_sparse, reserve_indices
from gradwire_ops.errors import InvalidTensorError, blaming
from gradwire_ops.tensor.dense import MAX_RANK, Array, Shape, ShapeOnly, checked_shape
from gradwire_ops.tensor.dtypes import INT64, INTEGERS
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import Tensor

Dense = TypeVar("Dense", bound=Array | ShapeOnly)

MOST_MEMBERS_A_TENSOR = 4
_SUFFIXES = ("shape", "values", *INDEX_FIELDS["coo"], *INDEX_FIELDS["csr"])


def field_of(name: str) -> str:
    """The request field that a form's part fills."""
    return name if name.startswith(EXPECT_PREFIX) else f"inputs.{name}"


def by_field(tensors: Mapping[str, object]) -> dict[str, Any]:
    """A form's parts, sorted into the request's `inputs` and `expect`."""
    fields: dict[str, Any] = {}
    for name, tensor in tensors.items():
        field = "expect" if name.startswith(EXPECT_PREFIX) else "inputs"
        fields.setdefault(field, {})[name.removeprefix(EXPECT_PREFIX)] = tensor
    return fields


def split_member(member: str) -> tuple[str, str]:
    """The tensor that a member belongs to, and which field of it it is: none, if it is dense."""
    name, _, suffix = member.rpartition(".")
    if not name or suffix not in _SUFFIXES or f"{name}." == EXPECT_PREFIX:
        return member, ""
    return name, suffix


def gather(arrays: Mapping[str, Dense], reading: Reading) -> dict[str, Dense | Sparse]:
    """Each sparse tensor's `NAME.field` arrays become one tensor called NAME."""
    tensors = {}
    for name, group in _groups(arrays).items():
        with blaming(field_of(name)):
            tensors[name] = _joined(name, {key: arrays[group[key]] for key in group}, reading)
    return tensors


def gather_unread(arrays: Mapping[str, Member], reading: Reading) -> dict[str, Member]:
    """As `gather`, for arrays that are not read until their tensor is."""

    def read(name: str, group: Mapping[str, str]) -> Array | Sparse:
        reading.count_tensors(1)
        return _joined(
            name, {key: cast(Array, arrays[group[key]].read()) for key in group}, reading
        )

    return {
        name: Member(partial(read, name, group), sum(arrays[x].nbytes for x in group.values()))
        for name, group in _groups(arrays).items()
    }


def _groups(members: Iterable[str]) -> dict[str, dict[str, str]]:
    groups: dict[str, dict[str, str]] = {}
    for member in members:
        name, suffix = split_member(member)
        groups.setdefault(name, {})[suffix] = member
    return groups


def _joined(name: str, fields: Mapping[str, Dense], reading: Reading) -> Dense | Sparse:
    return fields[""] if fields.keys() == {""} else _sparse(name, fields, reading)


def spread(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    members: dict[str, Array] = {}
    for name, tensor in tensors.items():
        if isinstance(tensor, Sparse):
            fields = {"shape": np.array(tensor.shape, INT64), **sparse_fields(tensor)}
            members |= {f"{name}.{suffix}": array for suffix, array in fields.items()}
        else:
            members[name] = host_array(tensor)
    return members


def shape_member(array: Array) -> Shape:
    if array.ndim != 1 or array.size > MAX_RANK or (array.size and array.dtype not in INTEGERS):
        raise InvalidTensorError(
            f"the shape member must be a vector of up to {MAX_RANK} integers, "
            f"not {array.dtype} of shape {list(array.shape)}"
        )
    return checked_shape(array.tolist())


def _sparse(name: str, fields: Mapping[str, Array | ShapeOnly], reading: Reading) -> Sparse:
    for index_fields in INDEX_FIELDS.values():
        if fields.keys() == {"shape", "values", *index_fields}:
            shape, *indices = (_with_data(fields, suffix) for suffix in ("shape", *index_fields))
            reserve_indices(indices, reading)
            return make_sparse(shape_member(shape), indices, fields["values"])
    found = ", ".join(f"{name}.{suffix}" if suffix else name for suffix in fields)
    raise InvalidTensorError(
        "a sparse tensor is the members NAME.shape, NAME.values and either NAME.indices or "
        f"NAME.crow_indices with NAME.col_indices, but the members are {found}"
    )


def _with_data(fields: Mapping[str, Array | ShapeOnly], suffix: str) -> Array:
    member = fields[suffix]
    if isinstance(member, ShapeOnly):
        raise InvalidTensorError(f"the {suffix} member needs its data; only values may go without")
    return member
