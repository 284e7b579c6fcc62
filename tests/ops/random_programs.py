"""Seeded programs that chain statements of every kind, on inputs of any three extents from 2 up.

A feature that adds a kind of node or step adds a statement here. Each keeps the shape of `x`, and
values and derivatives near 1.
"""

import random
from math import prod

import numpy as np

STATEMENTS = [
    "tanh({a}) * {b}",
    "sin({a} + {b}) - erf({a}) * softplus({b})",
    "where({a} > 0.1, {a}, {b} / 2)",
    "{a} + mean({b}, axis={axis}, keepdims=True)",
    "{a} * max({b} + x / 7, axis={axis}, keepdims=True) / 3",
    "{a} - mean({b})",
    "{a} * mean({b}, axis=({axis}, ({axis} + 1) % 3), keepdims=True) + x",
    "flip({a}, {axis})",
    "roll({a}, 2, {axis}) + {b}",
    "pad({a}[1:, ::-1, 1:], [[0, 1], [0, 0], [1, 0]], value=0.5)",
    "pad({a}[:1, 1:2, :1] * {b}[-1:, :1, 1:2], [[0, n - 1], [1, m - 2], [k - 1, 0]]) + {b}",
    "{a} * mean({b}[::2, 1::3, ::2]) + y",
    "reshape(transpose({a}, [2, 0, 1]), x.shape)",
    "{a} * {b}[0] + {b}[:, :1, -1:]",
    "{a} * {b}[0, 1, 1] + exp({b}[1, 0, 0] / 9)",
    "concat([{a}[..., :1], {b}[..., 1:]], axis=2)",
    "mean(stack([{a}, {b}, x, y, x * y], axis={axis} + 1), axis={axis} + 1)",
    "cumsum({a}, axis={axis}) / x.shape[{axis}] + y",
    "{a} * prod(1 + {b} / x.shape[{axis}] / 9, axis={axis}, keepdims=True)",
    "take({a}, i, axis={axis})[:1, :1, :1] + {b}",
    "index_add({a}, i, take({b}, flip(i), axis={axis}) / 9, axis={axis})",
    "take({a}, flip(arange(x.shape[{axis}])), axis={axis})",
    "{a} + take_along_axis({b}, argmax(x, axis={axis}, keepdims=True), axis={axis})",
    "softmax({a}, {axis}) + {b}",
    "layer_norm({a} / 9 + arange(k) % 2) + {b}",
    "{a} + {b}[..., :2] @ y[0, :2]",
    "{a} + ({b}[:, :, :2] @ y[0, 0, :2])[..., None]",
    "{a} + y[:, :, :2] @ (transpose(x[:, :, :2], [0, 2, 1]) @ {b}) / m",
    "{a} + ({b}[:, 0].T @ y[:, 1, :2] @ x[0, 0, :2]) / n",
    "{a} * solve(tanh({b}[:, :2, :2]) + 3 * eye(2), y[:, :2])[:, :1]",
    "{a} + solve(cholesky(tanh({b}[0, :2, :2] + {b}[0, :2, :2].T) + 3 * eye(2)), y[1, :2])[1]",
    "{a} + transpose(broadcast_to(arange(m) / m, [k, n, m]), [1, 2, 0])",
    "vmap(lambda r, c: tanh(r * c[0]) + mean(r), {axis}, {axis})({a}, {b})",
    "{a} * {b} if mean({b}) > 0 else sin({a}[..., :2] @ y[0, :2, :1] + y)",
    "{b}\nfor j in range(5):\n    {own} = tanh({own} * {a} + mean({own}, {axis}, True))",
    "{a}\nfor j in range(1, n):\n    {own}[j] += sin({own}[j - 1]) * {b}[j] / 2",
    "{a}\n{own}[:, i[:3], 1:] = tanh({b}[:, :1, :-1])",
    "stack([sin({a}[:, j] * {b}[:, -j]) for j in range(m)], axis=1)",
    "real(({a} + {b} * 1j) / (mean({b} * 1j, axis={axis}, keepdims=True) + 3))",
]
# On both sides of vectors of 4, 8 and 16 lanes, of a chunk's rounding and its shortest run, and of
# the fewest rows that are taken in blocks.
EXTENTS = [
    2,
    3,
    4,
    5,
    7,
    8,
    9,
    15,
    16,
    17,
    31,
    32,
    33,
    63,
    64,
    65,
    129,
    1023,
    1025,
    2047,
    2048,
    2049,
    4097,
]
MODES = ("forward", "grad", "jvp", "double-grad")

_LENGTH = 6
_MOST_ELEMENTS = 300_000


def random_program(seed):
    rng = random.Random(seed)
    names, lines = ["x", "y"], ["n, m, k = x.shape"]
    for step in range(_LENGTH):
        choice = {
            "a": names[-1],
            "b": rng.choice(names),
            "axis": rng.randrange(3),
            "own": f"t{step}",
        }
        lines.append(f"t{step} = {rng.choice(STATEMENTS).format(**choice)}")
        names.append(f"t{step}")
    return "\n".join([*lines, f"{names[-1]} * take(y, i)[0] + x"])


def random_inputs(seed, mode, most_elements=_MOST_ELEMENTS):
    rng = np.random.default_rng(seed)
    shape = rng.choice(EXTENTS, 3).tolist()
    while prod(shape) > most_elements:
        shape = rng.choice(EXTENTS, 3).tolist()
    x, y, g, v = rng.uniform(-1, 1, (4, *shape))
    derivatives = {
        "forward": {},
        "grad": {"grad_out": g},
        "jvp": {"tangent_x": v, "tangent_y": g},
        "double-grad": {"grad_out": g, "grad_x_grad": v},
    }
    return {"x": x, "y": y, "i": rng.integers(-2, 2, 21), **derivatives[mode]}
