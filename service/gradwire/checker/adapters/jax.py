"""JAX's kernels for dense arrays, op by op, through `jax.vjp` and `jax.jvp`."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from gradwire.checker.adapters.autodiff import SAME_EVERYWHERE, Function, Tensors, run_mode

jax: Any = import_module("jax")
jnp: Any = import_module("jax.numpy")
special: Any = import_module("jax.scipy.special")
__version__ = f"JAX {jax.__version__}"

jax.config.update("jax_enable_x64", True)

_AS_IN_NUMPY = (
    *("negative", "equal", "imag", "clip", "sum", "mean", "prod", "max", "min", "any"),
    *("all", "argmax", "argmin", "cumsum", "cumprod", "var", "std", "reshape", "transpose"),
    *("broadcast_to", "squeeze", "expand_dims", "flip", "roll", "tile", "take", "take_along_axis"),
)
_IN_NN = (
    *("sigmoid", "log_sigmoid", "softplus", "relu", "leaky_relu", "elu", "silu", "logsumexp"),
)


def _along_an_axis(function: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(x: Any, axis: int) -> Any:
        if not x.ndim:
            raise NotImplementedError("an axis of a 0-d array")
        return function(x, axis)

    return kernel


def _index_add(x: Any, indices: Any, values: Any, axis: int) -> Any:
    return x.at[(slice(None),) * axis + (indices,)].add(values)


def _astype(x: Any, dtype: str) -> Any:
    return x.astype(dtype)


_KERNELS: dict[str, Callable[..., Any]] = {
    **{name: getattr(jnp, name) for name in (*SAME_EVERYWHERE, *_AS_IN_NUMPY)},
    **{name: getattr(jax.nn, name) for name in _IN_NN},
    "astype": _astype,
    "rsqrt": jax.lax.rsqrt,
    "erf": special.erf,
    "erfc": special.erfc,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "softmax": _along_an_axis(jax.nn.softmax),
    "log_softmax": _along_an_axis(jax.nn.log_softmax),
    "equal_all": jnp.array_equal,
    "stop_gradient": jax.lax.stop_gradient,
    "vector_norm": jnp.linalg.vector_norm,
    "pad": lambda x, pad_width, value: jnp.pad(x, pad_width, constant_values=value),
    "concat": lambda *pieces, axis: jnp.concatenate(pieces, axis),
    "stack": lambda *pieces, axis: jnp.stack(pieces, axis),
    "index_add": _index_add,
    "solve": jnp.linalg.solve,
    "cholesky": jnp.linalg.cholesky,
    "einsum": lambda *factors, equation: jnp.einsum(equation, *factors),
}


class _Jax:
    """An absent seed or tangent is left out of the function, never sent through it as zeros."""

    def tensor(self, value: Any) -> Any:
        if isinstance(value, dict):
            raise NotImplementedError("sparse tensors")
        return jnp.asarray(value)

    def array(self, tensor: Any) -> Any:
        return np.asarray(tensor)

    def pull(self, function: Function, at: Sequence[Any], seeds: Sequence[Any]) -> Sequence[Any]:
        def seeded(*varied: Any) -> list[Any]:
            pairs = zip(function(*varied), seeds, strict=True)
            return [out for out, seed in pairs if seed is not None]

        # JAX's complex gradients are the conjugates of Gradwire's.
        _, backward = jax.vjp(seeded, *at)
        return [g.conj() for g in backward([seed.conj() for seed in seeds if seed is not None])]

    def push(self, function: Function, at: Sequence[Any], tangents: Sequence[Any]) -> Any:
        along = {place: tangent for place, tangent in enumerate(tangents) if tangent is not None}

        def moving(varied: dict[int, Any]) -> Any:
            return function(*(varied.get(place, x) for place, x in enumerate(at)))[0]

        return jax.jvp(moving, [{place: at[place] for place in along}], [along])[1]


@lru_cache(maxsize=1)
def _turn_to(op: str) -> None:
    """JAX keeps a kernel for every shape, which over the whole catalogue comes to gigabytes."""
    jax.clear_caches()


def run(op: str, mode: str, inputs: Tensors, attrs: dict[str, Any]) -> Tensors:
    _turn_to(op)
    return run_mode(_Jax(), _KERNELS.get(op), mode, inputs, attrs)
