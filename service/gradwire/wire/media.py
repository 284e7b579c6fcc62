"""The encodings, and a body ready to be sent."""

from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

Buffer: TypeAlias = bytes | memoryview


class Encoding(Enum):
    JSON = "JSON"
    MSGPACK = "msgpack"
    # msgpack in which dense tensors are the maps that the msgpack-numpy package writes.
    MSGPACK_NUMPY = "msgpack-numpy"
    MULTIPART = "multipart"
    NPY = "npy"
    NPZ = "npz"
    SAFETENSORS = "safetensors"


@dataclass(frozen=True, slots=True)
class Body:
    """`buffers` are flat bytes, to be sent in order. Large ones are views of the tensors."""

    content_type: str
    buffers: list[Buffer]
    length: int
