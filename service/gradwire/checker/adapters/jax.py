"""JAX's kernels for dense arrays, op by op, through `jax.vjp` and `jax.jvp`."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from gradwire.checker.adapters.autodiff import (
    IN_LINALG,
    IN_SPECIAL,
    SAME_EVERYWHERE,
    TRANSFORMS,
    Function,
    Tensors,
    each_axis,
    results_of,
    run_mode,
    running,
    with_our_signs,
)

jax: Any = import_module("jax")
jnp: Any = import_module("jax.numpy")
special: Any = import_module("jax.scipy.special")
scipy_linalg: Any = import_module("jax.scipy.linalg")
__version__ = f"JAX {jax.__version__}"

jax.config.update("jax_enable_x64", True)

_AS_IN_NUMPY = (
    *("negative", "equal", "imag", "clip", "sum", "mean", "prod", "max", "min", "any"),
    *("all", "argmax", "argmin", "cumsum", "cumprod", "var", "std", "reshape", "transpose"),
    *("broadcast_to", "squeeze", "expand_dims", "flip", "roll", "tile", "take", "take_along_axis"),
    *(
        "exp2",
        "cbrt",
        "diag",
        "tril",
        "triu",
        "outer",
        "cross",
        "dot",
        "tensordot",
        "interp",
        "diff",
    ),
    "moveaxis",
)
_SPECIAL = (*IN_SPECIAL, "erf", "erfc", "betaln")
_IN_NN = (
    *("sigmoid", "log_sigmoid", "softplus", "relu", "leaky_relu", "elu", "silu", "logsumexp"),
)


def _along_an_axis(function: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(x: Any, axis: int, **attrs: Any) -> Any:
        if not x.ndim:
            raise NotImplementedError("an axis of a 0-d array")
        return function(x, axis, **attrs)

    return kernel


def _at_slices(how: str) -> Callable[..., Any]:
    return lambda x, indices, values, axis: getattr(x.at[(slice(None),) * axis + (indices,)], how)(
        values
    )


def _index_put(x: Any, indices: Any, values: Any, accumulate: bool) -> Any:
    return getattr(x.at[tuple(jnp.moveaxis(indices, -1, 0))], "add" if accumulate else "set")(
        values
    )


def _pad(x: Any, pad_width: Any, value: float, mode: str = "constant") -> Any:
    return jnp.pad(x, pad_width, mode, **({"constant_values": value} if mode == "constant" else {}))


def _conv(
    x: Any, weight: Any, stride: Any, padding: Any, dilation: Any, groups: int, bias: Any = None
) -> Any:
    rank = x.ndim - 2
    margins = padding.upper() if isinstance(padding, str) else each_axis(padding, rank)
    steps = each_axis(stride, rank), margins, None, each_axis(dilation, rank)
    found = jax.lax.conv_general_dilated(x, weight, *steps, feature_group_count=groups)
    return found if bias is None else found + bias.reshape(-1, *[1] * rank)


def _attention(query: Any, key: Any, value: Any, causal: bool, scale: Any, mask: Any = None) -> Any:
    if not key.size or key.shape != value.shape:
        raise NotImplementedError("no keys, or values of another width")
    heads = (x[..., None, :] for x in (query, key, value))
    return jax.nn.dot_product_attention(*heads, mask=mask, scale=scale, is_causal=causal)[..., 0, :]


def _only_matrices(function: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(x: Any, y: Any, **attrs: Any) -> Any:
        if x.ndim > 2:
            raise NotImplementedError("a batch")
        return function(x, y, **attrs)

    return kernel


def _with_wide_indices(values: Any, indices: Any) -> Any:
    return values, indices.astype(np.int64)


def _searchsorted(x: Any, y: Any, side: str) -> Any:
    if x.ndim > 1:
        raise NotImplementedError("a batch")
    return jnp.searchsorted(x, y, side).astype(np.int64)


def _astype(x: Any, dtype: str) -> Any:
    return x.astype(dtype)


_KERNELS: dict[str, Callable[..., Any]] = {
    **{name: getattr(jnp, name) for name in (*SAME_EVERYWHERE, *_AS_IN_NUMPY)},
    **{name: getattr(jax.nn, name) for name in _IN_NN},
    "astype": _astype,
    "rsqrt": jax.lax.rsqrt,
    **{name: getattr(special, name) for name in _SPECIAL},
    "lgamma": special.gammaln,
    "polygamma": lambda x, n: special.polygamma(n, x),
    "logcumsumexp": running(jax.lax.cumlogsumexp),
    "gelu": lambda x, approximate="none": jax.nn.gelu(x, approximate == "tanh"),
    "softmax": _along_an_axis(jax.nn.softmax),
    "log_softmax": _along_an_axis(jax.nn.log_softmax),
    "equal_all": jnp.array_equal,
    "stop_gradient": jax.lax.stop_gradient,
    "vector_norm": jnp.linalg.vector_norm,
    "pad": _pad,
    "concat": lambda *pieces, axis: jnp.concatenate(pieces, axis),
    "stack": lambda *pieces, axis: jnp.stack(pieces, axis),
    **{f"index_{how}": _at_slices(how) for how in ("add", "max", "min")},
    "index_put": _index_put,
    **{name: getattr(jnp.linalg, name) for name in IN_LINALG},
    "expm": scipy_linalg.expm,
    "lstsq": _only_matrices(lambda x, y: jnp.linalg.lstsq(x, y)[0]),
    "solve_triangular": _only_matrices(scipy_linalg.solve_triangular),
    "trace": lambda x, offset: jnp.trace(x, offset, -2, -1),
    "diagonal": lambda x, offset: jnp.diagonal(x, offset, -2, -1),
    **{name: getattr(jnp.fft, name) for name in (*TRANSFORMS, "fftn", "ifftn")},
    **{name: _along_an_axis(getattr(jnp, name)) for name in ("sort", "argsort")},
    "topk": lambda x, k, axis: _with_wide_indices(*jax.lax.top_k(x, k, axis=axis)),
    "searchsorted": _searchsorted,
    "repeat": lambda x, repeats, axis: jnp.repeat(x, np.array(repeats), axis),
    "conv": _conv,
    "attention": _attention,
    "one_hot": lambda indices, classes, dtype: jax.nn.one_hot(indices, classes, dtype=dtype),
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

    def constant(self, tensor: Any) -> Any:
        return jax.lax.stop_gradient(tensor)

    def pull(self, function: Function, at: Sequence[Any], seeds: Sequence[Any]) -> Sequence[Any]:
        def seeded(*varied: Any) -> list[Any]:
            pairs = zip(function(*varied), seeds, strict=True)
            return [out for out, seed in pairs if seed is not None]

        # JAX's complex gradients are the conjugates of Gradwire's.
        _, backward = jax.vjp(seeded, *at)
        return [g.conj() for g in backward([seed.conj() for seed in seeds if seed is not None])]

    def push(self, function: Function, at: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        along = {place: tangent for place, tangent in enumerate(tangents) if tangent is not None}

        def moving(varied: dict[int, Any]) -> Any:
            return function(*(varied.get(place, x) for place, x in enumerate(at)))

        return list(jax.jvp(moving, [{place: at[place] for place in along}], [along])[1])


_DECOMPOSITIONS = {
    "eigh": jnp.linalg.eigh,
    "svd": partial(jnp.linalg.svd, full_matrices=False),
    "qr": jnp.linalg.qr,
}
_KERNELS |= with_our_signs(_Jax(), _DECOMPOSITIONS)


@lru_cache(maxsize=1)
def _turn_to(op: str) -> None:
    """JAX keeps a kernel for every shape, which over the whole catalogue comes to gigabytes."""
    jax.clear_caches()


def run(op: str, mode: str, inputs: Tensors, attrs: dict[str, Any]) -> Tensors:
    _turn_to(op)
    return run_mode(_Jax(), _KERNELS.get(op), mode, inputs, attrs, results_of(op))
