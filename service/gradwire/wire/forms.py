"""The forms in which JSON and msgpack write a tensor."""

from collections.abc import Collection

import numpy as np
from msgspec import Raw

from gradwire.core.request import Argument, Ref
from gradwire.wire.arrays import file_dtype, view_array
from gradwire.wire.budget import Reading, check_name
from gradwire.wire.elements import EXACT_IN_A_FLOAT, Items, bare_array, bare_scalar, typed_array
from gradwire.wire.files import npy
from gradwire.wire.json.reader import JSON
from gradwire.wire.syntax import Syntax
from gradwire_ops.errors import InvalidTensorError, RefusalError, quoted, unknown_name
from gradwire_ops.tensor import dtypes, sparse
from gradwire_ops.tensor.dense import Array, BareList, ShapeOnly, check_dense_shape, checked_shape

INDEX_FIELDS = {"coo": ("indices",), "csr": ("crow_indices", "col_indices")}
_DENSE_KEYS = ("dtype", "shape", "data", "data_base64", "layout")
_MOST_KEYS = 64


def read_tensor(syntax: Syntax, raw: Raw, reading: Reading, *, nested: bool = False) -> Argument:
    """`nested` says that it is a field of a sparse tensor, and so cannot be sparse itself."""
    plain = syntax.plain_dense(raw, reading)
    if plain is not None:
        return plain
    kind = syntax.kind(raw)
    if kind == "list":
        return bare_array(syntax.items(raw, reading), reading)
    if kind == "bytes":
        return npy.read(syntax.binary(raw, reading), reading)
    if kind != "map":
        return bare_scalar(syntax.value(raw))
    fields = syntax.members(raw, _MOST_KEYS)
    if "ref" in fields:
        return _ref(syntax, fields)
    if syntax is not JSON and ("nd" in fields or "complex" in fields):
        return _msgpack_numpy(syntax, fields, reading)
    layout = syntax.scalar(fields["layout"]) if "layout" in fields else "dense"
    if layout == "dense":
        return _dense(syntax, fields, reading)
    if nested:
        raise InvalidTensorError("it must be a dense tensor")
    if not isinstance(layout, str) or layout not in INDEX_FIELDS:
        raise InvalidTensorError(f"layout is 'coo', 'csr' or 'dense', not {quoted(layout)}")
    return _sparse(syntax, fields, layout, reading)


def as_array(value: Argument) -> Array | None:
    """A dense tensor, bare list or bare number as an array. None for every other form."""
    if isinstance(value, BareList):
        return value.array.astype(dtypes.FLOAT64, copy=False)
    if isinstance(value, int | float):
        return np.array(float(value))
    return value if isinstance(value, np.ndarray) else None


def make_sparse(shape: object, indices: list[Array], values: Array | ShapeOnly) -> sparse.Sparse:
    """COO from one index array, CSR from two."""
    if len(indices) == 1:
        return sparse.coo(shape, indices[0], values)
    return sparse.csr(shape, indices[0], indices[1], values)


def reserve_indices(indices: list[Array], reading: Reading) -> None:
    """Index arrays are used as they are only if contiguous, and all int32 or all int64."""
    kinds = {array.dtype for array in indices}
    usable = kinds in ({dtypes.INT32}, {dtypes.INT64})
    if not (usable and all(array.flags.c_contiguous for array in indices)):
        reading.reserve(sum(array.size for array in indices) * dtypes.INT64.itemsize)


def _check_keys(
    form: str, fields: Collection[str], allowed: Collection[str], required: Collection[str]
) -> None:
    for key in fields:
        if key not in allowed:
            raise InvalidTensorError(f"{form}: {unknown_name('key', key, allowed)}")
    for key in required:
        if key not in fields:
            raise InvalidTensorError(f"{form} needs the key {key!r}")


def read_shape(syntax: Syntax, raw: Raw) -> object:
    """Languages whose every number is a float write an extent as 2.0, and MATLAB [2] as 2."""
    shape = syntax.value(raw)
    shape = [shape] if type(shape) in (int, float) else shape
    if not isinstance(shape, list):
        return shape
    exact = [type(n) is float and n.is_integer() and n < EXACT_IN_A_FLOAT for n in shape]
    return [int(n) if whole else n for n, whole in zip(shape, exact, strict=True)]


def _ref(syntax: Syntax, fields: dict[str, Raw]) -> Ref:
    # What a reply says of a stored output can be sent back as it is.
    described = ("dtype", "shape") if fields.keys() >= {"dtype", "shape"} else ()
    _check_keys("a stored tensor", fields, ["ref", "if_version", "version", *described], ())
    name = syntax.scalar(fields["ref"])
    if not isinstance(name, str):
        raise InvalidTensorError(f"ref is the name of a stored tensor, not {quoted(name)}")
    if "if_version" not in fields:
        return Ref(check_name(name))
    # Not even null: a caller that failed to read a version would overwrite unawares.
    if not isinstance(version := syntax.scalar(fields["if_version"]), str):
        raise InvalidTensorError(f"if_version is a version's string, not {quoted(version)}")
    return Ref(check_name(name), if_version=version)


def _dense(syntax: Syntax, fields: dict[str, Raw], reading: Reading) -> Array | ShapeOnly:
    if "layout" not in fields and "values" in fields and "dtype" not in fields:
        raise InvalidTensorError("a sparse tensor needs the key 'layout': 'coo' or 'csr'")
    _check_keys("a dense tensor", fields, _DENSE_KEYS, ["dtype"])
    dtype = dtypes.parse_dtype(syntax.scalar(fields["dtype"]))
    shape = check_dense_shape(read_shape(syntax, fields["shape"])) if "shape" in fields else None
    data = fields.get("data")
    if "data_base64" in fields:
        if data is not None:
            raise InvalidTensorError("give data or data_base64, not both")
        data = syntax.unboxed(fields["data_base64"])
        if syntax is not JSON or syntax.kind(data) != "string":
            raise InvalidTensorError("data_base64 is a JSON string; in msgpack, send data as bin")
    elif data is not None and syntax.kind(data) != "bytes":
        hint = "base64 goes in data_base64" if syntax is JSON else "bytes must be packed as bin"
        items = read_items(syntax, data, reading, hint)
        return typed_array(items, dtypes.native(dtype), shape, reading)
    if shape is None:
        raise InvalidTensorError("a dense tensor needs the key 'shape', unless its data is a list")
    if data is None:
        return ShapeOnly(dtypes.native(dtype), shape)
    return view_array(syntax.binary(data, reading), dtype, shape, reading)


def read_items(syntax: Syntax, data: Raw, reading: Reading, hint: str) -> Items:
    """A tensor's `data` as numbers. `hint` tells one who sent text where bytes should go."""
    kind = syntax.kind(data)
    if kind == "list":
        return syntax.items(data, reading)
    # One number, as `tolist` gives for a 0-d array.
    if kind == "scalar" or (kind == "string" and len(data) <= len('"-Infinity"')):
        return Items((), [[syntax.value(data)]])
    raise InvalidTensorError(f"data must be a list of numbers, but it is a {kind}; {hint}")


def _sparse(syntax: Syntax, fields: dict[str, Raw], layout: str, reading: Reading) -> sparse.Sparse:
    keys = ("layout", "shape", *INDEX_FIELDS[layout], "values")
    _check_keys(f"a {layout.upper()} tensor", fields, keys, keys)
    shape = read_shape(syntax, fields["shape"])
    name = ""
    try:
        indices = []
        for name in INDEX_FIELDS[layout]:
            indices.append(_indices(syntax, fields[name], reading))
        name = "values"
        values = read_tensor(syntax, fields[name], reading, nested=True)
        values = np.array([float(values)]) if isinstance(values, int | float) else values
        values = values if isinstance(values, ShapeOnly) else _with_data(values)
    except RefusalError as error:
        error.detail = f"{name}: {error.detail}"
        raise
    if layout == "coo" and indices[0].ndim == 1 and values.shape[:1] == (1,):
        indices[0] = indices[0][:, np.newaxis]  # MATLAB writes each axis's one index as a scalar.
    no_entries = layout == "coo" and indices[0].shape[1:] == values.shape == (0,)
    if no_entries and isinstance(values, np.ndarray):
        # An empty list cannot show the dense axes that follow its 0.
        dense_axes = checked_shape(shape)[len(indices[0]) :]
        values = values.reshape(check_dense_shape((0, *dense_axes)))
    reserve_indices(indices, reading)
    return make_sparse(shape, indices, values)


def _indices(syntax: Syntax, raw: Raw, reading: Reading) -> Array:
    if syntax.kind(raw) in ("list", "scalar"):
        return np.atleast_1d(
            typed_array(read_items(syntax, raw, reading, ""), dtypes.INT64, None, reading)
        )
    return _with_data(read_tensor(syntax, raw, reading, nested=True))


def _with_data(value: Argument) -> Array:
    array = as_array(value)
    if array is None:
        raise InvalidTensorError("it must be a list, or a dense tensor with its data")
    return array


def _msgpack_numpy(syntax: Syntax, fields: dict[str, Raw], reading: Reading) -> Array:
    """The package's own decoder unpickles, so its maps are read here."""
    reading.saw_msgpack_numpy = True
    if "complex" in fields:
        _check_keys("a msgpack-numpy number", fields, ("complex", "data"), ["data"])
        text = syntax.value(fields["data"])
        try:
            return np.array(complex(text))
        except (TypeError, ValueError):
            raise InvalidTensorError(f"{quoted(text)} is not a complex number") from None
    is_array = syntax.value(fields["nd"]) is True
    required = ("type", "data", "shape") if is_array else ("type", "data")
    _check_keys("a msgpack-numpy map", fields, ("nd", "kind", *required), required)
    pickled = "kind" in fields and syntax.value(fields["kind"]) in (b"O", "O")
    dtype = file_dtype("O" if pickled else syntax.value(fields["type"]), reading)
    shape = check_dense_shape(syntax.value(fields["shape"])) if is_array else ()
    if syntax.kind(fields["data"]) != "bytes":
        raise InvalidTensorError("a msgpack-numpy map's data must be bin: set use_bin_type=True")
    return view_array(syntax.binary(fields["data"], reading), dtype, shape, reading)
