"""`gradwire.from_onnx`."""

from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from gradwire.client.errors import public_errors
from gradwire_ops.tensor.dense import Array


def from_onnx(model: str | PathLike[str] | Any) -> tuple[str, dict[str, Array]]:
    """An ONNX model, by its path or as a `ModelProto`, as a program's source and its weights.

    The weights are inputs of the program: send them with each call, or once with `put_bundle`.
    A model that cannot be converted raises `RequestError`, which lists all that stands in the way.
    """
    if find_spec("onnx") is None:
        raise ImportError(
            'converting needs ONNX; in the project\'s folder, run: pip install ".[onnx]"'
        )
    from onnx import ModelProto

    from gradwire.onnx.loading import read_model
    from gradwire.onnx.writing import write_program

    with public_errors():
        if isinstance(model, ModelProto):
            return write_program(model, None)
        file = Path(model)
        return write_program(read_model(file), file.parent)
