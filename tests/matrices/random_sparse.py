"""Seeded programs on long vectors whose matrices stay sparse, so that a missed entry shows."""

import random

import numpy as np

_SIZE = 24
_START = """n = x.shape[0]
threes = lambda v: reshape(v, [-1, 3])
repeated = lambda column: reshape(column * ones(4), [n])"""
_STATEMENTS = [
    "sin({a}) * {b}",
    "{a} + roll({b}, 2) ** 2",
    "{a} * p + tanh(p)",
    "pad({a}[2:] * {b}[:-2], [[1, 1]])",
    "concat([{a}[n // 2:], exp({b}[:n // 2] / 9)])",
    "x[i] * y[j] + {a}",
    "sin(x[i] - x[j]) * {a}",
    "index_add({a}, j, cos(x[i] * flip(y)[i[j]]))",
    "{a}[i] * {b}",
    "sin(concat([ones(4), x[4:] - 2])[i] * (arange(n) + y)[j]) + {a}",
    "x\n{own}[j[:6]] = y[:6]\n{own} = {own}[i] ** 2 * {a}",
    "where(i > j, {a} * {a}, {b})",
    "where({a} > 0, {a} * {b}, y)",
    "where(arange(n) == 3, mean(sin({b})), {a})",
    "{a} * stop_gradient(sum({b}))",
    "reshape(cumsum(reshape({a}, [-1, 3]), 1) ** 2 / 3, [n])",
    "reshape(cumprod(reshape({a}, [2, -1]), 0), [n])",
    "reshape(softmax(reshape({a}, [-1, 2]), 1), [n]) * y",
    "reshape(reshape({a}, [-1, 2, 2]) @ reshape({b}, [-1, 2, 2]), [n])",
    "reshape(vmap(lambda r, c: r * c[argmax(r)])(threes({a}), threes({b})), [n])",
    "reshape(take_along_axis(reshape({a}, [-1, 2]), reshape(i % 2, [-1, 2]), 1), [n]) * {b}",
    "repeated(take_along_axis(reshape({a}, [-1, 4]), argmin(reshape(y, [-1, 4]), 1, True), 1))",
    "{a}\n{own}[i[:9]] = {b}[:9] ** 2",
    "{a}\n{own}[argmax({b})] *= y[0]",
    "{a}\nfor k in range(1, n - 1):\n    {own}[k] = {b}[k - 1] * sin(y[k + 1])",
    "{a}\nfor k in range(n):\n    {own}[i[k]] += {b}[j[k]] ** 2 / 9",
    "{a}\nfor k in range(n - 1, 0, -3):\n    {own}[k] = tanh({own}[k - 1] * {b}[k])",
    "{a}\nfor k in range(3, n):\n    {own}[k] = tanh({own}[k - 3] * p)",
    "{a}\nfor k in range(3):\n    {own}[1:] += sin({own}[:-1]) / 9",
    "{a}\nfor k in range(n):\n    if k + 2 < n and {b}[k] > 0:\n        {own}[k] = sin({b}[k + 2])",
    "{a}\nfor k in range(n):\n    if k % 5 == 0:\n        {own}[k] = {b}[j[k]] * y[k]",
    "{a}\nfor k in range(n):\n    if {b}[k] > 0.8:\n        break\n    {own}[k] *= {b}[-k]",
    "{a}\nc = 0\nfor k in range(5):\n    for m in range(k):\n"
    "        {own}[c] = {b}[k] * y[m]\n        c += 2",
    "{a}\nfor k in range(n // 3):\n    s = 0\n    for m in range(3):\n"
    "        s += {b}[3 * k + m] * y[m]\n    {own}[k] = sin(s)",
    "{a}\nlast = y[0]\nfor k in range(n):\n    {own}[k] = {b}[k] * last\n    last = x[k]",
    "{b}\nv = {a}\nfor k in range(4):\n    {own}, v = sin(roll(v, 1)), {own} * p",
]


def random_sparse(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    names, lines = ["x", "y"], [_START]
    for step in range(rng.randint(1, 3)):
        choice = {"a": names[-1], "b": rng.choice(names), "own": f"t{step}"}
        lines.append(f"t{step} = {rng.choice(_STATEMENTS).format(**choice)}")
        names.append(f"t{step}")
    ending = rng.choice(["{}", "{}[::2] * y[1::2]", "concat([{0}, sum({0} ** 2, keepdims=True)])"])
    (x, y), (i, j) = numbers.uniform(-1, 1, (2, _SIZE)), numbers.integers(-_SIZE, _SIZE, (2, _SIZE))
    inputs = {"x": x, "y": y, "p": np.array(0.7), "i": i, "j": j}
    return "\n".join([*lines, f"out = {ending.format(names[-1])}"]), inputs
