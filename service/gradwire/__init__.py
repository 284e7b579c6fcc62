"""Tensor ops and their derivatives, over HTTP.

    with gradwire.Client("http://localhost:8000") as gw:
        gw.op("maximum").grad(x=x, y=y)["grad_x"]

The names in `__all__` are the whole public interface. Every submodule is internal.
"""

from importlib import import_module

__version__ = "0.1.0"

# Imported on first use, so that the server does not load the client. Type checkers read
# __init__.pyi instead.
_HOMES = {
    "AccessError": "errors",
    "AsyncClient": "asynchronous",
    "Client": "synchronous",
    "Error": "errors",
    "Function": "function",
    "LimitError": "errors",
    "Local": "local",
    "NotFoundError": "errors",
    "Ref": "values",
    "RequestError": "errors",
    "Result": "values",
    "ServerError": "errors",
    "SparseArray": "sparse",
    "Spec": "values",
    "UnavailableError": "errors",
    "to_jax": "bridges",
    "to_torch": "bridges",
}

__all__ = ["__version__", *_HOMES]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gradwire' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"gradwire.client.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
