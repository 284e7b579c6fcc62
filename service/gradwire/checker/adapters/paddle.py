"""Paddle's CPU kernels, through `paddle.grad` in dynamic mode, which has no forward mode."""

import re
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from gradwire.checker.adapters.autodiff import (
    SAME_EVERYWHERE,
    TRANSFORMS,
    Function,
    Tensors,
    as_matrix,
    each_axis,
    even_padding,
    results_of,
    run_mode,
    running,
    with_our_signs,
)
from gradwire_ops.tensor.dtypes import BFLOAT16

with warnings.catch_warnings(action="ignore"):
    paddle: Any = import_module("paddle")
nn = paddle.nn.functional
__version__ = f"Paddle {paddle.__version__}"

paddle.set_device("cpu")

# How Paddle words it when it has no kernel for a layout, dtype or order.
_DECLINED = re.compile(
    r"\(Unimplemented\)|is not registered|doesn't have any grad|not support|only support",
    re.IGNORECASE,
)
_TWINS = {
    **{name: name for name in ("less_equal", "greater_equal", "equal", "not_equal")},
    **{f"logical_{word}": f"logical_{word}" for word in ("and", "or", "xor", "not")},
    "less": "less_than",
    "greater": "greater_than",
}


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis, keepdims: function(x, axis=axis, keepdim=keepdims)


def _spread(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis, keepdims, correction: function(x, axis, bool(correction), keepdims)


def _layer_norm(x: Any, eps: float, **parameters: Any) -> Any:
    if x.ndim < 2:
        raise NotImplementedError("layer_norm needs a batch axis")
    return nn.layer_norm(x, x.shape[-1:], epsilon=eps, **parameters)


def _layer(name: str) -> Callable[..., Any]:
    """A convolution or a pool, by the rank of x."""

    def kernel(x: Any, padding: Any, **given: Any) -> Any:
        rank = x.ndim - 2
        options = {k: each_axis(v, rank) if isinstance(v, tuple) else v for k, v in given.items()}
        if "pool" in name and set(options.pop("dilation")) != {1}:
            raise NotImplementedError("a dilated pool")
        if name == "avg_pool":
            options["exclusive"] = not options.pop("count_include_pad")
        function = getattr(
            nn, name.replace("conv", f"conv{rank}d") if "conv" in name else f"{name}{rank}d"
        )
        return function(x, padding=even_padding(padding, rank), **options)

    return kernel


def _put_along_axis(x: Any, indices: Any, values: Any, axis: int, reduce: str | None) -> Any:
    how = {None: "assign", "max": "amax", "min": "amin"}.get(reduce, reduce)
    shape = list(x.shape)
    shape[axis] = indices.shape[axis]
    return paddle.put_along_axis(x, indices.expand(shape), values.expand(shape), axis, how)


_SAME_NAME = (
    "lgamma",
    "digamma",
    "polygamma",
    "erfinv",
    "logit",
    "i0e",
    "i1e",
    "moveaxis",
    "diff",
    "topk",
    "sort",
    "tensordot",
)
_IN_LINALG = ("solve", "cholesky", "inv", "det", "eigvalsh", "svdvals", "pinv")

_KERNELS: dict[str, Callable[..., Any]] = {
    **{name: getattr(paddle, name) for name in SAME_EVERYWHERE},
    **{name: getattr(paddle, name) for name in ("rsqrt", "erf", "equal", "equal_all", "reshape")},
    **{name: getattr(paddle, name) for name in ("broadcast_to", "squeeze")},
    **{f"{name}_": getattr(paddle, f"{own}_") for name, own in _TWINS.items()},
    **{name: getattr(nn, name) for name in ("sigmoid", "log_sigmoid", "softplus", "relu", "elu")},
    **{name: getattr(nn, name) for name in ("leaky_relu", "silu", "softmax")},
    "gelu": lambda x, approximate="none": nn.gelu(x, approximate == "tanh"),
    **{name: _reduction(getattr(paddle, name)) for name in ("sum", "mean", "prod", "logsumexp")},
    **{name: _reduction(getattr(paddle, name)) for name in ("any", "all", "argmax", "argmin")},
    "negative": paddle.neg,
    "log_softmax": nn.log_softmax,
    "max": _reduction(paddle.amax),
    "min": _reduction(paddle.amin),
    "var": _spread(paddle.var),
    "std": _spread(paddle.std),
    "cumsum": running(paddle.cumsum),
    "cumprod": running(paddle.cumprod),
    "vector_norm": lambda x, axis, keepdims, ord: paddle.linalg.vector_norm(
        x, ord, axis and list(axis), keepdims
    ),
    "layer_norm": _layer_norm,
    "transpose": lambda x, axes: x.transpose(list(axes or reversed(range(x.ndim)))),
    "flip": lambda x, axis: x.flip(list(axis or range(x.ndim))),
    "roll": lambda x, shift, axis: x.roll(shift, axis),
    "tile": lambda x, reps: x.tile(reps),
    "concat": lambda *pieces, axis: paddle.concat(pieces, axis),
    "stack": lambda *pieces, axis: paddle.stack(pieces, axis),
    "take_along_axis": paddle.take_along_axis,
    "put_along_axis": _put_along_axis,
    "index_put": lambda x, indices, values, accumulate: paddle.index_put(
        x, indices.unbind(-1), values, accumulate
    ),
    **{name: getattr(paddle, name) for name in _SAME_NAME},
    **{name: getattr(paddle.linalg, name) for name in _IN_LINALG},
    "slogdet": lambda x: paddle.linalg.slogdet(x).unbind(),
    "expm": paddle.linalg.matrix_exp,
    "solve_triangular": lambda x, y, lower: as_matrix(
        partial(paddle.linalg.triangular_solve, x, upper=not lower), y
    ),
    "logcumsumexp": running(paddle.logcumsumexp),
    "trace": lambda x, offset: paddle.trace(x, offset, -2, -1),
    "diagonal": lambda x, offset: paddle.diagonal(x, offset, -2, -1),
    **{
        name: lambda x, k, name=name: getattr(paddle, name)(x, k)
        for name in ("diag", "tril", "triu")
    },
    "outer": paddle.outer,
    "cross": lambda x, y: paddle.cross(*paddle.broadcast_tensors([x, y]), axis=-1),
    **{name: getattr(paddle.fft, name) for name in (*TRANSFORMS, "fftn", "ifftn")},
    "argsort": partial(paddle.argsort, stable=True),
    "searchsorted": lambda x, y, side: paddle.searchsorted(x, y, right=side == "right"),
    **{name: _layer(name) for name in ("conv", "conv_transpose", "max_pool", "avg_pool")},
    "group_norm": lambda x, groups, eps, **more: nn.group_norm(x, groups, epsilon=eps, **more),
    "cross_entropy": lambda x, indices: nn.cross_entropy(x, indices, reduction="none").reshape(
        indices.shape
    ),
    "einsum": lambda *factors, equation: paddle.einsum(equation, *factors),
}


class _Paddle:
    def tensor(self, value: Any) -> Any:
        if not isinstance(value, dict):
            if value.dtype == BFLOAT16:
                return paddle.to_tensor(value.astype("float32")).astype("bfloat16")
            return paddle.to_tensor(value)
        if not len(value["values"]) and value["layout"] == "coo":  # The constructor refuses it.
            zeros = self.tensor(np.zeros(value["shape"], value["values"].dtype))
            return zeros.to_sparse_coo(len(value["indices"]))
        fields = ["indices"] if value["layout"] == "coo" else ["crow_indices", "col_indices"]
        make = getattr(paddle.sparse, f"sparse_{value['layout']}_tensor")
        return make(*(self.tensor(value[f]) for f in (*fields, "values")), list(value["shape"]))

    def array(self, tensor: Any) -> Any:
        if tensor.is_sparse_coo():
            parts = {"indices": tensor.indices(), "values": tensor.values()}
        elif tensor.is_sparse_csr():
            parts = {"crow_indices": tensor.crows(), "col_indices": tensor.cols()}
            parts["values"] = tensor.values()
        else:
            return (
                tensor.numpy().view(BFLOAT16) if tensor.dtype == paddle.bfloat16 else tensor.numpy()
            )
        arrays = {name: np.atleast_1d(self.array(part)) for name, part in parts.items()}
        return {"layout": "coo" if "indices" in parts else "csr", "shape": tensor.shape, **arrays}

    def constant(self, tensor: Any) -> Any:
        return tensor.detach()

    def pull(self, function: Function, at: Sequence[Any], seeds: Sequence[Any]) -> Sequence[Any]:
        # Ops with no second order refuse to make a graph, so ask only inside another `pull`.
        nested = not at[0].stop_gradient
        for x in at:
            x.stop_gradient = False
        pairs = zip(function(*at), seeds, strict=True)
        live = [(out, seed) for out, seed in pairs if seed is not None and not out.stop_gradient]
        found = [None] * len(at)
        if live:
            results, incoming = map(list, zip(*live, strict=True))
            found = paddle.grad(results, list(at), incoming, create_graph=nested, allow_unused=True)
        return [paddle.zeros_like(x) if g is None else g for g, x in zip(found, at, strict=True)]

    def push(self, function: Function, at: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        raise NotImplementedError("forward mode")


_KERNELS |= with_our_signs(
    _Paddle(), {name: getattr(paddle.linalg, name) for name in ("eigh", "svd", "qr")}
)


def _sparse_sum(mode: str, inputs: Tensors, axis: Sequence[int] | None, keepdims: bool) -> Tensors:
    """Paddle's result is always sparse, and so keeps axes of extent 1 that Gradwire's drops."""
    if mode not in ("forward", "grad"):
        raise NotImplementedError("sparse tensors beyond the first gradient")
    framework = _Paddle()
    x = framework.tensor(inputs["x"])
    x.stop_gradient = False
    rank = len(x.shape)
    summed = [each % rank for each in axis or range(rank)]
    shape = [1 if at in summed else extent for at, extent in enumerate(x.shape)]
    shape = [extent for at, extent in enumerate(shape) if keepdims or at not in summed]
    # For CSR the last axis has to be written -1.
    last = [-1] if x.is_sparse_csr() and summed == [rank - 1] else axis and summed
    out = paddle.sparse.sum(x, last, keepdim=keepdims)
    if mode == "forward":
        if out.shape == shape or np.prod(out.shape) != np.prod(shape):
            return {"out": framework.array(out)}
        return {"out": framework.array(out.to_dense()).reshape(shape)}

    own = framework.array(out)
    if own["layout"] == "coo" and own["indices"].ndim != 2:
        raise NotImplementedError("no grad_out can be built like the full sum of a hybrid tensor")
    seed = inputs.get("grad_out", own | {"values": np.ones_like(own["values"])})
    if not isinstance(seed, dict) and seed.size == own["values"].size == 1:
        seed = own | {"values": seed.reshape(own["values"].shape)}
    if not isinstance(seed, dict) or (seed["layout"], list(seed["shape"])) != (
        own["layout"],
        out.shape,
    ):
        raise NotImplementedError("a grad_out of another layout or rank than Paddle's result")
    return {"grad_x": framework.array(paddle.grad([out], [x], [framework.tensor(seed)])[0])}


def run(op: str, mode: str, inputs: Tensors, attrs: dict[str, Any]) -> Tensors:
    sparse = any(isinstance(value, dict) for value in inputs.values())
    if sparse and op != "sum":
        raise NotImplementedError("this adapter takes sparse tensors for sum only")
    try:
        # A backward pass that raises leaves recording off, and all later gradients would be 0.
        paddle.set_grad_enabled(True)
        with warnings.catch_warnings(action="ignore"):
            if sparse:
                return _sparse_sum(mode, inputs, attrs["axis"], attrs["keepdims"])
            return run_mode(_Paddle(), _KERNELS.get(op), mode, inputs, attrs, results_of(op))
    except (RuntimeError, ValueError, TypeError) as error:
        if _DECLINED.search(str(error)):
            raise NotImplementedError(str(error)) from None
        raise
