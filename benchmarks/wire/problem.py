"""The work in every row: the gradient of `maximum`. Peers import it too, so it needs only NumPy."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Tensors: TypeAlias = Mapping[str, NDArray[np.float32]]

INPUTS = ("x", "y", "grad_out")
OUTPUTS = ("grad_x", "grad_y")


def make_inputs(size: int) -> Tensors:
    rng = np.random.default_rng(0)
    x, y, grad_out = (rng.standard_normal(size, np.float32) for _ in INPUTS)
    y[::17] = x[::17]  # Ties, so that agreement covers them.
    return {"x": x, "y": y, "grad_out": grad_out}


def gradients(inputs: Tensors) -> Tensors:
    x, y, grad_out = (inputs[name] for name in INPUTS)
    tied = np.where(x == y, grad_out / 2, 0)
    return {"grad_x": np.where(x > y, grad_out, tied), "grad_y": np.where(y > x, grad_out, tied)}


def check(inputs: Tensors, outputs: Tensors) -> None:
    for name, expected in gradients(inputs).items():
        np.testing.assert_array_equal(outputs[name], expected, name, strict=True)
