"""Tensor ops and their derivatives, over HTTP.

    with gradwire.Client("http://localhost:8000") as gw:
        gw.op("maximum").grad(x=x, y=y)["grad_x"]

The names in `__all__` are the whole public interface. Every submodule is internal.
"""

from importlib import import_module

__version__ = "0.1.0"

# Imported on first use, so that neither server nor client loads the other. Type checkers read
# __init__.pyi instead.
_HOMES = {
    "AccessError": "client.errors",
    "AsyncClient": "client.asynchronous",
    "Client": "client.synchronous",
    "ConflictError": "client.errors",
    "Error": "client.errors",
    "Function": "client.function",
    "LimitError": "client.errors",
    "Local": "client.local",
    "NotFoundError": "client.errors",
    "Ref": "core.request",
    "RequestError": "client.errors",
    "Result": "client.values",
    "ServerError": "client.errors",
    "SparseArray": "client.sparse",
    "Spec": "client.values",
    "UnavailableError": "client.errors",
    "create_app": "server.app",
    "from_onnx": "onnx.converting",
    "to_jax": "client.bridges",
    "to_scipy": "client.scipy_bridge",
    "to_torch": "client.bridges",
}

__all__ = ["__version__", *_HOMES]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gradwire' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"gradwire.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
