"""The protocol's names for dtypes. It has none for the complex ones."""

from gradwire_ops.errors import InvalidTensorError, quoted
from gradwire_ops.tensor import dtypes
from gradwire_ops.tensor.dtypes import DType

DATATYPES: dict[DType, str] = {
    dtypes.BOOL: "BOOL",
    **{dtype: dtypes.NAMES[dtype].upper() for dtype in dtypes.INTEGERS},
    dtypes.FLOAT16: "FP16",
    dtypes.BFLOAT16: "BF16",
    dtypes.FLOAT32: "FP32",
    dtypes.FLOAT64: "FP64",
}
_DTYPES = {name: dtype for dtype, name in DATATYPES.items()}


def parse_datatype(name: object) -> DType:
    if not isinstance(name, str) or name not in _DTYPES:
        raise InvalidTensorError(
            f"the datatype {quoted(name)} is not supported; use one of {', '.join(_DTYPES)}"
        )
    return _DTYPES[name]
