"""The dense work that is compared: each is written once for Gradwire and once for frameworks."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Workload:
    """`function(xp, **inputs)` is the same formula for a `Framework`.

    `target` is an op's name or a program. `outputs` are named as Gradwire names them, and so
    are the derivatives among `inputs`.
    """

    name: str
    target: str
    mode: str
    function: Callable[..., Any]
    inputs: Mapping[str, np.ndarray]
    outputs: tuple[str, ...]
    at_least: float
    near_copy: bool = False


def rosenbrock(xp: Any, x: Any) -> Any:
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def cross_entropy(xp: Any, x: Any, labels: Any) -> Any:
    return xp.cross_entropy(x, labels)


def physics_loss(xp: Any, x: Any, f: Any, w4: Any, **layers: Any) -> Any:
    def network(h: Any) -> Any:
        for layer in "123":
            h = xp.tanh(h @ layers[f"w{layer}"] + layers[f"b{layer}"])
        return h @ w4

    return ((xp.second_derivative(network, x) - f) ** 2).mean()


ROSENBROCK = "sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)"
CROSS_ENTROPY = "-mean(take_along_axis(log_softmax(x), labels[:, None], axis=1))"
PHYSICS = """
u = tanh(tanh(tanh(x @ w1 + b1) @ w2 + b2) @ w3 + b3) @ w4
mean((grad(grad(u, x), x) - f) ** 2)
"""


def workloads(scale: float) -> Iterator[Workload]:
    """`scale` multiplies the longest axis of each. The names stay those of the full size."""
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    def vectors(*names: str, size: int = 2**24) -> dict[str, np.ndarray]:
        return {name: normal(int(size * scale)) for name in names}

    yield Workload(
        "grad of maximum, 2²⁴",
        "maximum",
        "grad",
        lambda xp, x, y: xp.maximum(x, y),
        vectors("x", "y", "grad_out"),
        ("grad_x", "grad_y"),
        at_least=3,
        near_copy=True,
    )
    sides = vectors("x", "y", "grad_out", "grad_x_grad", "grad_y_grad")
    yield Workload(
        "double-grad of where, 2²⁴",
        "where",
        "double-grad",
        lambda xp, condition, x, y: xp.where(condition, x, y),
        sides | {"condition": normal(int(2**24 * scale)) > 0},
        ("grad_x", "grad_y", "grad_out_grad"),
        at_least=3,
        near_copy=True,
    )
    yield Workload(
        "double-grad of tanh, 2²⁴",
        "tanh",
        "double-grad",
        lambda xp, x: xp.tanh(x),
        vectors("x", "grad_out", "grad_x_grad"),
        ("grad_x", "grad_out_grad"),
        at_least=3,
    )
    rows = int(4096 * scale)
    for label, shape in [("[4096]", (4096,)), ("[4096, 1]", (rows, 1))]:
        yield Workload(
            f"grad of multiply, [4096, 4096] with {label}",
            "multiply",
            "grad",
            lambda xp, x, y: x * y,
            {"x": normal(rows, 4096), "y": normal(*shape), "grad_out": normal(rows, 4096)},
            ("grad_x", "grad_y"),
            at_least=1.5,
        )
    for label, mode, names, outputs in [
        ("value and grad", "grad", ["x"], ("out", "grad_x")),
        ("Hessian-vector product", "double-grad", ["x", "grad_x_grad"], ("grad_x",)),
    ]:
        inputs = vectors(*names, size=2**22)
        yield Workload(
            f"Rosenbrock {label}, 2²²", ROSENBROCK, mode, rosenbrock, inputs, outputs, 1.5
        )
    batch = int(8192 * scale)
    yield Workload(
        "cross-entropy value and grad, [8192, 1024]",
        CROSS_ENTROPY,
        "grad",
        cross_entropy,
        {"x": normal(batch, 1024), "labels": rng.integers(1024, size=batch)},
        ("out", "grad_x"),
        at_least=1.5,
    )
    weights = {"w1": normal(1, 64), "w2": normal(64, 64) / 8, "w3": normal(64, 64) / 8}
    weights |= {"w4": normal(64, 1) / 8} | {f"b{layer}": normal(64) for layer in "123"}
    yield Workload(
        "physics-informed network, 8192 points",
        PHYSICS,
        "grad",
        physics_loss,
        weights | {"x": normal(batch, 1), "f": normal(batch, 1)},
        ("out", *(f"grad_{name}" for name in weights)),
        at_least=1,
    )
