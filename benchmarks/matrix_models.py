"""Problems whose whole Jacobian or Hessian is wanted, each beside the same in JAX or CasADi."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import casadi
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.loop_models import RUNGE_KUTTA_STEP, advance
from benchmarks.small_models import HIERARCHICAL, hierarchical


@dataclass(frozen=True)
class MatrixModel:
    """The matrix is that of `function(**parameters, **data)`, by all the `parameters`.

    CasADi's function is given each parameter with its last axis first, as columns of symbols.
    """

    name: str
    mode: str
    program: str
    function: Callable[..., Any]
    parameters: Mapping[str, np.ndarray]
    data: Mapping[str, np.ndarray] = field(default_factory=dict)


PATH = f"""{RUNGE_KUTTA_STEP}
out = zeros((1000, 2))
for i in range(1000):
    u = advance(u, p)
    out[i] = u
return out
"""


def path(u: Any, p: Any) -> Any:
    return lax.scan(lambda u, _: (advance(u, p),) * 2, u, length=1000)[1]


NETWORK = "tanh(tanh(x @ w1 + b1) @ w2 + b2) @ w3 + b3"


def network(w1: Any, b1: Any, w2: Any, b2: Any, w3: Any, b3: Any, x: Any) -> Any:
    return jnp.tanh(jnp.tanh(x @ w1 + b1) @ w2 + b2) @ w3 + b3


def dense_models() -> Iterator[MatrixModel]:
    rng = np.random.default_rng(0)

    def normal(**shapes: Any) -> dict[str, np.ndarray]:
        return {name: np.asarray(rng.normal(0, 0.5, shape)) for name, shape in shapes.items()}

    fitted = normal(a=27, b=27, mu=2, log_tau=2, log_sigma=())
    data = normal(x=1000, y=1000) | {"group": rng.integers(0, 27, 1000)}
    name = "Hessian of varying slopes, 59 parameters, 1,000 points"
    yield MatrixModel(name, "hessian", HIERARCHICAL, hierarchical, fitted, data)

    start = {"u": np.array([2.0, 1.0]), "p": np.array([1.1, 0.4, 0.4, 0.1])}
    yield MatrixModel(
        "Jacobian of a path of 1,000 Runge-Kutta steps", "jacobian", PATH, path, start
    )

    fitted = normal(w1=(8, 32), b1=32, w2=(32, 32), b2=32, w3=(32, 3), b3=3)
    name = "Jacobian of a network at 32 points, by its 1,443 weights"
    yield MatrixModel(name, "jacobian", NETWORK, network, fitted, normal(x=(32, 8)))


def rosenbrock(size: int, rng: np.random.Generator) -> MatrixModel:
    return MatrixModel(
        f"Hessian of chained Rosenbrock, {size:,} variables",
        "hessian",
        "sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)",
        lambda x: casadi.sum1(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2),
        {"x": rng.uniform(-1, 1, size)},
    )


STENCIL = """
c = u[1:-1, 1:-1]
u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * c + 0.01 * exp(c) * c
"""


def stencil(size: int, rng: np.random.Generator) -> MatrixModel:
    def function(u: Any) -> Any:
        c = u[1:-1, 1:-1]
        around = u[1:-1, 2:] + u[1:-1, :-2] + u[2:, 1:-1] + u[:-2, 1:-1]
        return around - 4 * c + 0.01 * casadi.exp(c) * c

    width = round(size**0.5)
    name = f"Jacobian of a nonlinear stencil, {width:,} × {width:,}"
    return MatrixModel(name, "jacobian", STENCIL, function, {"u": rng.random((width, width))})


SPRINGS = """
d = x[i] - x[j]
sum(stiffness * (sqrt(sum(d * d, axis=1)) - 1) ** 2)
"""


def springs(size: int, rng: np.random.Generator) -> MatrixModel:
    def function(x: Any, i: np.ndarray, j: np.ndarray, stiffness: np.ndarray) -> Any:
        d = x[:, i.tolist()] - x[:, j.tolist()]
        return casadi.dot(casadi.DM(stiffness).T, (casadi.sqrt(casadi.sum1(d * d)) - 1) ** 2)

    i = rng.integers(0, size, 5 * size)
    edges = {"i": i, "j": (i + rng.integers(1, size, len(i))) % size}
    return MatrixModel(
        f"Hessian of springs on {len(i):,} random edges, {size:,} points in space",
        "hessian",
        SPRINGS,
        function,
        {"x": rng.normal(size=(size, 3))},
        edges | {"stiffness": rng.uniform(1, 2, len(i))},
    )


REPROJECTION = """
def cross(a, b):
    return stack([a[k - 2] * b[k - 1] - a[k - 1] * b[k - 2] for k in range(3)])

def error(c, p, seen):
    angle = sqrt(sum(c[:3] ** 2))
    axis = c[:3] / angle
    q = p * cos(angle) + cross(axis, p) * sin(angle) + axis * sum(axis * p) * (1 - cos(angle))
    q = q + c[3:6]
    flat = -q[:2] / q[2]
    r = sum(flat ** 2)
    return c[6] * (1 + r * (c[7] + r * c[8])) * flat - seen

vmap(error)(cameras[camera], points[point], seen)
"""


def _reprojection(cameras: Any, points: Any, camera: Any, point: Any, seen: Any) -> Any:
    def each(row: Any, count: int) -> Any:
        return casadi.repmat(row, count, 1)

    c, p = cameras[:, camera.tolist()], points[:, point.tolist()]
    angle = casadi.sqrt(casadi.sum1(c[:3, :] ** 2))
    axis, cosine = c[:3, :] / each(angle, 3), casadi.cos(angle)
    q = p * each(cosine, 3) + casadi.cross(axis, p, 1) * each(casadi.sin(angle), 3)
    q += axis * each(casadi.sum1(axis * p) * (1 - cosine), 3) + c[3:6, :]
    flat = -q[:2, :] / each(q[2, :], 2)
    r = casadi.sum1(flat**2)
    return each(c[6, :] * (1 + r * (c[7, :] + r * c[8, :])), 2) * flat - seen.T


def reprojection(size: int, rng: np.random.Generator) -> MatrixModel:
    cameras, point = size // 200, np.repeat(np.arange(size), 5)
    lenses = rng.uniform(0.1, 0.5, (cameras, 9)) + np.array([0, 0, 0, 0, 0, -10, 500, 0, 0])
    seen = {"camera": rng.integers(0, cameras, len(point)), "point": point}
    return MatrixModel(
        f"Jacobian of {len(point):,} reprojections, {cameras:,} cameras and {size:,} points",
        "jacobian",
        REPROJECTION,
        _reprojection,
        {"cameras": lenses, "points": rng.normal(size=(size, 3))},
        seen | {"seen": rng.normal(size=(len(point), 2))},
    )


Maker = Callable[[int, np.random.Generator], MatrixModel]
# Each with its size.
SPARSE: list[tuple[Maker, int]] = [
    (rosenbrock, 1_000_000),
    (stencil, 250_000),
    (springs, 20_000),
    (reprojection, 20_000),
]
