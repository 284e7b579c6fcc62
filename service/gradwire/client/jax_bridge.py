"""A stage as a JAX function with a reverse-mode rule of its own."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from gradwire.client.sparse import SparseArray
from gradwire.client.stages import Invocation, Stage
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
    invocation = Invocation(stage, list(arrays))
    results = _REQUEST.bind(*arrays.values(), invocation=invocation)
    return dict(zip(invocation.outputs, results, strict=True))


def _compute(invocation: Invocation, *arrays: Any) -> list[Array]:
    return [np.asarray(x, _dtype(name, x)) for name, x in invocation.run(arrays).items()]


def _eagerly(*arrays: Any, invocation: Invocation) -> list[jax.Array]:
    """The call is direct, so that errors arrive as they are and not wrapped by XLA."""
    return list(map(jnp.asarray, _compute(invocation, *arrays)))


def _abstractly(*arrays: Any, invocation: Invocation) -> list[Any]:
    specs = invocation.run((Spec(x.dtype, x.shape) for x in arrays), dry_run=True)
    shaped: Any = jax.core.ShapedArray
    return [shaped(spec.shape, _dtype(name, spec)) for name, spec in specs.items()]


def _compiled(context: Any, *operands: Any, invocation: Invocation) -> Any:
    struct: Any = jax.ShapeDtypeStruct
    shapes = [struct(x.shape, x.dtype) for x in context.avals_out]
    callback = partial(jax.pure_callback, partial(_compute, invocation), shapes)
    return mlir.lower_fun(callback, multiple_results=True)(context, *operands)


def _batched(
    arrays: Sequence[Any], axes: Sequence[int | None], invocation: Invocation
) -> tuple[list[Any], list[int]]:
    results = invocation.run_batch(_call, jnp.moveaxis, jnp.broadcast_to, arrays, axes)
    return results, [0] * len(results)


def _dtype(name: str, output: Array | SparseArray | Spec) -> np.dtype[Any]:
    """Unless it is told otherwise, JAX narrows 64-bit types."""
    if getattr(output, "layout", "dense") != "dense":
        raise TypeError(f"the result {name!r} is sparse, and a JAX array cannot hold it")
    return np.dtype(jax.dtypes.canonicalize_dtype(output.dtype))


# A primitive of its own, since a bare callback needs a dry run even where nothing is compiled.
_REQUEST: Any = Primitive("gradwire")
_REQUEST.multiple_results = True
_REQUEST.def_impl(_eagerly)
_REQUEST.def_abstract_eval(_abstractly)
mlir.register_lowering(_REQUEST, _compiled)
batching.primitive_batchers[_REQUEST] = _batched
