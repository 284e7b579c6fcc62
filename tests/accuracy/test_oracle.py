"""The yardstick itself: its closed forms are right, and it sees the faults it is meant to."""

import numpy as np
import pytest

from tests.accuracy.closed_forms import mp
from tests.accuracy.functions import BY_NAME, higher
from tests.accuracy.oracle import BOUND, sampled, truths_at


@pytest.mark.parametrize("name", BY_NAME)
def test_closed_forms_agree_with_differences(name):
    function, step, compared = BY_NAME[name], mp.mpf(2) ** -60, 0
    for point in [(0.3, 1.7), (1.9, -0.4), (-0.6, 0.9)]:
        point = [mp.mpf(x) for x in point[: len(function.inputs)]]
        for by, claimed in zip(function.derivatives, function.forms(*point), strict=False):
            orders = [by.count(x) for x in function.inputs]
            numerical = mp.diff(lambda *at: function.forms(*at)[0], point, orders, h=step)
            assert abs(claimed - numerical) <= 1e-25 * (1 + abs(claimed)), (by, point)
            compared += 1
    assert compared >= len(function.derivatives)


def test_higher_derivatives_are_right_at_the_ends_of_the_range():
    for x in map(mp.mpf, (1e-300, 0.7, 1e300)):
        found = higher(BY_NAME["log"]).forms(x) + higher(BY_NAME["cos"]).forms(x)
        for got, want in zip(found, (2 / x**3, -6 / x**4, mp.sin(x), mp.cos(x)), strict=True):
            assert abs(got / want - 1) < 1e-40


def test_errors_are_in_ulp_over_the_condition_number():
    _, truths = truths_at(BY_NAME["square"], [np.array([1.5, 1.5, 1e-30], "float32")])
    got = np.array([2.25 + 6 * 2.0**-22, np.nan, 1], "float32")
    np.testing.assert_allclose(truths[""].errors(got), [3, np.inf, 0])


@pytest.mark.parametrize(
    ("name", "by", "textbook"),
    [
        ("tanh", "x", lambda x: 1 - np.tanh(x) ** 2),
        ("expm1", "", lambda x: np.exp(x) - 1),
        ("asinh", "x", lambda x: 1 / np.sqrt(1 + x * x)),
        ("atan", "xx", lambda x: -2 * x / (1 + x * x) ** 2),
    ],
)
def test_textbook_formulas_fail_the_modest_sample(name, by, textbook):
    inputs, truths = sampled(BY_NAME[name], "float32", 160)
    with np.errstate(all="ignore"):
        assert truths[by].errors(textbook(inputs["x"])).max() > BOUND
