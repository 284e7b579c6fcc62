"""Requests that run as they are, in this order. The tests send each one."""

from typing import Any, NamedTuple


class Example(NamedTuple):
    summary: str
    path: dict[str, str]
    body: Any


_CSR = {"layout": "csr", "shape": [2, 3], "crow_indices": [0, 2, 3], "col_indices": [0, 2, 1]}
_X, _Y = {"dtype": "float32", "data": [1, 2]}, {"dtype": "float32", "data": [3, 4]}
_FIT = {"x": [[1, 0], [0, 2]], "w": [1, 1], "y": [0, 0]}

OPS = {
    "maximum": Example(
        "maximum, grad: a tie is split",
        {"op": "maximum", "mode": "grad"},
        {"inputs": {"x": [1, 5, 3], "y": [2, 4, 3], "grad_out": [10, 20, 30]}},
    ),
    "multiply": Example(
        "multiply, double-grad, in float32",
        {"op": "multiply", "mode": "double-grad"},
        {"inputs": {"x": _X, "y": _Y, "grad_x_grad": [1, 10]}},
    ),
    "sparse": Example(
        "sum, grad: the rows of a CSR matrix",
        {"op": "sum", "mode": "grad"},
        {"attrs": {"axis": 1}, "inputs": {"x": _CSR | {"values": [1, 2, 3]}, "grad_out": [10, 20]}},
    ),
}

EVAL = {
    "guarded": Example(
        "grad: the branch not taken gives 0, not NaN",
        {"mode": "grad"},
        {"program": "sum(where(x > 0, sqrt(x), 0))", "inputs": {"x": [-1, 4]}},
    ),
    "value": Example(
        "grad: a loss and its gradient in one call",
        {"mode": "grad"},
        {"program": "loss = mean((x @ w - y) ** 2)", "inputs": _FIT, "outputs": ["loss", "grad_w"]},
    ),
    "hessian": Example(
        "double-grad: a Hessian-vector product",
        {"mode": "double-grad"},
        {
            "program": "sum(x ** 3)",
            "inputs": {"x": [1, 2], "grad_x_grad": [1, 1]},
            "outputs": ["grad_x"],
        },
    ),
}

PUT = {"weights": Example("A float32 vector", {"name": "w"}, _X)}
BUNDLE = {"layer": Example("Two members", {"name": "layer"}, {"weight": [[1, 2]], "bias": [0]})}
CASES = {"program": "sum(x * x)", "inputs": {"x": {"dtype": "float32", "shape": [2, 3]}}}

MODEL = "maximum.grad"
INFER = {
    "parameters": {"ties": "x"},
    "inputs": [
        {"name": "x", "datatype": "FP32", "shape": [3], "data": [1, 5, 3]},
        {"name": "y", "datatype": "FP32", "shape": [3], "data": [2, 4, 3]},
    ],
}
