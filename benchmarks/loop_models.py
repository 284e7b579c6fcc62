"""Programs with loops and `vmap`, each beside the same thing in JAX. All take a number of steps."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


@dataclass(frozen=True)
class LoopModel:
    """The work is `out`, which is `function(**parameters, **data)`, and its gradient.

    With no `parameters` it is just the results. `at_least` is the target against JAX.
    """

    name: str
    at_least: float
    program: str
    function: Callable[..., Any]
    parameters: Mapping[str, np.ndarray]
    data: Mapping[str, np.ndarray]
    constants: Mapping[str, int] = field(default_factory=dict)


RUNGE_KUTTA_STEP = """
def slope(u, p):
    return stack([p[0] * u[0] - p[1] * u[0] * u[1], p[3] * u[0] * u[1] - p[2] * u[1]])

def advance(u, p, dt=0.01):
    a = slope(u, p)
    b = slope(u + dt / 2 * a, p)
    c = slope(u + dt / 2 * b, p)
    d = slope(u + dt * c, p)
    return u + dt / 6 * (a + 2 * b + 2 * c + d)
"""
RUNGE_KUTTA = f"""{RUNGE_KUTTA_STEP}
path = zeros(observed.shape)
for i in range(observed.shape[0]):
    u = advance(u, p)
    path[i] = u
sum((path - observed) ** 2)
"""
SIMULATIONS = f"""{RUNGE_KUTTA_STEP}
def simulate(u, p):
    for _ in range(steps):
        u = advance(u, p)
    return sum(u * u)

sum(vmap(simulate)(u, p))
"""


def advance(u: Any, p: Any, dt: float = 0.01) -> Any:
    def slope(u: Any) -> Any:
        return jnp.stack([p[0] * u[0] - p[1] * u[0] * u[1], p[3] * u[0] * u[1] - p[2] * u[1]])

    a = slope(u)
    b = slope(u + dt / 2 * a)
    c = slope(u + dt / 2 * b)
    d = slope(u + dt * c)
    return u + dt / 6 * (a + 2 * b + 2 * c + d)


def runge_kutta(steps: int, rng: np.random.Generator) -> LoopModel:
    def function(u: Any, p: Any, observed: Any) -> Any:
        _, path = lax.scan(lambda u, _: (advance(u, p),) * 2, u, length=len(observed))
        return jnp.sum((path - observed) ** 2)

    parameters = {"u": np.array([2.0, 1.0]), "p": np.array([1.1, 0.4, 0.4, 0.1])}
    data = {"observed": rng.uniform(1, 5, (steps, 2))}
    return LoopModel(f"Runge-Kutta, {steps:,} steps", 2, RUNGE_KUTTA, function, parameters, data)


def simulations(steps: int, rng: np.random.Generator) -> LoopModel:
    def simulate(u: Any, p: Any) -> Any:
        u, _ = lax.scan(lambda u, _: (advance(u, p), None), u, length=steps)
        return jnp.sum(u * u)

    return LoopModel(
        f"4,096 simulations under vmap, {steps:,} steps",
        2,
        SIMULATIONS,
        lambda u, p: jnp.sum(jax.vmap(simulate)(u, p)),
        {"u": rng.uniform(1, 2, (4096, 2)), "p": rng.uniform(0.3, 1.1, (4096, 4))},
        {},
        {"steps": steps},
    )


KALMAN = """
mean, covariance, loss = zeros(4), eye(4), 0
for y in ys:
    mean, covariance = f @ mean, f @ covariance @ f.T + exp(log_q) * eye(4)
    s = h @ covariance @ h.T + exp(log_r) * eye(2)
    surprise = y - h @ mean
    gain = solve(s, h @ covariance).T
    mean, covariance = mean + gain @ surprise, covariance - gain @ s @ gain.T
    loss += surprise @ solve(s, surprise) + log(s[0, 0] * s[1, 1] - s[0, 1] * s[1, 0])
loss / 2
"""


def kalman(steps: int, rng: np.random.Generator) -> LoopModel:
    def function(f: Any, log_q: Any, log_r: Any, h: Any, ys: Any) -> Any:
        def step(state: Any, y: Any) -> Any:
            mean, covariance, loss = state
            mean, covariance = f @ mean, f @ covariance @ f.T + jnp.exp(log_q) * jnp.eye(4)
            s = h @ covariance @ h.T + jnp.exp(log_r) * jnp.eye(2)
            surprise = y - h @ mean
            gain = jnp.linalg.solve(s, h @ covariance).T
            loss += surprise @ jnp.linalg.solve(s, surprise)
            loss += jnp.log(s[0, 0] * s[1, 1] - s[0, 1] * s[1, 0])
            return (mean + gain @ surprise, covariance - gain @ s @ gain.T, loss), None

        return lax.scan(step, (jnp.zeros(4), jnp.eye(4), 0.0), ys)[0][2] / 2

    moves = 0.9 * np.eye(4) + 0.1 * np.eye(4, k=2)
    parameters = {"f": moves, "log_q": np.array(-2.0), "log_r": np.array(-1.0)}
    data = {"h": np.eye(2, 4), "ys": rng.standard_normal((steps, 2))}
    name = f"Kalman filter, 4 states, {steps:,} steps"
    return LoopModel(name, 2, KALMAN, function, parameters, data)


LSTM = """
def cell(x, h, c, w, b):
    gates = w @ concat([x, h]) + b
    i, f, o, g = reshape(gates, (4, -1))
    c = sigmoid(f) * c + sigmoid(i) * tanh(g)
    return sigmoid(o) * tanh(c), c

hs, cs = [zeros(xs.shape[1])] * 4, [zeros(xs.shape[1])] * 4
loss = 0
for x, y in zip(xs, ys):
    for layer in range(4):
        hs[layer], cs[layer] = cell(x, hs[layer], cs[layer], w[layer], b[layer])
        x = hs[layer]
    loss -= sum(y * log_softmax(x))
loss / xs.shape[0]
"""


def lstm(steps: int, rng: np.random.Generator) -> LoopModel:
    def function(w: Any, b: Any, xs: Any, ys: Any) -> Any:
        def step(state: Any, pair: Any) -> Any:
            (hs, cs, loss), (x, y) = (list(state[0]), list(state[1]), state[2]), pair
            for layer in range(4):
                i, f, o, g = (w[layer] @ jnp.concatenate([x, hs[layer]]) + b[layer]).reshape(4, -1)
                cs[layer] = jax.nn.sigmoid(f) * cs[layer] + jax.nn.sigmoid(i) * jnp.tanh(g)
                x = hs[layer] = jax.nn.sigmoid(o) * jnp.tanh(cs[layer])
            return (hs, cs, loss - jnp.sum(y * jax.nn.log_softmax(x))), None

        zeros = [jnp.zeros(14)] * 4
        return lax.scan(step, (zeros, zeros, 0.0), (xs, ys))[0][2] / len(xs)

    parameters = {"w": rng.normal(0, 0.3, (4, 56, 28)), "b": rng.normal(0, 0.3, (4, 56))}
    data = {"xs": rng.standard_normal((steps, 14)), "ys": rng.random((steps, 14))}
    name = f"four LSTM cells of width 14, {steps:,} steps"
    return LoopModel(name, 2, LSTM, function, parameters, data)


RECURRENCE = """
s, total = 0, 0
for x in xs:
    s = tanh(a * s + x)
    total += s * s
total
"""


def recurrence(steps: int, rng: np.random.Generator) -> LoopModel:
    def function(a: Any, xs: Any) -> Any:
        def step(state: Any, x: Any) -> Any:
            s = jnp.tanh(a * state[0] + x)
            return (s, state[1] + s * s), None

        return lax.scan(step, (0.0, 0.0), xs)[0][1]

    parameters = {"a": np.array(0.9), "xs": rng.standard_normal(steps)}
    return LoopModel(f"scalar recurrence, {steps:,} steps", 1, RECURRENCE, function, parameters, {})


STENCIL = """
for _ in range(steps):
    around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    u[1:-1, 1:-1] += k[1:-1, 1:-1] * (around - 4 * u[1:-1, 1:-1])
sum(u * u)
"""


def stencil(steps: int, rng: np.random.Generator, width: int = 128) -> LoopModel:
    def function(u: Any, k: Any) -> Any:
        def step(u: Any, _: Any) -> Any:
            around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
            return u.at[1:-1, 1:-1].add(k[1:-1, 1:-1] * (around - 4 * u[1:-1, 1:-1])), None

        return jnp.sum(lax.scan(step, u, length=steps)[0] ** 2)

    parameters = {"u": rng.random((width, width)), "k": rng.uniform(0.1, 0.2, (width, width))}
    name = f"{width} × {width} stencil, {steps:,} steps"
    return LoopModel(name, 1, STENCIL, function, parameters, {}, {"steps": steps})


RECURRENT = """
states = []
for x in xs:
    h = tanh(x @ a + h @ b + bias)
    states.append(h)
mean(stack(states) ** 2)
"""


def recurrent(steps: int, rng: np.random.Generator, batch: tuple[int, ...] = ()) -> LoopModel:
    def function(a: Any, b: Any, bias: Any, h: Any, xs: Any) -> Any:
        _, states = lax.scan(lambda h, x: (jnp.tanh(x @ a + h @ b + bias),) * 2, h, xs)
        return jnp.mean(states**2)

    def draw(*shape: int, scale: float = 1) -> np.ndarray:
        return rng.normal(0, scale, shape).astype(np.float32)

    parameters = {"a": draw(64, 256, scale=0.1), "b": draw(256, 256, scale=0.05), "bias": draw(256)}
    data = {"h": draw(*batch, 256), "xs": draw(steps, *batch, 64)}
    sequences = f", {batch[0]} sequences" if batch else ""
    name = f"recurrent network of width 256, float32{sequences}, {steps:,} steps"
    return LoopModel(name, 1, RECURRENT, function, parameters, data)


EACH_EXAMPLE = """
def gradients(w1, b1, w2, x, label):
    loss = -log_softmax(w2 @ tanh(w1 @ x + b1))[label]
    return grad(loss, [w1, b1, w2])

for_each = vmap(gradients, in_axes=(None, None, None, 0, 0))
each_w1, each_b1, each_w2 = for_each(w1, b1, w2, xs, labels)
return each_w1, each_b1, each_w2
"""


def each_example(examples: int, rng: np.random.Generator) -> LoopModel:
    def loss(weights: Any, x: Any, label: Any) -> Any:
        return -jax.nn.log_softmax(weights[2] @ jnp.tanh(weights[0] @ x + weights[1]))[label]

    def function(w1: Any, b1: Any, w2: Any, xs: Any, labels: Any) -> Any:
        return jax.vmap(jax.grad(loss), (None, 0, 0))((w1, b1, w2), xs, labels)

    shapes = {"w1": (32, 16), "b1": (32,), "w2": (10, 32), "xs": (examples, 16)}
    data = {name: rng.normal(0, 0.5, shape) for name, shape in shapes.items()}
    data["labels"] = rng.integers(10, size=examples)
    name = f"gradients for each of {examples:,} examples"
    return LoopModel(name, 2, EACH_EXAMPLE, function, {}, data)


Maker = Callable[[int, np.random.Generator], LoopModel]


def makers() -> Iterator[tuple[Maker, int]]:
    """Each with its usual number of steps."""
    yield from [(runge_kutta, 1000), (kalman, 5000), (lstm, 4096), (recurrence, 10**5)]
    yield from [(stencil, 1000), (recurrent, 1000), (partial(recurrent, batch=(32,)), 100)]
    yield from [(simulations, 200), (each_example, 1024)]
