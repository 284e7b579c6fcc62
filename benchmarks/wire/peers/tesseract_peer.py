"""Tesseract, with base64 arrays. Its other binary form, binref, needs a disk that both share.

This file is also the `tesseract_api.py` that its runtime loads.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import numpy as np
from pydantic import BaseModel
from tesseract_core.runtime import Array, Differentiable, Float32

from benchmarks.wire.problem import Tensors, gradients
from benchmarks.wire.processes import HOST

Vector = Differentiable[Array[(None,), Float32]]


class InputSchema(BaseModel):
    x: Vector
    y: Vector


class OutputSchema(BaseModel):
    out: Vector


def apply(inputs: InputSchema) -> OutputSchema:
    return OutputSchema(out=np.maximum(inputs.x, inputs.y))


def vector_jacobian_product(
    inputs: InputSchema, vjp_inputs: set[str], vjp_outputs: set[str], cotangent_vector: Tensors
) -> Tensors:
    found = gradients({"x": inputs.x, "y": inputs.y, "grad_out": cotangent_vector["out"]})
    return {name: found[f"grad_{name}"] for name in vjp_inputs}


def serve(port: int) -> NoReturn:
    runtime = Path(sys.executable).with_name("tesseract-runtime")
    settings = {"TESSERACT_API_PATH": __file__, "TESSERACT_OUTPUT_FORMAT": "json+base64"}
    command = [runtime, "serve", "--host", HOST, "--port", str(port)]
    os.execve(runtime, command, os.environ | settings)


def connect(port: int) -> Callable[[Tensors], Tensors]:
    from tesseract_core import Tesseract

    tesseract = Tesseract.from_url(f"http://{HOST}:{port}")

    def call(inputs: Tensors) -> Tensors:
        found = tesseract.vector_jacobian_product(
            {"x": inputs["x"], "y": inputs["y"]}, ["x", "y"], ["out"], {"out": inputs["grad_out"]}
        )
        return {f"grad_{name}": gradient for name, gradient in found.items()}

    return call
