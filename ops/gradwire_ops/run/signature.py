"""All of a call but its data: what tracing may know, and the key under which plans are cached."""

from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.errors import InvalidRequestError, InvalidTensorError
from gradwire_ops.program.steps import Program
from gradwire_ops.run.call import Call
from gradwire_ops.run.constants import frozen_constants
from gradwire_ops.sparsity.scheme import Scheme
from gradwire_ops.tensor import dtypes
from gradwire_ops.tensor.dense import BareList, DeviceArray, Shape
from gradwire_ops.tensor.dtypes import FLOAT64, INT64, DType
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import Input, TensorSpec, spec_of

MAX_TENSORS = 1024

_ARRAYS, _DENSE = frozenset([np.ndarray]), (np.ndarray, DeviceArray)
_DTYPE_AND_SHAPE = attrgetter("dtype", "shape")


class Sent(NamedTuple):
    """One input. `form` is `typed`, `list` or `number`; `literal` is an integer literal's value."""

    name: str
    form: str
    dtype: DType
    shape: Shape
    sparse: TensorSpec | None = None
    literal: int | None = None


class Signature(NamedTuple):
    target: Op | Program
    mode: str
    inputs: tuple[Sent, ...]
    attrs: tuple[tuple[str, Hashable], ...]
    outputs: tuple[str, ...] | None
    cast: str | None
    # As values 0.0 equals -0.0 and 1 equals True; as text they differ.
    attrs_text: str
    wrt: tuple[str, ...] | None
    layout: str | None
    vmap: tuple[tuple[str, ...], ...]
    supplied: frozenset[str]
    # These are the runtime's: the memory for a chunk of a matrix's passes, the sizes of derived
    # sparse patterns, and what a sparse matrix's pattern has led to.
    pass_bytes: int
    entry_counts: tuple[int, ...] = ()
    scheme: Scheme | None = None


def signature_of(call: Call, pass_bytes: int = 2**30) -> Signature:
    if len(call.inputs) > MAX_TENSORS:
        raise InvalidRequestError(
            f"the request has {len(call.inputs)} tensors; the limit is {MAX_TENSORS}", "inputs"
        )
    attrs: tuple[tuple[str, Hashable], ...]
    if not call.attrs:
        attrs = ()
    elif isinstance(call.target, Op):
        attrs = tuple(call.target.checked_attrs(call.attrs).items())
    else:
        attrs = frozen_constants(call.attrs)
    # In one order however they were sent, since the order of addition decides the last bit.
    inputs = tuple([_describe(name, call.inputs[name], call) for name in sorted(call.inputs)])
    outputs = None if call.outputs is None else tuple(call.outputs)
    wrt = None if call.wrt is None else tuple(call.wrt)
    asked = call.target, call.mode, inputs, attrs, outputs, call.cast, repr(attrs)
    options = wrt, call.layout, _levels(call.vmap), call.supplied
    return Signature(*asked, *options, pass_bytes, call.entry_counts)


def key_of(call: Call) -> Hashable:
    """It tells calls apart just as their signatures do, and is usually much quicker to make."""
    names = sorted(call.inputs)
    tensors = list(map(call.inputs.__getitem__, names))
    are_dense = _ARRAYS.issuperset(map(type, tensors)) or all(
        isinstance(x, _DENSE) for x in tensors
    )
    if call.attrs or call.vmap is not None or not are_dense:
        return signature_of(call)
    outputs = None if call.outputs is None else tuple(call.outputs)
    target = call.target.source if type(call.target) is Program else call.target
    wrt = None if call.wrt is None else tuple(call.wrt)
    specs = map(_DTYPE_AND_SHAPE, tensors)
    return target, call.mode, outputs, call.cast, wrt, call.layout, call.supplied, *names, *specs


def _levels(vmap: Sequence[Any] | None) -> tuple[tuple[str, ...], ...]:
    if vmap is None:
        return ()
    return (tuple(vmap),) if all(type(name) is str for name in vmap) else tuple(map(tuple, vmap))


def _describe(name: str, value: Input, call: Call) -> Sent:
    if isinstance(value, np.ndarray):
        return Sent(name, "typed", value.dtype, value.shape)
    if isinstance(value, BareList):
        return Sent(name, "list", value.array.dtype, value.array.shape)
    if isinstance(value, Sparse):
        return Sent(name, "typed", value.dtype, value.values.shape, spec_of(value))
    if isinstance(value, int | float):
        dtype = number_dtype(name, value)
        whole = isinstance(value, int) and _meets_integers(call)
        return Sent(name, "number", dtype, (), literal=int(value) if whole else None)
    return Sent(name, "typed", value.dtype, value.shape)


def number_dtype(name: str, number: float) -> DType:
    """The dtype that holds a bare number on its way in; it says nothing of its promotion."""
    if isinstance(number, int) and number.bit_length() > 1023:
        raise InvalidTensorError(f"{name} is too large for any dtype", f"inputs.{name}")
    return INT64 if isinstance(number, int) and dtypes.fits(number, INT64) else FLOAT64


def _meets_integers(call: Call) -> bool:
    """Only then does a whole number's value shape the graph, and so belong in the key."""
    if call.mode != "forward" or call.cast is not None or not isinstance(call.target, Op):
        return False
    indices = call.target.index_inputs
    return any(
        not isinstance(value, BareList | int | float) and value.dtype in dtypes.INTEGERS
        for name, value in call.inputs.items()
        if name not in indices
    )
