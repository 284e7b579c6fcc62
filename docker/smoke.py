"""Run inside a built image, with the image's own command as arguments, by scripts/build-images."""

import importlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
from numpy.testing import assert_allclose

KEY = "smoke-test-key"
START_SECONDS = 120


def is_healthy() -> bool:
    check = subprocess.run([sys.executable, "/opt/healthcheck.py"], capture_output=True)
    return check.returncode == 0


def check_user() -> None:
    assert os.getuid() != 0, "the image runs as root"
    assert not os.access(sys.prefix, os.W_OK), "the server could rewrite its own code"
    for name in ("XDG_CACHE_HOME", "CUPY_CACHE_DIR"):
        if name in os.environ:
            Path(os.environ[name]).mkdir(parents=True, exist_ok=True)


def check_gradient(http: httpx.Client, engine: str) -> None:
    x = np.linspace(-3, 3, 1001)
    request = {"program": "sum(tanh(x) * x)", "inputs": {"x": x.tolist()}, "engine": engine}
    reply = http.post("/v1/eval/grad", json=request).raise_for_status().json()
    assert_allclose(reply["outputs"]["grad_x"]["data"], np.tanh(x) + x / np.cosh(x) ** 2, 1e-12)
    print(f"right gradient from the {reply['meta']['engine']} engine on {reply['meta']['device']}")


def check_cuda_compiles() -> None:
    """CuPy must find NVRTC among the wheels. Compiling needs no GPU."""
    from cupy_backends.cuda.libs import nvrtc

    program = nvrtc.createProgram('extern "C" __global__ void k(float* x) { *x = 1; }', "k", [], [])
    nvrtc.compileProgram(program, ["--gpu-architecture=sm_90"])
    print(f"NVRTC {nvrtc.getVersion()} made a cubin of {len(nvrtc.getCUBIN(program))} bytes")


def main(command: list[str]) -> None:
    check_user()
    if "CUPY_CACHE_DIR" in os.environ:
        importlib.import_module("cupy")
        check_cuda_compiles()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # A build container shares the host's network, so this server stays on loopback.
    os.environ.update(GRADWIRE_HOST="127.0.0.1", GRADWIRE_PORT=str(port), GRADWIRE_API_KEY=KEY)
    assert not is_healthy(), "the health check passes with no server"
    server = subprocess.Popen(command)
    try:
        give_up = time.monotonic() + START_SECONDS
        while not is_healthy():
            assert server.poll() is None, "the server exited"
            assert time.monotonic() < give_up, "the server never became healthy"
            time.sleep(0.5)
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http:
            assert http.get("/v1/info").status_code == 401
            http.headers["Authorization"] = f"Bearer {KEY}"
            check_gradient(http, "reference")
            check_gradient(http, "fused")
    finally:
        server.terminate()
    assert server.wait(60) == 0, "SIGTERM did not end the server cleanly"


if __name__ == "__main__":
    main(sys.argv[1:])
