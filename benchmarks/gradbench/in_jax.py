"""The same derivatives by the same formulas, as JAX's users would write them.

Each takes a task's inputs and constants, and gives the arrays of its outputs.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logsumexp, multigammaln


def gmm(alpha: Any, mu: Any, q: Any, l: Any, x: Any, m: Any, gamma: Any) -> Any:  # noqa: E741
    n, d = x.shape
    columns, rows = np.triu_indices(d, 1)

    def posterior(alpha: Any, mu: Any, q: Any, lower: Any) -> Any:
        factors = jax.vmap(jnp.diag)(jnp.exp(q)).at[:, rows, columns].set(lower)
        whitened = (x - mu[:, None]) @ factors.mT
        evidence = (alpha + q.sum(1))[:, None] - (whitened**2).sum(2) / 2
        constant = logsumexp(alpha) + d / 2 * np.log(2 * np.pi)
        freedom = d + m + 1
        scale = freedom * d * jnp.log(gamma / np.sqrt(2)) - multigammaln(freedom / 2, d)
        prior = len(alpha) * scale - gamma**2 / 2 * (factors**2).sum() + m * q.sum()
        return logsumexp(evidence, 0).sum() - n * constant + prior

    return jax.grad(posterior, range(4))(alpha, mu, q, l)


def _rotated(p: Any, rotation: Any) -> Any:
    square = (rotation**2).sum()
    angle = jnp.sqrt(jnp.where(square == 0, 1, square))
    axis, cosine = rotation / angle, jnp.cos(angle)
    turned = p * cosine + jnp.cross(axis, p) * jnp.sin(angle) + axis * (axis @ p) * (1 - cosine)
    return jnp.where(square == 0, p + jnp.cross(rotation, p), turned)


def ba(cameras: Any, points: Any, weights: Any, features: Any, camera: Any, point: Any) -> Any:
    """Just the dense blocks of the two sparse matrices."""

    def miss(c: Any, p: Any, weight: Any, feature: Any) -> Any:
        seen = _rotated(p - c[3:6], c[:3])
        flat = seen[:2] / seen[2]
        r = (flat**2).sum()
        return weight * (flat * (1 + r * (c[9] + r * c[10])) * c[6] + c[7:9] - feature)

    blocks = jax.vmap(jax.jacrev(miss, range(3)))(cameras[camera], points[point], weights, features)
    doubts = jax.vmap(jax.grad(lambda weight: 1 - weight**2))(weights)
    return jnp.concatenate([*blocks[:2], blocks[2][..., None]], 2).ravel(), doubts


def _joint(bend: Any, spread: Any) -> Any:
    (a, b), (c, d) = ((jnp.cos(angle), jnp.sin(angle)) for angle in (spread, bend))
    about_z = jnp.array([[a, -b, 0, 0], [b, a, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    return about_z @ jnp.array([[1, 0, 0, 0], [0, c, -d, 0], [0, d, c, 0], [0, 0, 0, 1]])


def ht(theta: Any, shift: Any, parents: list[int], is_mirrored: bool, **data: Any) -> Any:
    def misses(shift: Any, theta: Any) -> Any:
        fingers = theta[6:].reshape(5, 4)
        bends = jnp.pad(jnp.pad(fingers[:, [0, 2, 3]], [(0, 0), (1, 0)]).ravel(), 1)
        spreads = jnp.pad(jnp.pad(fingers[:, 1:2], [(0, 0), (1, 2)]).ravel(), 1)
        bones = list(data["base_relatives"] @ jax.vmap(_joint)(bends, spreads))
        for bone, parent in enumerate(parents):
            if parent >= 0:
                bones[bone] = bones[parent] @ bones[bone]
        moves = (jnp.stack(bones) @ data["inverse_base_absolutes"])[:, :3]
        skin = jnp.einsum("vb,vj,bij->vi", data["weights"], data["base_positions"], moves)
        if is_mirrored:
            skin = skin * np.array([-1, 1, 1])
        skin = skin @ jax.vmap(_rotated, (0, None))(jnp.eye(3), theta[:3]) + theta[3:6]
        u, v = (data["us"] + shift).T[:, :, None]
        a, b, c = (skin[corner] for corner in data["triangles"][data["correspondences"]].T)
        return (data["points"] - (u * a + v * b + (1 - u - v) * c)).ravel()

    return [jnp.hstack(jax.jacfwd(misses, (0, 1))(shift, theta))]


def lstm(main_params: Any, extra_params: Any, state: Any, sequence: Any) -> Any:
    def loss(main: Any, extra: Any) -> Any:
        def step(states: Any, x: Any) -> Any:
            x, after = x * extra[0], []
            for (hidden, memory), (w, b) in zip(states, layers, strict=True):
                forget = jax.nn.sigmoid(x * w[0] + b[0])
                admit = jax.nn.sigmoid(hidden * w[1] + b[1])
                memory = memory * forget + admit * jnp.tanh(hidden * w[3] + b[3])
                x = jax.nn.sigmoid(x * w[2] + b[2]) * jnp.tanh(memory)
                after.append((x, memory))
            return after, x

        layers = main.reshape(len(main) // 2, 2, 4, -1)
        _, tops = lax.scan(step, list(zip(state[::2], state[1::2], strict=True)), sequence[:-1])
        scores = tops * extra[1] + extra[2]
        return -(sequence[1:] * (scores - jnp.log(jnp.exp(scores).sum(1)[:, None] + 2))).mean()

    return jax.grad(loss, (0, 1))(main_params, extra_params)


def kmeans(points: Any, centroids: Any) -> Any:
    def cost(centroids: Any) -> Any:
        squares = (points**2).sum(1)[:, None] + (centroids**2).sum(1)
        return (squares - 2 * points @ centroids.T).min(1).sum()

    slope, curvature = jax.jvp(jax.grad(cost), [centroids], [jnp.ones_like(centroids)])
    return [slope / curvature]


def llsq(x: Any, n: int) -> Any:
    t = -1 + jnp.arange(n) * 2 / (n - 1)
    powers = jnp.cumprod(jnp.where(jnp.arange(len(x)) == 0, 1.0, t[:, None]), 1)
    return [jax.grad(lambda x: ((jnp.sign(t) - powers @ x) ** 2).sum() / 2)(x)]


def lse(x: Any) -> Any:
    return [jax.grad(lambda x: x.max() + jnp.log(jnp.exp(x - x.max()).sum()))(x)]


def det(A: Any) -> Any:  # noqa: N803
    def by_minors(matrix: Any) -> Any:
        minors, top_rows = matrix[:, :, None], []
        for size in range(len(matrix), 1, -1):
            top_rows.append(minors[0])
            others = np.array([np.delete(np.arange(size), j) for j in range(size)])
            minors = minors[1:, others.T].reshape(size - 1, size - 1, -1)
        value = minors[0, 0]
        for row in reversed(top_rows):
            signs = (-1.0) ** np.arange(len(row))[:, None]
            value = (signs * row * value.reshape(row.shape)).sum(0)
        return value[0]

    return [jax.grad(by_minors)(A)]


def ode(x: Any, s: int) -> Any:
    def last(x: Any) -> Any:
        def slope(y: Any) -> Any:
            return x * jnp.concatenate([jnp.ones(1), y[:-1]])

        def step(_: Any, y: Any) -> Any:
            h, k1 = 2 / s, slope(y)
            k2 = slope(y + h / 2 * k1)
            k3 = slope(y + h / 2 * k2)
            return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + h * k3))

        return lax.fori_loop(0, s, step, jnp.zeros_like(x))[-1]

    return [jax.grad(last)(x)]


# JAX has no reverse mode for `while`, so beneath one a loop runs for so many steps, which are
# the fewest in hundreds that these inputs need.
_DESCENT_STEPS, _FLIGHT_STEPS = 200, 500
_MODES = {"f": jax.jacfwd, "r": jax.grad}


def _repeat(goes_on: Callable[..., Any], step: Callable[..., Any], state: Any, most: int) -> Any:
    """With `most` 0, as a true `while`."""
    if not most:
        return lax.while_loop(goes_on, step, state)
    return lax.fori_loop(0, most, lambda _, s: lax.cond(goes_on(s), step, lambda s: s, s), state)


def _descend(f: Callable[..., Any], mode: str, x: Any, most: int = 0) -> Any:
    gradient = _MODES[mode](f)

    def goes_on(state: Any) -> Any:
        x, _, slope, rate, _ = state
        moved = x - (x - rate * slope)
        return (jnp.linalg.norm(slope) > 1e-5) & (jnp.linalg.norm(moved) > 1e-5)

    def step(state: Any) -> Any:
        x, value, slope, rate, successes = state
        trial = x - rate * slope
        tried, is_tenth = f(trial), successes == 9
        faster = jnp.where(is_tenth, 2 * rate, rate), jnp.where(is_tenth, 0, successes + 1)
        return lax.cond(
            tried < value,
            lambda: (trial, tried, gradient(trial), *faster),
            lambda: (x, value, slope, rate / 2, 0),
        )

    return _repeat(goes_on, step, (x, f(x), gradient(x), 1e-5, 0), most)[0]


def particle(start: Any, outer_mode: str, inner_mode: str) -> Any:
    def miss(w: Any) -> Any:
        charges = jnp.array([[10, 10 - w[0]], [10, 0]])
        force = _MODES[inner_mode](lambda x: (1 / jnp.linalg.norm(x - charges, axis=1)).sum())
        x, velocity = _repeat(
            lambda state: state[0][1] + 0.1 * state[1][1] > 0,
            lambda state: (state[0] + 0.1 * state[1], state[1] - 0.1 * force(state[0])),
            (jnp.array([0.0, 8.0]), jnp.array([0.75, 0.0])),
            _FLIGHT_STEPS * (outer_mode == "r"),
        )
        return (x[0] - x[1] / velocity[1] * velocity[0]) ** 2

    return [_descend(miss, outer_mode, start[None])[0]]


def saddle(start: Any, outer_mode: str, inner_mode: str) -> Any:
    def loss(x: Any, y: Any) -> Any:
        return (y**2).sum() - (x**2).sum()

    def best_payoff(x: Any) -> Any:
        most = _DESCENT_STEPS * (outer_mode == "r")
        return -loss(x, _descend(partial(loss, x), inner_mode, start, most))

    x = _descend(best_payoff, outer_mode, start)
    return [jnp.concatenate([x, _descend(partial(loss, x), outer_mode, start)])]


DERIVATIVES = {
    function.__name__: function
    for function in (gmm, ba, ht, lstm, kmeans, llsq, lse, det, ode, particle, saddle)
}
