"""Small statistical and physical models in float64, each as a program and as a JAX function."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import logsumexp


@dataclass(frozen=True)
class Model:
    """`function(**parameters, **data)` is the program's one result.

    With `directions`, one for each parameter, the work is a Hessian-vector product.
    """

    name: str
    program: str
    function: Callable[..., Any]
    parameters: Mapping[str, np.ndarray]
    data: Mapping[str, np.ndarray]
    directions: Mapping[str, np.ndarray] | None = None


LINEAR = """
r = (y - x @ w - b) * exp(-log_sigma)
sum(r * r) / 2 + y.shape[0] * log_sigma + sum(w * w) / 200
"""


def linear(w: Any, b: Any, log_sigma: Any, x: Any, y: Any) -> Any:
    r = (y - x @ w - b) * jnp.exp(-log_sigma)
    return jnp.sum(r * r) / 2 + y.shape[0] * log_sigma + jnp.sum(w * w) / 200


LOGISTIC = """
z = x @ w + b
sum(softplus(z) - y * z) + sum(w * w) / 2
"""


def logistic(w: Any, b: Any, x: Any, y: Any) -> Any:
    z = x @ w + b
    return jnp.sum(jax.nn.softplus(z) - y * z) + jnp.sum(w * w) / 2


POISSON = """
z = x @ w + offset
sum(exp(z) - y * z) + sum(w * w) / 2
"""


def poisson(w: Any, x: Any, offset: Any, y: Any) -> Any:
    z = x @ w + offset
    return jnp.sum(jnp.exp(z) - y * z) + jnp.sum(w * w) / 2


HIERARCHICAL = """
tau = exp(log_tau)
intercept = mu[0] + tau[0] * a
slope = mu[1] + tau[1] * b
r = (y - intercept[group] - slope[group] * x) * exp(-log_sigma)
prior = (sum(a * a) + sum(b * b) + sum(mu * mu)) / 2 + sum(log1p(tau * tau) - log_tau)
sum(r * r) / 2 + y.shape[0] * log_sigma + prior
"""


def hierarchical(
    a: Any, b: Any, mu: Any, log_tau: Any, log_sigma: Any, group: Any, x: Any, y: Any
) -> Any:
    tau = jnp.exp(log_tau)
    intercept, slope = mu[0] + tau[0] * a, mu[1] + tau[1] * b
    r = (y - intercept[group] - slope[group] * x) * jnp.exp(-log_sigma)
    prior = (a @ a + b @ b + mu @ mu) / 2 + jnp.sum(jnp.log1p(tau * tau) - log_tau)
    return jnp.sum(r * r) / 2 + y.shape[0] * log_sigma + prior


ITEM_RESPONSE = """
z = exp(log_sharpness)[item] * (ability[person] - difficulty[item])
prior = sum(ability ** 2) + sum(difficulty ** 2) + sum(log_sharpness ** 2)
sum(softplus(z) - y * z) + prior / 2
"""


def item_response(
    ability: Any, difficulty: Any, log_sharpness: Any, person: Any, item: Any, y: Any
) -> Any:
    z = jnp.exp(log_sharpness)[item] * (ability[person] - difficulty[item])
    prior = jnp.sum(ability**2) + jnp.sum(difficulty**2) + jnp.sum(log_sharpness**2)
    return jnp.sum(jax.nn.softplus(z) - y * z) + prior / 2


MIXTURE = """
z = (y[:, None] - mu) * exp(-log_sigma)
-sum(logsumexp(log_softmax(weights) - z * z / 2 - log_sigma, axis=1))
"""


def mixture(weights: Any, mu: Any, log_sigma: Any, y: Any) -> Any:
    z = (y[:, None] - mu) * jnp.exp(-log_sigma)
    return -jnp.sum(logsumexp(jax.nn.log_softmax(weights) - z * z / 2 - log_sigma, axis=1))


CLUSTERS = """
z = (y[:, None, :] - mu) * exp(-log_sigma)
-sum(logsumexp(log_softmax(weights) - sum(z * z / 2 + log_sigma, axis=2), axis=1))
"""


def clusters(weights: Any, mu: Any, log_sigma: Any, y: Any) -> Any:
    z = (y[:, None, :] - mu) * jnp.exp(-log_sigma)
    densities = jax.nn.log_softmax(weights) - jnp.sum(z * z / 2 + log_sigma, axis=2)
    return -jnp.sum(logsumexp(densities, axis=1))


LENNARD_JONES = """
itself = eye(x.shape[0])
inverse6 = (sum((x[:, None] - x[None]) ** 2, axis=2) + itself) ** -3
sum(2 * (inverse6 * inverse6 - inverse6) * (1 - itself))
"""


def lennard_jones(x: Any) -> Any:
    itself = jnp.eye(x.shape[0])
    inverse6 = (jnp.sum((x[:, None] - x[None]) ** 2, axis=2) + itself) ** -3
    return jnp.sum(2 * (inverse6 * inverse6 - inverse6) * (1 - itself))


MORSE = """
r = sqrt(sum((x[i] - x[j]) ** 2, axis=1))
sum((1 - exp(-1.5 * (r - 1))) ** 2)
"""


def morse(x: Any, i: Any, j: Any) -> Any:
    r = jnp.sqrt(jnp.sum((x[i] - x[j]) ** 2, axis=1))
    return jnp.sum((1 - jnp.exp(-1.5 * (r - 1))) ** 2)


NETWORK = """
h = tanh(tanh(x @ w1 + b1) @ w2 + b2)
-mean(take_along_axis(log_softmax(h @ w3 + b3), labels[:, None], axis=1))
"""


def network(x: Any, labels: Any, w3: Any, b3: Any, **layers: Any) -> Any:
    h = jnp.tanh(jnp.tanh(x @ layers["w1"] + layers["b1"]) @ layers["w2"] + layers["b2"])
    return -jnp.take_along_axis(jax.nn.log_softmax(h @ w3 + b3), labels[:, None], axis=1).mean()


GAUSSIAN_PROCESS = """
scale = exp(log_scales)
k = scale[0] * exp(-((x[:, None] - x) / scale[1]) ** 2) + scale[2] * eye(x.shape[0])
factor = cholesky(k)
sum(solve(factor, y) ** 2) / 2 + sum(log(einsum("ii->i", factor)))
"""


def gaussian_process(log_scales: Any, x: Any, y: Any) -> Any:
    scale = jnp.exp(log_scales)
    k = scale[0] * jnp.exp(-(((x[:, None] - x) / scale[1]) ** 2)) + scale[2] * jnp.eye(x.shape[0])
    factor = jnp.linalg.cholesky(k)
    whitened = solve_triangular(factor, y, lower=True)
    return jnp.sum(whitened**2) / 2 + jnp.sum(jnp.log(jnp.diag(factor)))


def models() -> Iterator[Model]:
    rng = np.random.default_rng(0)

    def normal(**shapes: Any) -> dict[str, np.ndarray]:
        return {name: np.asarray(rng.normal(0, 0.5, shape)) for name, shape in shapes.items()}

    def coins(count: int) -> dict[str, np.ndarray]:
        return {"y": rng.integers(0, 2, count).astype(float)}

    def atoms(count: int) -> dict[str, np.ndarray]:
        lattice = np.stack(np.unravel_index(np.arange(count), (4, 4, 4)), axis=1)
        return {"x": 1.1 * lattice + rng.normal(0, 0.05, (count, 3))}

    fitted, data = normal(w=2, b=(), log_sigma=()), normal(x=(10, 2), y=10)
    yield Model("linear regression, 10 points", LINEAR, linear, fitted, data)

    fitted, data = normal(w=10, b=()), normal(x=(1000, 10)) | coins(1000)
    yield Model("logistic regression, 1,000 × 10", LOGISTIC, logistic, fitted, data)
    name = "its Hessian-vector product"
    yield Model(name, LOGISTIC, logistic, fitted, data, normal(w=10, b=()))

    data = normal(x=(20_000, 8), offset=20_000) | {"y": rng.poisson(2, 20_000).astype(float)}
    yield Model("Poisson regression, 20,000 × 8", POISSON, poisson, normal(w=8), data)

    for points, groups in [(60, 8), (5000, 85)]:
        fitted = normal(a=groups, b=groups, mu=2, log_tau=2, log_sigma=())
        data = normal(x=points, y=points) | {"group": rng.integers(0, groups, points)}
        name = f"varying slopes, {points:,} points in {groups} groups"
        yield Model(name, HIERARCHICAL, hierarchical, fitted, data)

    fitted = normal(ability=500, difficulty=40, log_sharpness=40)
    person, item = np.divmod(np.arange(20_000), 40)
    data = {"person": person, "item": item} | coins(20_000)
    yield Model("item responses, 20,000", ITEM_RESPONSE, item_response, fitted, data)

    fitted = normal(weights=3, mu=3, log_sigma=3)
    yield Model("mixture of 3, 2,000 points", MIXTURE, mixture, fitted, normal(y=2000))

    fitted, data = normal(weights=5, mu=(5, 4), log_sigma=(5, 4)), normal(y=(1000, 4))
    yield Model("mixture of 5 in 4 dimensions, 1,000 points", CLUSTERS, clusters, fitted, data)

    yield Model("Lennard-Jones, 38 atoms", LENNARD_JONES, lennard_jones, atoms(38), {})
    pairs = dict(zip("ij", np.triu_indices(55, 1), strict=True))
    yield Model("Morse over a list of pairs, 55 atoms", MORSE, morse, atoms(55), pairs)

    fitted = normal(w1=(8, 32), b1=32, w2=(32, 32), b2=32, w3=(32, 3), b3=3)
    data = normal(x=(256, 8)) | {"labels": rng.integers(0, 3, 256)}
    yield Model("network of 8, 32, 32 and 3, 256 points", NETWORK, network, fitted, data)

    fitted, data = normal(log_scales=3), normal(x=50, y=50)
    yield Model("Gaussian process, 50 points", GAUSSIAN_PROCESS, gaussian_process, fitted, data)
