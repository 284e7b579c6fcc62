"""Random programs in which every hazard sits behind a selecting op, with an oracle for them.

The oracle works one element at a time in mpmath and, like an `if`, never enters a branch that is
not taken. Its derivatives are differences, with each choice held as it is at the point itself.
"""

import random
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import NamedTuple

from tests.accuracy.closed_forms import mp

POINT = (-1.25, 0.0, 0.5, 1.75)
_SIZE = len(POINT)
_STEP = mp.mpf(2) ** -50

_SMOOTH = {"sin({})": mp.sin, "tanh({})": mp.tanh, "-{}": lambda a: -a, "{} ** 2": lambda a: a * a}
# Each has a NaN or infinite value or derivative at and below 0.
_HAZARDS = {
    "sqrt({})": mp.sqrt,
    "log({})": mp.log,
    "rsqrt({})": lambda a: 1 / mp.sqrt(a),
    "{} ** 1.5": lambda a: a**1.5,
    "(2 / sqrt({}))": lambda a: 2 / mp.sqrt(a),
}
_FLOORS = ("relu({})", "maximum({}, 0, ties='y')", "fmax(0, {})", "where({0} > 0, {0}, 0)")
# Element i of a move is element MOVES[move][i] of its operand.
_MOVES = {
    "{}": (0, 1, 2, 3),
    "flip({})": (3, 2, 1, 0),
    "roll({}, 1)": (3, 0, 1, 2),
    "{}[[2, 2, 0, 1]]": (2, 2, 0, 1),
    "reshape(reshape({}, [2, 2]).T, [4])": (0, 2, 1, 3),
    "concat([{0}[2:], {0}[::3]])": (2, 3, 0, 3),
    "tile({}[1:3], 2)": (1, 2, 1, 2),
}
_SUMS = {
    "broadcast_to(sum({}), [4])": lambda i: range(_SIZE),
    "cumsum({})": lambda i: range(i + 1),
    "tile(sum(reshape({}, [2, 2]), axis=0), 2)": lambda i: (i % 2, i % 2 + 2),
}


# Each makes `v` the arctangent of `hazard` times `w` where `a` is positive, and else `other`.
_BRANCHES = [
    "{v} = vmap(lambda a, w, o: atan({hazard} * w) if a > 0 else o)({a}, {w}, {other})",
    """
def f(a, w, o):
    if not a > 0:
        return o
    return atan(sum({hazard} * ones(2) @ full((2, 1), w / 2)))
{v} = vmap(f)({a}, {w}, {other})""",
    """
{v} = {other}
for i, a in enumerate({a}):
    if a <= 0:
        continue
    {v}[i] = atan({hazard} * {w}[i])""",
    """
a = {a}
{v} = atan({hazard} * {w})
for i in range(4):
    if a[i] <= 0:
        {v}[i] = {other}[i]""",
    """
def f(a, w, o):
    for _ in range(3):
        if a <= 0:
            break
        o = atan({hazard} * w)
    return o
{v} = vmap(f)({a}, {w}, {other})""",
    "{v} = where({a} > 0, stack([atan({hazard} * w) for a, w in zip({a}, {w})]), {other})",
]


class Vector(NamedTuple):
    name: str
    at: Callable  # (x, i) -> element i


class GuardedProgram:
    """`source` assigns the vector `y`, which depends on the input `x`.

    With `control`, some guards are branches, writes and exits, in calls, loops and batches.
    """

    def __init__(self, seed, statements=7, control=False):
        self._random, self._lines = random.Random(seed), []
        self._vectors = [Vector("x", lambda x, i: x[i])]
        makers = [self._outer_guard, self._inner_guard, self._smooth, self._product, self._mixed]
        for _ in range(statements):
            self._random.choices([*makers, self._branch], [3, 2, 1, 2, 2, 3 * control])[0]()
        (self._branch if control else self._outer_guard)()
        self._y = self._product()
        self.source = "\n".join([*self._lines, f"y = {self._y.name}\n"])

    def derivative(self, *directions):
        """Of sum(y) at `POINT`, once along each direction."""
        total = 0
        for signs in product((1, -1), repeat=len(directions)):
            moves = [
                sum(sign * direction[i] for sign, direction in zip(signs, directions, strict=True))
                for i in range(_SIZE)
            ]
            x = tuple(mp.mpf(POINT[i]) + _STEP * float(moves[i]) for i in range(_SIZE))
            total += mp.fprod(signs) * mp.fsum(self._y.at(x, i) for i in range(_SIZE))
        return float(total / (2 * _STEP) ** len(directions))

    def _assign(self, text, at):
        return self._add(f"v{len(self._lines)} = {text}", at)

    def _add(self, statements, at):
        vector = Vector(f"v{len(self._lines)}", cache(at))
        self._lines.append(statements)
        self._vectors.append(vector)
        return vector

    def _any(self):
        return self._random.choice(self._vectors)

    def _pick(self, table):
        return self._random.choice(list(table.items()))

    def _positive(self, vector, i):
        return vector.at(tuple(map(mp.mpf, POINT)), i) > 0

    def _smooth(self):
        a, (text, function) = self._vectors[-1], self._pick(_SMOOTH)
        self._assign(text.format(a.name), lambda x, i: function(a.at(x, i)))

    def _product(self):
        a, b = self._vectors[-1], self._any()
        text = f"{a.name} * cos({b.name}) + x"
        return self._assign(text, lambda x, i: a.at(x, i) * mp.cos(b.at(x, i)) + x[i])

    def _mixed(self):
        a, (text, terms) = self._vectors[-1], self._pick(_SUMS)
        self._assign(text.format(a.name), lambda x, i: mp.fsum(a.at(x, j) for j in terms(i)))

    def _inner_guard(self):
        """The root's derivative is infinite wherever the floor is what was chosen."""
        a, (move, sources) = self._any(), self._pick(_MOVES)
        floored = self._random.choice(_FLOORS).format(a.name)
        self._assign(
            f"sqrt({move.format(floored)})",
            lambda x, i: mp.sqrt(a.at(x, sources[i])) if self._positive(a, sources[i]) else 0,
        )

    def _branch(self):
        a, w, other = self._any(), self._any(), self._vectors[-1]
        hazard, function = self._pick(_HAZARDS)
        names = {"v": f"v{len(self._lines)}", "a": a.name, "w": w.name, "other": other.name}

        def at(x, i):
            if not self._positive(a, i):
                return other.at(x, i)
            return mp.atan(function(a.at(x, i)) * w.at(x, i))

        self._add(self._random.choice(_BRANCHES).format(hazard=hazard.format("a"), **names), at)

    def _outer_guard(self):
        """The hazard is computed everywhere, scaled, moved or summed, and only then guarded."""
        a, weight, other = self._any(), self._any(), self._vectors[-1]
        hazard, function = self._pick(_HAZARDS)
        if self._random.random() < 0.25:
            move, terms = self._pick(_SUMS)
        else:
            move, sources = self._pick(_MOVES)
            terms = lambda i: [sources[i]]  # noqa: E731
        risky = move.format(f"({hazard.format(a.name)} * {weight.name})")
        unsafe = move.format(f"where({a.name} > 0, 0, 1)")

        def at(x, i):
            if not all(self._positive(a, j) for j in terms(i)):
                return other.at(x, i)
            return mp.atan(mp.fsum(function(a.at(x, j)) * weight.at(x, j) for j in terms(i)))

        self._assign(f"where({unsafe} == 0, atan({risky}), {other.name})", at)
