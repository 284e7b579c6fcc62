"""Tensor ops and their derivatives, over HTTP."""

__version__ = "0.1.0"

__all__ = ["__version__"]
