"""Adapters for well-known frameworks. Each module has the `run` that any adapter has."""

SHIPPED = ("jax", "paddle", "torch")
