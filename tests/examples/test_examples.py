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


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_javascript_gets_the_gradient():
    done = subprocess.run(
        ["node", EXAMPLES / "fetch.mjs"], env=os.environ, capture_output=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    x = np.array([-1.5, 1, 2])
    assert json.loads(done.stdout) == {
        "f": scipy.optimize.rosen(x),
        "gradient": scipy.optimize.rosen_der(x).tolist(),
    }
