"""Every elementwise function that is measured, and its third and fourth derivatives."""

from functools import cache
from itertools import combinations_with_replacement

from tests.accuracy.closed_forms import ELEMENTARY, WRITTEN_POWERS, mp
from tests.accuracy.special_forms import SPECIAL

OPS = ELEMENTARY + SPECIAL
BY_NAME = {function.name: function for function in OPS + WRITTEN_POWERS}

_STEP_BITS = 80


@cache
def higher(function):
    """The same function, whose forms are those derivatives: central differences of the second.

    A step is far below both 1 and its input, so the precision grows with an input's exponent.
    """
    inputs = function.inputs
    names = ["".join(by) for n in (3, 4) for by in combinations_with_replacement(inputs, n)]

    def forms(*point):
        bits = 3 * sum(abs(mp.mag(x)) for x in point) + 2 * _STEP_BITS
        steps = [mp.ldexp(1, min(mp.mag(x), 0) - _STEP_BITS) for x in point]
        at = cache(
            lambda moves: function.forms(
                *(x + n * h for x, n, h in zip(point, moves, steps, strict=True))
            )
        )

        def derivative(by, moves):
            if len(by) == 2:
                return at(moves)[function.derivatives.index(by)] + 0
            axis = inputs.index(by[-1])
            ends = (
                derivative(by[:-1], (*moves[:axis], moves[axis] + n, *moves[axis + 1 :]))
                for n in (0.5, -0.5)
            )
            return (next(ends) - next(ends)) / steps[axis]

        def defined(by):
            try:
                return derivative(by, (0,) * len(point))
            except (IndexError, TypeError):  # No form there, or beside it.
                return None

        with mp.extraprec(bits):
            return tuple(map(defined, names)) if at((0,) * len(point)) else ()

    return function._replace(forms=function.higher or forms, only=tuple(names))
