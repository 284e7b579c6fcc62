"""The GradBench programs and their adapter."""

import json
import subprocess
import sys
from math import factorial
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import gradwire
from benchmarks.gradbench import samples
from benchmarks.gradbench.__main__ import respond
from benchmarks.gradbench.problems import MODULES


@pytest.fixture(scope="module")
def gw():
    with gradwire.Local() as local:
        yield local


def evaluated(gw, module, function, given):
    message = {"kind": "evaluate", "module": module, "function": function, "input": given}
    response = respond(gw, message)
    assert response["success"], response["error"]
    return json.loads(json.dumps(response["output"]))


def test_gradients_have_their_closed_forms(gw):
    x = np.array([0.5, 1.5, 2.0, 0.25])
    given, matrix = {"x": x.tolist()}, np.arange(16.0).reshape(4, 4) ** 2 % 7
    t = np.linspace(-1, 1, 9)
    powers = np.vander(t, 4, increasing=True)
    cases = {
        "lse": (given, softmax(x)),
        "llsq": (given | {"n": 9}, powers.T @ (powers @ x - np.sign(t))),
        # The solution is a quartic in time, which Runge-Kutta follows exactly.
        "ode": (given | {"s": 3}, x.prod() * 2**4 / factorial(4) / x),
        "det": (
            {"A": matrix.ravel().tolist(), "ell": 4},
            (np.linalg.det(matrix) * np.linalg.inv(matrix).T).ravel(),
        ),
    }
    for module, (sent, want) in cases.items():
        np.testing.assert_allclose(evaluated(gw, module, "gradient", sent), want, 1e-12, 1e-12)


def test_a_newton_step_takes_each_centroid_to_the_mean_of_its_points(gw):
    given = {"points": [[0, 0], [2, 0], [9, 9], [9, 7]], "centroids": [[0, 1], [8, 8]]}
    assert evaluated(gw, "kmeans", "dir", given) == [[-1, 1], [-1, 0]]


@pytest.mark.slow
def test_the_sparse_jacobian_has_the_protocols_blocks(gw):
    camera = [0, 0, 0, 0, 0, -2, 8, 1, 1, 0, 0]  # It sees the point at (1, 1) + 8 * (1, 2) / 2.
    given = {"n": 2, "m": 3, "p": 12, "cam": camera, "x": [1, 2, 0], "w": 0.5, "feat": [0, 0]}
    found = evaluated(gw, "ba", "jacobian", given)
    assert found["rows"] == [*range(0, 361, 15), *range(361, 366), 372]
    assert found["cols"] == [*[*range(11), 22, 23, 24, 31] * 2, 42]
    by_principal_point, by_weight = found["vals"][7:9] + found["vals"][22:24], found["vals"][14::15]
    assert (by_principal_point, by_weight, found["vals"][-1]) == ([0.5, 0, 0, 0.5], [5, 9], -1)


@pytest.mark.parametrize("modes", ["rr", "rf", "fr", "ff"])
@pytest.mark.parametrize(
    ("module", "given", "published"),
    [
        ("particle", {"w": 0}, 0.2071918746486116),
        ("saddle", {"start": [1, 1]}, [8.246324826140356e-06] * 4),
    ],
)
@pytest.mark.grid(fast_one_in=4)
def test_nested_descents_end_where_gradbench_says(gw, module, given, published, modes):
    np.testing.assert_allclose(evaluated(gw, module, modes, given), published, 1e-9)


@pytest.mark.bridges
@pytest.mark.grid(one_in=2)
@pytest.mark.parametrize(
    ("make", "sizes"),
    [
        (samples.gmm, (3, 2, 5)),
        (samples.ba, (2, 3, 5)),
        (samples.ht, (9, 4)),
        (samples.lstm, (2, 6, 3)),
    ],
)
def test_the_larger_programs_agree_with_jax(gw, make, sizes):
    jax = pytest.importorskip("jax")
    from benchmarks.gradbench.suite import check_agreement, on_jax

    module, function, _, given = make(np.random.default_rng(0), *sizes)
    task = MODULES[module](given)[function]
    with jax.enable_x64():
        check_agreement(task, task.call(gw, task.inputs)(), on_jax(module, task)())


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"kind": "define", "module": "nbody"}, "no module 'nbody'"),
        ({"module": "hello", "function": "cube", "input": 2}, "only square, double"),
        ({"module": "ode", "function": "primal", "input": {"x": [1]}}, "KeyError('s')"),
        ({"module": "lse", "function": "primal", "input": {"x": []}}, "max"),
    ],
)
def test_a_failure_names_its_cause(gw, message, cause):
    response = respond(gw, {"kind": "evaluate", **message})
    assert not response["success"]
    assert cause in response["error"]


@pytest.mark.slow
def test_the_adapter_answers_each_line():
    given = {"x": [0, 0], "min_runs": 3, "min_seconds": 0}
    messages = [
        {"kind": "start", "eval": "lse"},
        {"kind": "define", "module": "lse"},
        {"kind": "evaluate", "module": "lse", "function": "gradient", "input": given},
        {"kind": "analysis", "of": 2, "valid": True},
    ]
    lines = "".join(f"{json.dumps({'id': at, **one})}\n" for at, one in enumerate(messages))
    command, root = [sys.executable, "-m", "benchmarks.gradbench"], Path(__file__).parents[2]
    answers = subprocess.check_output(command, input=lines, text=True, cwd=root).splitlines()
    start, define, evaluate, analysis = map(json.loads, answers)
    assert (start["tool"], define, analysis) == ("gradwire", {"id": 1, "success": True}, {"id": 3})
    assert evaluate["output"] == [0.5, 0.5]
    assert [one["name"] for one in evaluate["timings"]] == ["compile", *["evaluate"] * 3]
