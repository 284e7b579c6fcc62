"""Models of everyday size, each as a program and as a JAX function."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from benchmarks.small_models import LOGISTIC, Model, logistic

NETWORK = """
h = relu(relu(x @ w1 + b1) @ w2 + b2)
-mean(take_along_axis(log_softmax(h @ w3 + b3), labels[:, None], axis=1))
"""


def network(w1: Any, b1: Any, w2: Any, b2: Any, w3: Any, b3: Any, x: Any, labels: Any) -> Any:
    h = jax.nn.relu(jax.nn.relu(x @ w1 + b1) @ w2 + b2)
    return -jnp.take_along_axis(jax.nn.log_softmax(h @ w3 + b3), labels[:, None], 1).mean()


PROCESS = """
z = x * exp(-log_lengths)
distances = sum((z[:, None] - z) ** 2, axis=2)
factor = cholesky(exp(log_scale - distances / 2) + exp(log_noise) * eye(len(x)))
sum(solve_triangular(factor, y, lower=True) ** 2) / 2 + sum(log(diagonal(factor)))
"""


def process(log_lengths: Any, log_scale: Any, log_noise: Any, x: Any, y: Any) -> Any:
    z = x * jnp.exp(-log_lengths)
    distances = ((z[:, None] - z) ** 2).sum(2)
    covariance = jnp.exp(log_scale - distances / 2) + jnp.exp(log_noise) * jnp.eye(len(x))
    factor = jnp.linalg.cholesky(covariance)
    fit = (solve_triangular(factor, y, lower=True) ** 2).sum() / 2
    return fit + jnp.log(jnp.diagonal(factor)).sum()


STRAIN = """
f = einsum("nij,njk->nik", edges, rest)
strain = (einsum("nji,njk->nik", f, f) - eye(3)) / 2
sum(strain ** 2) + sum(einsum("nii->n", strain) ** 2) / 2
"""


def strain(edges: Any, rest: Any) -> Any:
    f = jnp.einsum("nij,njk->nik", edges, rest)
    green = (jnp.einsum("nji,njk->nik", f, f) - jnp.eye(3)) / 2
    return (green**2).sum() + (jnp.einsum("nii->n", green) ** 2).sum() / 2


TRANSFORMER = """
def normalised(h):
    return (h - mean(h, -1, keepdims=True)) * rsqrt(var(h, -1, keepdims=True) + 1e-5)

batch, length, width = x.shape
q, k, v = transpose(reshape(normalised(x) @ w_in, (batch, length, 3, 4, -1)), (2, 0, 3, 1, 4))
heads = softmax(q @ k.mT / sqrt(q.shape[-1])) @ v
h = x + reshape(transpose(heads, (0, 2, 1, 3)), x.shape) @ w_out
mean((h + gelu(normalised(h) @ w_up, approximate="tanh") @ w_down) ** 2)
"""


def transformer(w_in: Any, w_out: Any, w_up: Any, w_down: Any, x: Any) -> Any:
    def normalised(h: Any) -> Any:
        return (h - h.mean(-1, keepdims=True)) * jax.lax.rsqrt(h.var(-1, keepdims=True) + 1e-5)

    q, k, v = (normalised(x) @ w_in).reshape(*x.shape[:2], 3, 4, -1).transpose(2, 0, 3, 1, 4)
    heads = jax.nn.softmax(q @ k.mT / q.shape[-1] ** 0.5) @ v
    h = x + heads.transpose(0, 2, 1, 3).reshape(x.shape) @ w_out
    return ((h + jax.nn.gelu(normalised(h) @ w_up) @ w_down) ** 2).mean()


RATINGS = """
guess = sum(tastes[user] * traits[item], axis=1) + leniency[user] + quality[item]
mean((guess - rating) ** 2) + (sum(tastes ** 2) + sum(traits ** 2)) / 1000
"""


def ratings(
    tastes: Any, traits: Any, leniency: Any, quality: Any, user: Any, item: Any, rating: Any
) -> Any:
    guess = (tastes[user] * traits[item]).sum(1) + leniency[user] + quality[item]
    return ((guess - rating) ** 2).mean() + ((tastes**2).sum() + (traits**2).sum()) / 1000


MESSAGES = """
def layer(h, w):
    h = h @ w
    return index_add(h, target, h[source] * strength[:, None])

scores = layer(relu(layer(x, w1)), w2)
-mean(take_along_axis(log_softmax(scores), labels[:, None], axis=1))
"""


def messages(w1: Any, w2: Any, x: Any, source: Any, target: Any, strength: Any, labels: Any) -> Any:
    def layer(h: Any, w: Any) -> Any:
        h = h @ w
        return h.at[target].add(h[source] * strength[:, None])

    scores = layer(jax.nn.relu(layer(x, w1)), w2)
    return -jnp.take_along_axis(jax.nn.log_softmax(scores), labels[:, None], 1).mean()


LOANS = """
surviving = cumprod(1 - sigmoid((x @ w)[:, None] + season), axis=1)
sum(surviving * payments * cumprod(1 / (1 + rates)))
"""


def loans(w: Any, season: Any, rates: Any, x: Any, payments: Any) -> Any:
    surviving = jnp.cumprod(1 - jax.nn.sigmoid((x @ w)[:, None] + season), 1)
    return (surviving * payments * jnp.cumprod(1 / (1 + rates))).sum()


COX = """
risk = x @ w
-sum(event * (risk - log(cumsum(exp(risk)))))
"""


def cox(w: Any, x: Any, event: Any) -> Any:
    risk = x @ w
    return -(event * (risk - jnp.log(jnp.cumsum(jnp.exp(risk))))).sum()


DENOISING = """
down, across = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
sum((u - noisy) ** 2) / 2 + sum(sqrt(down ** 2 + across ** 2 + 1e-4)) / 10
"""


def denoising(u: Any, noisy: Any) -> Any:
    down, across = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
    return ((u - noisy) ** 2).sum() / 2 + jnp.sqrt(down**2 + across**2 + 1e-4).sum() / 10


def models() -> Iterator[Model]:
    rng = np.random.default_rng(0)

    def normal(scale: float, dtype: type = float, **shapes: Any) -> dict[str, np.ndarray]:
        return {k: np.asarray(rng.normal(0, scale, shape), dtype) for k, shape in shapes.items()}

    def below(count: int, **limits: int) -> dict[str, np.ndarray]:
        return {name: rng.integers(0, limit, count) for name, limit in limits.items()}

    layers = {"w1": (784, 512), "w2": (512, 256), "w3": (256, 10), "b1": 512, "b2": 256, "b3": 10}
    data = normal(1, np.float32, x=(512, 784)) | below(512, labels=10)
    name = "network of 784, 512, 256 and 10, batch 512, float32"
    yield Model(name, NETWORK, network, normal(0.05, np.float32, **layers), data)

    fitted = normal(0.3, log_lengths=3, log_scale=(), log_noise=())
    data = normal(1, x=(800, 3), y=800)
    yield Model("Gaussian process, 800 points", PROCESS, process, fitted, data)

    fitted, data = normal(1, edges=(200_000, 3, 3)), normal(1, rest=(200_000, 3, 3))
    yield Model("einsum over 200,000 matrices of 3 × 3", STRAIN, strain, fitted, data)

    layers = {"w_in": (256, 768), "w_out": (256, 256), "w_up": (256, 1024), "w_down": (1024, 256)}
    fitted, data = normal(0.05, np.float32, **layers), normal(1, np.float32, x=(8, 128, 256))
    name = "transformer block, 8 × 128 tokens of width 256, float32"
    yield Model(name, TRANSFORMER, transformer, fitted, data)

    data = normal(1, x=(200_000, 50)) | {"y": rng.integers(0, 2, 200_000).astype(float)}
    name = "logistic regression, 200,000 × 50"
    yield Model(name, LOGISTIC, logistic, normal(0.1, w=50, b=()), data)

    fitted = normal(0.2, tastes=(6000, 32), traits=(4000, 32), leniency=6000, quality=4000)
    data = below(200_000, user=6000, item=4000) | normal(1, rating=200_000)
    yield Model("recommender of rank 32, 200,000 ratings", RATINGS, ratings, fitted, data)

    data = normal(0.3, np.float32, x=(20_000, 64), strength=200_000) | below(20_000, labels=16)
    data |= below(200_000, source=20_000, target=20_000)
    fitted = normal(0.2, np.float32, w1=(64, 64), w2=(64, 16))
    yield Model("graph convolutions, 200,000 edges, float32", MESSAGES, messages, fitted, data)

    fitted = normal(0.1, w=8) | {"season": rng.normal(-5, 0.3, 120), "rates": rng.random(120) / 200}
    data = normal(1, x=(10_000, 8)) | {"payments": rng.random((10_000, 120))}
    yield Model("10,000 loans over 120 months, by cumprod", LOANS, loans, fitted, data)

    data = normal(1, x=(100_000, 20)) | {"event": rng.integers(0, 2, 100_000).astype(float)}
    yield Model("Cox regression, 100,000 × 20", COX, cox, normal(0.1, w=20), data)

    fitted, data = normal(1, u=(1000, 1000)), normal(1, noisy=(1000, 1000))
    yield Model("total variation, 1,000 × 1,000", DENOISING, denoising, fitted, data)
