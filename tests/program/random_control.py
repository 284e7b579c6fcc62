"""Seeded programs of nested loops, branches, writes, calls and `vmap`, which Python can run too.

A block works on vectors `u` and `v`, a number `s` and a table `t`, and keeps them near 1. Its
hazards are NaN, infinite or refused wherever their guard does not hold.
"""

import random

import numpy as np

_PLAIN = [
    "u = tanh(u + s * v)",
    "u, v = v, sin(u) * y[{k}]",
    "v = tanh(w @ u / n) + v / 3",
    "u = tanh(u @ w / n + x[{k}])",
    "s = tanh(s + mean(u * v))",
    "s = sin(s + t[{k}, {e}] * {i})",
    "s += u[{e}] / 9",
    "v = v / 2 + t[{k}] / 3",
    "u = tanh(cumsum(u) / n + t[-1 - {k}])",
    "v = concat([v[1:], v[:1] * s])",
    "t[{k}] = u * v",
    "t[{k}] += sin(u) / 9",
    "t[{k}, 1:] -= v[:-1] / 9",
    "t[:, {e}] = tanh(s)",
    "t[{k}:{k} + 2, ::-1] = tanh(t[{k} + 1] + u)",
    "t[[{k}, 0, {k}], {e}] = stack([s, u[0], v[0]])",
    "u[{e}] = s * v[-1]",
    "u[:-1] += u[1:] * v[1:] / 9",
    "v = v * cos(u[ids[{k}]]) + x[ids[:2] + 1, 0][1]",
    "v[:2] = solve(tanh(t[{k}:{k} + 2, :2]) + 3 * eye(2), u[:2])",
]
_CONDITIONS = ["s > 0.1", "u[0] < v[1]", "{i} % 2 == 0", "{i} > 0 and s < 0.3", "not max(v) > 0.6"]
_GUARDED = [
    ("s > 0.05", "u = tanh(u * sqrt(s))"),
    ("min(u[:2]) > -0.3", "v = tanh(log(u[:2] + 0.35) @ w[:2])"),
    ("v[0] > 0.05", "s = tanh(mean(w @ (u / sqrt(v[0]))))"),
    ("{i} < 2", "s = tanh(s + y[{i} + y.shape[0] - 2, 0])"),
    ("s > 0.1", "u[:2] = tanh(solve(eye(2) * maximum(s, 0), v[:2]))"),
]
_LOOPS = [
    "for {c} in range({count}):",
    "for {c} in reversed(range({count})):",
    "for {c} in range({i} % 4):",
    "for {c} in range({i} % 3, {count} + 3, 2):",
    "for {c}, row in enumerate(y[:{count}]):\n    v = tanh(v + row)",
    "for {c}, (a, b) in enumerate(zip(x[:{count}], reversed(y))):\n    u = sin(u + a * b)",
]
_START = "u, v, s, t = x[0], y[1], x[1, 0], y"
_RESULT = "u + v * s + mean(t * y, axis=0)"
_WIDTHS, _ROWS = (2, 3, 5, 9, 17, 40), (1, 3, 8, 11, 19, 33)
_TABLE_ROWS = 12


class _Writer:
    def __init__(self, seed):
        self.random, self.functions, self.counters = random.Random(seed), [], 0

    def block(self, depth, counters, exits):
        count = self.random.randint(1, 3)
        return "\n".join(self._statement(depth, counters, exits) for _ in range(count))

    def function(self, depth):
        body = self.block(depth, [], ["return u * s, v, s, t"])
        name = f"f{len(self.functions)}"
        self.functions.append(f"def {name}(u, v, s, t):\n{_indented(body)}\n    return u, v, s, t")
        return name

    def _statement(self, depth, counters, exits):
        choice, i = self.random.choice, self.random.choice(counters or ["1"])
        names = {"i": i, "k": f"{i} % {_TABLE_ROWS - 2}", "e": f"({i} + 1) % n"}
        kind = self.random.choices(range(7), [4, 2, 2, 2, 2 * bool(exits), 1, 1])[0] if depth else 0
        condition = choice(_CONDITIONS).format(**names)
        if kind == 1:
            self.counters += 1
            c, count = f"i{self.counters}", self.random.randint(2, 9 if depth > 1 else 4)
            body = self.block(depth - 1, [*counters, c], [*exits, "break", "continue"])
            return f"{choice(_LOOPS).format(c=c, count=count, i=i)}\n{_indented(body)}"
        if kind == 2:
            yes, no = (_indented(self.block(depth - 1, counters, exits)) for _ in "12")
            return f"if {condition}:\n{yes}" + choice(
                ["", f"\nelse:\n{no}", f"\nelif s < 0:\n{no}"]
            )
        if kind == 3:
            return "if {}:\n    {}".format(*choice(_GUARDED)).format(**names)
        if kind == 4:
            return f"if {condition}:\n    {choice(exits)}"
        if kind == 5:
            return f"u, v, s, t = {self.function(depth - 1)}(v, u, s, t)"
        if kind == 6:
            return (
                f"v = mean(stack([tanh(u * j + t[j]) for j in range({choice([2, 11])})]), axis=0)"
            )
        return choice(_PLAIN).format(**names)


def _indented(text):
    return "\n".join(f"    {line}" for line in text.split("\n"))


def random_control(seed):
    """A program and its inputs. Every other one maps its work over a batch."""
    writer, rng = _Writer(seed), np.random.default_rng(seed)
    step = writer.block(2, ["i"], ["break", "continue"])
    work = f"for i in range({writer.random.choice([3, 9, 20])}):\n{_indented(step)}"
    if seed % 2:
        start = _START.replace("x[0], y[1], x[1, 0]", "first, y[1], first[0]")
        one = _indented(f"{start}\n{work}\nreturn {_RESULT}")
        main = f"def one(first):\n{one}\nvmap(one)(batch)"
    else:
        main = f"{_START}\n{work}\n{_RESULT}"
    n, rows = rng.choice(_WIDTHS), rng.choice(_ROWS)
    shapes = {"x": (_TABLE_ROWS, n), "y": (_TABLE_ROWS, n), "w": (n, n), "batch": (rows, n)}
    inputs = {name: rng.uniform(-1, 1, shape) for name, shape in shapes.items()}
    inputs["ids"] = rng.integers(-2, 2, _TABLE_ROWS)
    return "\n".join(["n = x.shape[1]", *writer.functions, main]), inputs
