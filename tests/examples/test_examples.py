"""Each example, run against a real server and checked against mathematics."""

import json
import os
import runpy
import shutil
import subprocess
from itertools import permutations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.special

import gradwire

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture(autouse=True)
def _use_the_test_server(server, monkeypatch):
    monkeypatch.setenv("GRADWIRE_URL", server.url)
    monkeypatch.delenv("GRADWIRE_API_KEY", raising=False)


def load(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / name)))


def figures(printed):
    pairs = (line.split(": ") for line in printed.splitlines() if ": " in line)
    return {name: float(value) for name, value in pairs}


def test_logistic_regression_reaches_the_minimum(capsys):
    example = load("logistic_regression.py")
    features, labels = example.make_data()
    w = example.main()
    margins = labels * (features @ w)
    # The loss is strictly convex, so a point with no gradient is the minimum.
    pulls = labels * scipy.special.expit(-margins)
    assert abs(example.PENALTY * w - features.T @ pulls).max() < 1e-8 * len(labels)
    loss = np.logaddexp(0, -margins).sum() + example.PENALTY / 2 * w @ w
    assert figures(capsys.readouterr().out)["loss"] == pytest.approx(loss, abs=1e-8)


@pytest.mark.slow
def test_network_solves_the_equation(tmp_path):
    x, u = load("physics_informed.py").main(tmp_path / "plot.png")
    np.testing.assert_allclose(u, np.sin(np.pi * x), atol=1e-4)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_lennard_jones_derivatives_match_the_pair_formulas():
    example = load("lennard_jones.py")
    r = example.shaken_icosahedron()
    v = np.random.default_rng(1).standard_normal(r.shape)
    forces, product = np.zeros_like(r), np.zeros_like(r)
    for i, j in permutations(range(len(r)), 2):
        d = np.linalg.norm(r[i] - r[j])
        unit, shift = (r[i] - r[j]) / d, v[i] - v[j]
        slope, bend = 24 * d**-7 - 48 * d**-13, 624 * d**-14 - 168 * d**-8
        forces[i] -= slope * unit
        product[i] += (bend - slope / d) * (unit @ shift) * unit + slope / d * shift
    with gradwire.Client() as gw:
        cluster = gw.program(example.ENERGY)
        np.testing.assert_allclose(example.energy_and_forces(cluster, r)[1], forces, atol=1e-11)
        np.testing.assert_allclose(example.hessian_times(cluster, r, v), product, atol=1e-9)


def test_lennard_jones_cluster_relaxes_to_its_known_minimum(capsys):
    load("lennard_jones.py").main()
    # A centred icosahedron of radius a has 12 pairs at a, then 30, 30 and 6 across its shell.
    edge = 1 / np.sin(2 * np.pi / 5)
    counts, distances = [12, 30, 30, 6], np.array([1, edge, edge * (1 + 5**0.5) / 2, 2])
    lowest = -((counts @ distances**-6) ** 2) / (counts @ distances**-12)
    relaxed = figures(capsys.readouterr().out)["energy once relaxed"]
    assert relaxed == pytest.approx(lowest, abs=2e-6)


@pytest.mark.slow
def test_predator_prey_fit_is_the_one_that_scipy_finds(tmp_path):
    example = load("predator_prey.py")
    found = example.main(tmp_path / "plot.png")
    observed = example.make_data()

    def residuals(logs):
        (a, b, c, d), start = np.exp(logs[:4]), np.exp(logs[4:])
        path = scipy.integrate.odeint(
            lambda u, _: [u[0] * (a - b * u[1]), u[1] * (d * u[0] - c)],
            start,
            [0, *example.TIMES],
            rtol=1e-11,
            atol=1e-11,
        )
        return np.log(path[1:] / observed).ravel()

    best = scipy.optimize.least_squares(residuals, np.log(example.TRUTH), "3-point", diff_step=1e-4)
    np.testing.assert_allclose(found, np.exp(best.x), 1e-5)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_standard_errors_are_those_of_the_fisher_information():
    example = load("standard_errors.py")
    (x, counts), (found, errors) = example.make_data(), example.main()
    design = np.column_stack([np.ones(len(x)), x])
    rates = np.exp(design @ found)
    np.testing.assert_allclose(design.T @ (counts - rates), 0, atol=1e-4)
    np.testing.assert_allclose(errors**2, np.diag(np.linalg.inv(design.T * rates @ design)))


def test_bratus_problem_has_its_known_solution(capsys):
    u = load("boundary_value.py").main()
    x = np.linspace(0, 1, len(u) + 2)[1:-1]
    theta = scipy.optimize.brentq(lambda theta: theta - 2**0.5 * np.cosh(theta / 4), 0, 4)
    exact = -2 * np.log(np.cosh((x - 0.5) * theta / 2) / np.cosh(theta / 4))
    np.testing.assert_allclose(u, exact, 0, 1e-8)
    assert figures(capsys.readouterr().out)["entries in the Jacobian"] == 3 * len(u) - 2


needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs Node")


def node(name, *arguments):
    command = ["node", EXAMPLES / name, *arguments]
    done = subprocess.run(command, env=os.environ, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
@needs_node
def test_hamiltonian_draws_match_the_posterior_by_quadrature():
    printed = node("hamiltonian.mjs", "1000")
    dose, deaths = np.array([-0.86, -0.3, -0.05, 0.73]), np.array([0, 1, 3, 5])
    grid = np.stack(np.meshgrid(np.linspace(-8, 12, 300), np.linspace(-20, 60, 300))).reshape(2, -1)
    logits = grid.T @ [np.ones(4), dose]
    logs = (deaths * logits - 5 * np.logaddexp(0, logits)).sum(1) - (grid**2).sum(0) / 200
    weights = scipy.special.softmax(logs)
    mean = grid @ weights
    deviation = np.sqrt(grid**2 @ weights - mean**2)
    # Four standard errors, if a quarter of the draws are in effect independent.
    np.testing.assert_array_less(abs(printed["mean"] - mean), 4 * deviation / 250**0.5)
    np.testing.assert_allclose(printed["deviation"], deviation, 0.2)
    assert 0.8 < printed["accepted"] < 1


@needs_node
def test_javascript_gets_the_gradient():
    x = np.array([-1.5, 1, 2])
    assert node("fetch.mjs") == {
        "f": scipy.optimize.rosen(x),
        "gradient": scipy.optimize.rosen_der(x).tolist(),
    }
