"""What `import gradwire` promises."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import gradwire

PUBLIC = {
    *("Client", "AsyncClient", "Local", "Function", "Result", "Ref", "Spec", "SparseArray"),
    *("Error", "RequestError", "NotFoundError", "AccessError", "LimitError", "UnavailableError"),
    *("ServerError", "to_torch", "to_jax", "to_scipy", "create_app", "ConflictError", "from_onnx"),
}


def test_the_public_names():
    assert set(gradwire.__all__) == PUBLIC | {"__version__"}
    assert all(getattr(gradwire, name).__doc__ for name in PUBLIC)
    stub = ast.parse(Path(gradwire.__file__).with_suffix(".pyi").read_text())
    assert {node.asname for node in ast.walk(stub) if isinstance(node, ast.alias)} == PUBLIC


def test_the_three_clients_have_the_same_methods():
    def methods(client):
        members = inspect.getmembers(client, inspect.isfunction)
        return {n: inspect.signature(f).parameters for n, f in members if not n.startswith("_")}

    assert methods(gradwire.Client) == methods(gradwire.AsyncClient) == methods(gradwire.Local)


@pytest.mark.slow
def test_a_client_loads_no_server_compiler_or_framework(server):
    script = (
        "import sys, gradwire; gradwire.to_torch, gradwire.to_jax, gradwire.AsyncClient;"
        f"gradwire.Client({server.url!r}).op('abs').forward(x=1); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "httpx" in loaded
    assert not {"fastapi", "uvicorn", "llvmlite", "scipy", "torch", "jax"} & set(loaded)
