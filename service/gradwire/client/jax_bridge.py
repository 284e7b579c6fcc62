"""A stage as a JAX function with a reverse-mode rule of its own."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero

from gradwire.client.sparse import SparseArray
from gradwire.client.stages import Stage
from gradwire.client.values import Spec
from gradwire_ops.tensor.dense import Array

Arrays: TypeAlias = dict[str, Any]


def is_tensor(value: object) -> bool:
    return isinstance(value, jax.Array)


def apply(stage: Stage, arrays: Arrays) -> Arrays:
    @jax.custom_vjp
    def remote(arrays: Arrays) -> Arrays:
        return _call(stage, arrays)

    def forward(primals: dict[str, CustomVJPPrimal]) -> tuple[Arrays, Any]:
        inputs = {name: primal.value for name, primal in primals.items()}
        # What is kept for the backward pass must be arrays or structure, so names go in as keys.
        wanted = {name: None for name, p in primals.items() if p.perturbed and _inexact(p.value)}
        return remote(inputs), (inputs, wanted)

    def backward(kept: Any, cotangents: Arrays) -> tuple[Arrays]:
        inputs, wanted = kept
        # JAX's complex gradients are the conjugates of Gradwire's, coming in and going out.
        incoming = {
            name: jnp.conj(cotangent)
            for name, cotangent in cotangents.items()
            if not isinstance(cotangent, SymbolicZero) and _inexact(cotangent)
        }
        found = stage.backward(apply, inputs, incoming, wanted)
        return ({name: jnp.conj(found[name]) if name in found else None for name in inputs},)

    remote.defvjp(forward, backward, symbolic_zeros=True)
    return remote(arrays)


def _inexact(array: Any) -> bool:
    return array.dtype != jax.dtypes.float0 and jnp.issubdtype(array.dtype, jnp.inexact)


def _call(stage: Stage, arrays: Arrays) -> Arrays:
    def compute(values: Arrays) -> dict[str, Array]:
        result = stage.run(values)
        dtypes = {name: _dtype(name, value) for name, value in result.items()}
        return {name: np.asarray(value, dtypes[name]) for name, value in result.items()}

    # Outside a trace the call is direct, so that errors arrive as they are and not wrapped by XLA.
    if not any(isinstance(array, jax.core.Tracer) for array in arrays.values()):
        return {name: jnp.asarray(value) for name, value in compute(arrays).items()}
    specs = stage.run({name: Spec(a.dtype, a.shape) for name, a in arrays.items()}, dry_run=True)
    struct: Any = jax.ShapeDtypeStruct
    shapes = {name: struct(spec.shape, _dtype(name, spec)) for name, spec in specs.items()}
    results: Arrays = jax.pure_callback(compute, shapes, arrays, vmap_method="sequential")
    return results


def _dtype(name: str, output: Array | SparseArray | Spec) -> np.dtype[Any]:
    """Unless it is told otherwise, JAX narrows 64-bit types."""
    if getattr(output, "layout", "dense") != "dense":
        raise TypeError(f"the result {name!r} is sparse, and a JAX array cannot hold it")
    return np.dtype(jax.dtypes.canonicalize_dtype(output.dtype))
