"""A workload as PyTorch and JAX users would write it. Each runner returns Gradwire's outputs."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import torch

from benchmarks.workloads import Workload

Runner = Callable[[], dict[str, Any]]


def _torch_second_derivative(function: Callable[[Any], Any], x: Any) -> Any:
    x = x.detach().requires_grad_()
    (first,) = torch.autograd.grad(function(x).sum(), x, create_graph=True)
    return torch.autograd.grad(first.sum(), x, create_graph=True)[0]


def _second_derivative(grad: Callable[..., Any], function: Callable[[Any], Any], x: Any) -> Any:
    return grad(lambda x: grad(lambda x: function(x).sum())(x).sum())(x)


def _jax_cross_entropy(x: Any, labels: Any) -> Any:
    return -jnp.take_along_axis(jax.nn.log_softmax(x), labels[:, None], axis=1).mean()


def _namespace(library: Any, cross_entropy: Any, second_derivative: Any) -> SimpleNamespace:
    return SimpleNamespace(
        maximum=library.maximum,
        where=library.where,
        tanh=library.tanh,
        cross_entropy=cross_entropy,
        second_derivative=second_derivative,
    )


_CROSS_ENTROPY = torch.nn.functional.cross_entropy
_EAGER = _namespace(torch, _CROSS_ENTROPY, _torch_second_derivative)
_TORCH_FUNC = _namespace(torch, _CROSS_ENTROPY, partial(_second_derivative, torch.func.grad))
_JAX = _namespace(jnp, _jax_cross_entropy, partial(_second_derivative, jax.grad))


def _split(work: Workload, tensors: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs that are differentiated, and the other inputs."""
    plain = {name: x for name, x in tensors.items() if not name.startswith("grad_")}
    varied = {name: x for name, x in plain.items() if f"grad_{name}" in work.outputs}
    return varied, {name: x for name, x in plain.items() if name not in varied}


def torch_eager(work: Workload) -> Runner:
    tensors = {name: torch.from_numpy(array) for name, array in work.inputs.items()}
    varied, fixed = _split(work, tensors)
    second, seed = work.mode == "double-grad", tensors.get("grad_out")
    targets = varied | ({"out_grad": seed} if "grad_out_grad" in work.outputs else {})
    for tensor in targets.values():
        tensor.requires_grad_()

    def run() -> dict[str, Any]:
        out = work.function(_EAGER, **varied, **fixed)
        grads = torch.autograd.grad(out, list(varied.values()), seed, create_graph=second)
        if second:
            along = [tensors[f"grad_{name}_grad"] for name in varied]
            grads = torch.autograd.grad(
                grads, list(targets.values()), along, materialize_grads=True
            )
        found = {f"grad_{name}": g.detach() for name, g in zip(targets, grads, strict=True)}
        return found | {"out": out.detach()}

    return run


def _functional(work: Workload, xp: Any, vjp: Any, ones_like: Any) -> Callable[..., dict[str, Any]]:
    """One pure function of all the tensors, for a compiler to see whole."""

    def compute(tensors: dict[str, Any]) -> dict[str, Any]:
        varied, fixed = _split(work, tensors)
        out, pull = vjp(lambda xs: work.function(xp, **xs, **fixed), varied)
        seed = tensors["grad_out"] if "grad_out" in tensors else ones_like(out)
        found = {"out": out}
        if work.mode == "grad":
            (grads,) = pull(seed)
        else:

            def first(xs: dict[str, Any], g: Any) -> Any:
                return vjp(lambda xs: work.function(xp, **xs, **fixed), xs)[1](g)[0]

            along = {name: tensors[f"grad_{name}_grad"] for name in varied}
            grads, found["grad_out_grad"] = vjp(first, varied, seed)[1](along)
        found |= {f"grad_{name}": g for name, g in grads.items()}
        return {name: found[name] for name in work.outputs}

    return compute


def jax_jit(work: Workload) -> Runner:
    tensors = {name: jnp.asarray(array) for name, array in work.inputs.items()}
    compiled = jax.jit(_functional(work, _JAX, jax.vjp, jnp.ones_like))
    return lambda: jax.block_until_ready(compiled(tensors))


def torch_compile(work: Workload) -> Runner:
    torch.compiler.reset()
    tensors = {name: torch.from_numpy(array) for name, array in work.inputs.items()}
    function = _functional(work, _TORCH_FUNC, torch.func.vjp, torch.ones_like)
    compiled = torch.compile(function, fullgraph=True, dynamic=False)
    return lambda: compiled(tensors)
