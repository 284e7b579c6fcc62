"""Installed outside the checkout, with only its declared dependencies, the package serves."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

ROOT = Path(__file__).parents[2]


def pip(python, *arguments):
    subprocess.run([python, "-m", "pip", "--quiet", *arguments], check=True, timeout=1200)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_answers_curl_with_gradients(source, start_server, tmp_path, monkeypatch):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, "-m", "venv", "env"], check=True)
    python = tmp_path / "env/bin/python"
    if source == "wheel":
        pip(python, "wheel", "--no-deps", ROOT)
    pip(python, "install", next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}"))
    helpers = "from gradwire.onnx.library import helpers; assert 'onnx_resize' in helpers()"
    subprocess.run([python, "-c", helpers], check=True)
    server = start_server(command=[tmp_path / "env/bin/gradwire"])

    def curl(route, *parts):
        forms = [word for part in parts for word in ("-F", part)]
        command = ["curl", "-sS", "--fail", "-D-", "-o", "reply.npz", *forms, server.url + route]
        assert '"engine":"fused"' in subprocess.check_output(command, text=True)

    rng = np.random.default_rng(0)
    x, y, g = rng.standard_normal((3, 100_000), np.float32)
    for name, array in zip("xyg", (x, y, g), strict=True):
        np.save(name, array)
    curl("/v1/ops/maximum/grad", "x=@x.npy", "y=@y.npy", "grad_out=@g.npy")
    with np.load("reply.npz") as grads:
        np.testing.assert_array_equal(grads["grad_x"], np.where(x > y, g, 0), strict=True)

    matrix = scipy.sparse.random_array((100_000, 50), density=0.02, format="csr", rng=rng)
    scipy.sparse.save_npz("matrix.npz", matrix)
    curl("/v1/ops/sum/grad?axis=1", "x=@matrix.npz", "grad_out=@g.npy")
    gradient = scipy.sparse.load_npz("reply.npz")
    np.testing.assert_array_equal(gradient.indices, matrix.indices)
    np.testing.assert_array_equal(gradient.data, g[matrix.tocoo().row])
