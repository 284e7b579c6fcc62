"""Models that rest on special functions, factorisations, convolution and sparse attention.

Each is a program, a JAX function and a PyTorch function, as their users would write them.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
import torch
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln
from torch.nn import functional

from benchmarks.small_models import Model


class Contest(NamedTuple):
    """`sent` replaces the model's data for Gradwire."""

    model: Model
    in_torch: Callable[..., Any]
    target: float
    sent: Mapping[str, Any] | None = None


NEGATIVE_BINOMIAL = """
r, mean = exp(log_r), exp(a + b * x)
counts = lgamma(y + r) - lgamma(r) - lgamma(y + 1)
-sum(counts + r * log(r / (r + mean)) + y * log(mean / (r + mean)))
"""


def negative_binomial(xp: Any, lgamma: Any) -> Callable[..., Any]:
    def function(a: Any, b: Any, log_r: Any, x: Any, y: Any) -> Any:
        r, mean = xp.exp(log_r), xp.exp(a + b * x)
        counts = lgamma(y + r) - lgamma(r) - lgamma(y + 1)
        return -xp.sum(counts + r * xp.log(r / (r + mean)) + y * xp.log(mean / (r + mean)))

    return function


GAUSSIAN_PROCESS = """
gaps = (x[:, None] - x) * exp(-logs[0])
factor = cholesky(exp(logs[1] - gaps * gaps / 2) + exp(logs[2]) * eye(len(x)))
z = solve_triangular(factor, y)
sum(z * z) / 2 + sum(log(diagonal(factor)))
"""


def gaussian_process(xp: Any, substitute: Any) -> Callable[..., Any]:
    def function(logs: Any, x: Any, y: Any) -> Any:
        gaps = (x[:, None] - x) * xp.exp(-logs[0])
        noise = xp.exp(logs[2]) * xp.eye(len(x), dtype=x.dtype)
        factor = xp.linalg.cholesky(xp.exp(logs[1] - gaps * gaps / 2) + noise)
        z = substitute(factor, y[:, None])
        return xp.sum(z * z) / 2 + xp.sum(xp.log(xp.diagonal(factor)))

    return function


TINY_MATRICES = """
z = solve(a @ b, y)
sum(z * z) + sum(det(a))
"""


def tiny_matrices(xp: Any) -> Callable[..., Any]:
    def function(a: Any, b: Any, y: Any) -> Any:
        z = xp.linalg.solve(a @ b, y)
        return xp.sum(z * z) + xp.sum(xp.linalg.det(a))

    return function


NETWORK = """
h = max_pool(relu(conv(images, w1, b1, padding=1)), 2)
h = max_pool(relu(conv(h, w2, b2, padding=1)), 2)
mean(cross_entropy(reshape(h, (len(h), -1)) @ w3 + b3, labels))
"""


def network_in_jax(images: Any, labels: Any, **p: Any) -> Any:
    """Channels last, which is the layout that XLA's CPU kernels are made for."""
    h = images.transpose(0, 2, 3, 1)
    for w, b in [(p["w1"], p["b1"]), (p["w2"], p["b2"])]:
        layouts = "NHWC", "OIHW", "NHWC"
        h = jax.nn.relu(jax.lax.conv_general_dilated(h, w, (1, 1), "SAME", None, None, layouts) + b)
        h = jax.lax.reduce_window(h, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    scores = jax.nn.log_softmax(h.transpose(0, 3, 1, 2).reshape(len(h), -1) @ p["w3"] + p["b3"])
    return -jnp.mean(jnp.take_along_axis(scores, labels[:, None], 1))


def network_in_torch(images: Any, labels: Any, **p: Any) -> Any:
    h = images
    for w, b in [(p["w1"], p["b1"]), (p["w2"], p["b2"])]:
        h = functional.max_pool2d(functional.relu(functional.conv2d(h, w, b, padding=1)), 2)
    return functional.cross_entropy(h.flatten(1) @ p["w3"] + p["b3"], labels)


GRAPH_ATTENTION = """
shares = softmax(masked_matmul(h @ wq, (h @ wk).T, edges))
sum(tanh(shares @ (h @ wv)))
"""


def graph_in_jax(wq: Any, wk: Any, wv: Any, h: Any, rows: Any, columns: Any) -> Any:
    by_row = {"segment_ids": rows, "num_segments": len(h), "indices_are_sorted": True}
    scores = jnp.sum((h @ wq)[rows] * (h @ wk)[columns], 1)
    weights = jnp.exp(scores - jax.lax.stop_gradient(jax.ops.segment_max(scores, **by_row))[rows])
    shares = weights / jax.ops.segment_sum(weights, **by_row)[rows]
    return jnp.sum(jnp.tanh(jax.ops.segment_sum(shares[:, None] * (h @ wv)[columns], **by_row)))


def graph_in_torch(wq: Any, wk: Any, wv: Any, h: Any, rows: Any, columns: Any) -> Any:
    """By edges, as PyTorch Geometric does it."""
    scores = ((h @ wq).index_select(0, rows) * (h @ wk).index_select(0, columns)).sum(1)
    peaks = h.new_zeros(len(h)).scatter_reduce(0, rows, scores.detach(), "amax", include_self=False)
    weights = (scores - peaks[rows]).exp()
    shares = weights / h.new_zeros(len(h)).index_add(0, rows, weights).index_select(0, rows)
    messages = shares[:, None] * (h @ wv).index_select(0, columns)
    return torch.zeros_like(h).index_add(0, rows, messages).tanh().sum()


def contests() -> Iterator[Contest]:
    rng = np.random.default_rng(0)

    def singles(*shape: int, scale: float = 1) -> np.ndarray:
        return rng.standard_normal(shape, np.float32) * np.float32(scale)

    x = rng.normal(size=10**6)
    data = {"x": x, "y": rng.negative_binomial(3, 3 / (3 + np.exp(1 + x / 2))).astype(float)}
    start = {name: np.array(0.7) for name in ("a", "b", "log_r")}
    name, function = "negative binomial, 10⁶ points", negative_binomial(jnp, gammaln)
    model = Model(name, NEGATIVE_BINOMIAL, function, start, data)
    yield Contest(model, negative_binomial(torch, torch.lgamma), 2)

    x = rng.uniform(0, 10, 2000)
    data = {"x": x, "y": np.sin(x) + rng.normal(size=len(x)) / 3}
    function = gaussian_process(jnp, lambda a, b: solve_triangular(a, b, lower=True))
    model = Model(
        "Gaussian process, 2,000 points",
        GAUSSIAN_PROCESS,
        function,
        {"logs": np.array([0.0, 0, -2])},
        data,
    )
    yield Contest(
        model,
        gaussian_process(torch, lambda a, b: torch.linalg.solve_triangular(a, b, upper=False)),
        1.2,
    )

    start = {name: rng.uniform(-1, 1, (200_000, 3, 3)) + 4 * np.eye(3) for name in "ab"}
    data = {"y": rng.normal(size=(200_000, 3, 1))}
    name = "200,000 solves, determinants and products, 3 × 3"
    yield Contest(
        Model(name, TINY_MATRICES, tiny_matrices(jnp), start, data), tiny_matrices(torch), 3
    )

    shapes = {
        "w1": (16, 1, 3, 3),
        "b1": (16,),
        "w2": (32, 16, 3, 3),
        "b2": (32,),
        "w3": (1568, 10),
        "b3": (10,),
    }
    start, along = (
        {k: singles(*shape, scale=0.1) for k, shape in shapes.items()} for _ in range(2)
    )
    data = {"images": singles(64, 1, 28, 28), "labels": rng.integers(10, size=64)}
    name = "convolutional network, 64 images of 28 × 28, float32"
    yield Contest(Model(name, NETWORK, network_in_jax, start, data), network_in_torch, 0.7)
    yield Contest(
        Model("its double-grad", NETWORK, network_in_jax, start, data, along), network_in_torch, 1
    )

    nodes, width = 50_000, 32
    rows, columns = np.divmod(np.sort(rng.choice(nodes**2, 10**6, replace=False)), nodes)
    edges = scipy.sparse.csr_array(
        (np.ones(len(rows), np.float32), (rows, columns)), (nodes, nodes)
    )
    start = {name: singles(width, width, scale=0.1) for name in ("wq", "wk", "wv")}
    data = {"h": singles(nodes, width), "rows": rows, "columns": columns}
    name = "graph attention, 10⁶ edges, width 32, float32"
    model = Model(name, GRAPH_ATTENTION, graph_in_jax, start, data)
    yield Contest(model, graph_in_torch, 2, {"h": data["h"], "edges": edges})
