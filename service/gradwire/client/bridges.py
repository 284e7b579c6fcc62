"""Ops and programs as functions that PyTorch and JAX can differentiate."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gradwire.client.function import Function
from gradwire.client.stages import Stage
from gradwire.client.values import Result


def to_torch(
    function: Function[Result], *, device: str = "auto", engine: str = "auto"
) -> Callable[..., Any]:
    """`function` as a function of keyword tensors that autograd differentiates twice.

    It returns its result, or a dict if it has several. Inputs that are not PyTorch tensors, such
    as numbers and refs, are constants. `device` and `engine` say how Gradwire computes.
    Under `torch.func.vmap` the whole batch is one request.
    """
    from gradwire.client.torch_bridge import apply, is_tensor

    return _bridge(Stage.first(function, device, engine), is_tensor, apply)


def to_jax(
    function: Function[Result], *, device: str = "auto", engine: str = "auto"
) -> Callable[..., Any]:
    """As `to_torch`, for JAX: twice in reverse mode, and under `jit` and `vmap`."""
    from gradwire.client.jax_bridge import apply, is_tensor

    return _bridge(Stage.first(function, device, engine), is_tensor, apply)


def _bridge(
    stage: Stage,
    is_tensor: Callable[[object], bool],
    apply: Callable[[Stage, dict[str, Any]], dict[str, Any]],
) -> Callable[..., Any]:
    def bridged(**inputs: Any) -> Any:
        tensors = {name: value for name, value in inputs.items() if is_tensor(value)}
        constants = {name: value for name, value in inputs.items() if name not in tensors}
        results = apply(replace(stage, constants=constants), tensors)
        return next(iter(results.values())) if len(results) == 1 else results

    return bridged
