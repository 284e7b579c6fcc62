"""PyTorch's CPU kernels, through `torch.autograd`."""

import re
import warnings
from collections.abc import Callable, Sequence
from functools import partial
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
    as_matrix,
    each_axis,
    even_padding,
    results_of,
    run_mode,
    running,
    with_our_signs,
)
from gradwire_ops.tensor.dtypes import BFLOAT16

torch: Any = import_module("torch")
nn, linalg = torch.nn.functional, torch.linalg
forward_ad = torch.autograd.forward_ad
__version__ = f"PyTorch {torch.__version__}"

# How PyTorch words it when it has no kernel for a layout, dtype or mode.
_DECLINED = re.compile(
    r"not (yet |currently )?(implemented|supported)|unsupported|does not (support|have)|"
    r"to be sparse, but|matrices expected|sparse_mask\(\): operands|"
    r"do not have|doesn't support|only support|"
    r"expected a floating|expected.* (strided|sparse).* layout",
    re.IGNORECASE,
)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis, keepdims, **more: function(
        x, dim=axis or tuple(range(x.ndim)), keepdim=keepdims, **more
    )


def _sum(x: Any, axis: Sequence[int] | None, keepdims: bool) -> Any:
    if x.layout == torch.sparse_coo and not keepdims:
        return torch.sparse.sum(x, axis)
    if axis is None and not keepdims:
        return torch.sum(x)
    return _reduction(torch.sum)(x, axis, keepdims)


def _prod(x: Any, axis: Sequence[int] | None, keepdims: bool) -> Any:
    if axis is None:
        return torch.prod(x)
    if len(axis) > 1:
        raise NotImplementedError("a product over several axes")
    return torch.prod(x, axis[0], keepdims)


def _take(x: Any, indices: Any, axis: int | None) -> Any:
    return torch.take(x, indices) if axis is None else x[(slice(None),) * axis + (indices,)]


def _pad(x: Any, pad_width: Sequence[Sequence[int]], value: float, mode: str = "constant") -> Any:
    if mode != "constant":
        raise NotImplementedError("that border, on axes of any kind")
    pairs = [*pad_width] * (x.ndim if len(pad_width) == 1 else 1)
    return nn.pad(x, [width for pair in reversed(pairs) for width in pair], value=value)


def _layer(name: str) -> Callable[..., Any]:
    """A convolution or a pool, by the rank of x."""

    def kernel(x: Any, padding: Any, **given: Any) -> Any:
        rank = x.ndim - 2
        options = {k: each_axis(v, rank) if isinstance(v, tuple) else v for k, v in given.items()}
        if name == "avg_pool" and set(options.pop("dilation")) != {1}:
            raise NotImplementedError("a dilated mean")
        weight = [options.pop("weight")] if "weight" in options else []
        if name == "avg_pool":
            options["stride"] = options["stride"] or options["kernel_size"]
        return getattr(nn, f"{name}{rank}d")(
            x, *weight, padding=even_padding(padding, rank), **options
        )

    return kernel


def _put_along_axis(x: Any, indices: Any, values: Any, axis: int, reduce: str | None) -> Any:
    shape = list(x.shape)
    shape[axis] = indices.shape[axis]
    operands = axis, indices.expand(shape), values.expand(shape)
    if reduce is None:
        return x.scatter(*operands)
    return x.scatter_reduce(*operands, "sum" if reduce == "add" else f"a{reduce}")


def _index_reduce(how: str) -> Callable[..., Any]:
    def kernel(x: Any, indices: Any, values: Any, axis: int) -> Any:
        spread = values.expand((*x.shape[:axis], len(indices), *x.shape[axis + 1 :]))
        return (
            x.index_reduce(axis, indices, spread, how)
            if how
            else x.index_add(axis, indices, spread)
        )

    return kernel


def _softmax(name: str) -> Callable[..., Any]:
    return lambda x, axis: getattr(torch.sparse if x.is_sparse else torch, name)(x, axis)


def _one_hot(indices: Any, classes: int, dtype: str) -> Any:
    return nn.one_hot(indices, classes).to(getattr(torch, dtype))


_SPECIAL = (*IN_SPECIAL, "erfcx", "exp2")
_DECOMPOSITIONS = {
    "eigh": linalg.eigh,
    "svd": partial(linalg.svd, full_matrices=False),
    "qr": linalg.qr,
}

# `lt_` and its like are left out: they keep the dtype of x by design, so they are other ops.
_KERNELS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in SAME_EVERYWHERE},
    **{name: getattr(torch, name) for name in ("negative", "rsqrt", "erf", "erfc", "clip")},
    **{name: getattr(nn, name) for name in ("sigmoid", "softplus", "relu", "leaky_relu", "elu")},
    **{name: _reduction(getattr(torch, name)) for name in ("mean", "logsumexp", "var", "std")},
    "silu": nn.silu,
    "gelu": nn.gelu,
    "log_sigmoid": nn.logsigmoid,
    "equal": torch.eq,
    "equal_all": lambda x, y: torch.tensor(torch.equal(x, y)),
    "astype": lambda x, dtype: x.to(getattr(torch, dtype)),
    "stop_gradient": torch.detach,
    "to_dense": lambda x: x.to_dense(),
    **{name: _softmax(name) for name in ("softmax", "log_softmax")},
    "sum": _sum,
    "prod": _prod,
    "max": _reduction(torch.amax),
    "min": _reduction(torch.amin),
    "any": _reduction(torch.any),
    "all": _reduction(torch.all),
    "argmax": lambda x, axis, keepdims: torch.argmax(x, axis, keepdims),
    "argmin": lambda x, axis, keepdims: torch.argmin(x, axis, keepdims),
    "cumsum": running(torch.cumsum),
    "cumprod": running(torch.cumprod),
    "vector_norm": _reduction(torch.linalg.vector_norm),
    "layer_norm": lambda x, **more: nn.layer_norm(x, x.shape[-1:], **more),
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, axes: x.permute(axes or tuple(reversed(range(x.ndim)))),
    "broadcast_to": lambda x, shape: x.broadcast_to(shape),
    "squeeze": lambda x, axis: x.squeeze() if axis is None else x.squeeze(axis),
    "flip": lambda x, axis: x.flip(axis or tuple(range(x.ndim))),
    "roll": lambda x, shift, axis: x.roll(shift, axis or ()),
    "tile": lambda x, reps: x.tile(reps),
    "pad": _pad,
    "concat": lambda *pieces, axis: torch.cat(pieces, axis),
    "stack": lambda *pieces, axis: torch.stack(pieces, axis),
    "take": _take,
    "take_along_axis": lambda x, indices, axis: torch.take_along_dim(x, indices, axis),
    **{
        f"index_{k}": _index_reduce(v) for k, v in {"add": "", "max": "amax", "min": "amin"}.items()
    },
    "put_along_axis": _put_along_axis,
    "index_put": lambda x, indices, values, accumulate: x.index_put(
        indices.unbind(-1), values, accumulate
    ),
    **{name: getattr(torch.special, name) for name in _SPECIAL},
    "lgamma": torch.lgamma,
    "polygamma": lambda x, n: torch.polygamma(n, x),
    "logcumsumexp": running(torch.logcumsumexp),
    **{name: getattr(linalg, name) for name in IN_LINALG},
    "expm": linalg.matrix_exp,
    "lstsq": lambda x, y: (
        linalg.lstsq(
            x, y if y.ndim == 1 else y.expand(*x.shape[:-2], -1, -1), driver="gelsd"
        ).solution
    ),
    "solve_triangular": lambda x, y, lower: as_matrix(
        partial(linalg.solve_triangular, x, upper=not lower), y
    ),
    "trace": lambda x, offset: x.diagonal(offset, -2, -1).sum(-1),
    "diagonal": lambda x, offset: x.diagonal(offset, -2, -1),
    **{
        name: lambda x, k, name=name: getattr(torch, name)(x, k)
        for name in ("diag", "tril", "triu")
    },
    "outer": lambda x, y: torch.outer(x.flatten(), y.flatten()),
    "cross": lambda x, y: linalg.cross(*torch.broadcast_tensors(x, y)),
    "tensordot": lambda x, y, axes: torch.tensordot(x, y, axes),
    **{
        name: lambda x, n, axis, name=name: getattr(torch.fft, name)(x, n, axis)
        for name in TRANSFORMS
    },
    "fftn": lambda x, axes: torch.fft.fftn(x, dim=axes),
    "ifftn": lambda x, axes: torch.fft.ifftn(x, dim=axes),
    "sort": lambda x, axis, descending: x.sort(stable=True, dim=axis, descending=descending).values,
    "argsort": lambda x, axis, descending: x.argsort(stable=True, dim=axis, descending=descending),
    "topk": lambda x, k, axis: x.topk(k, axis),
    "searchsorted": torch.searchsorted,
    **{name: _layer(name) for name in ("conv", "conv_transpose", "max_pool", "avg_pool")},
    "batch_norm": lambda x, mean=None, var=None, **more: nn.batch_norm(
        x, mean, var, training=mean is None, **more
    ),
    "group_norm": lambda x, groups, **more: nn.group_norm(x, groups, **more),
    "rms_norm": lambda x, **more: nn.rms_norm(x, x.shape[-1:], **more),
    "cross_entropy": lambda x, indices: nn.cross_entropy(
        x.reshape(-1, x.shape[-1]), indices.flatten(), reduction="none"
    ).reshape(indices.shape),
    "attention": lambda *tensors, causal, scale, mask=None: nn.scaled_dot_product_attention(
        *tensors, mask, is_causal=causal, scale=scale
    ),
    "one_hot": _one_hot,
    "repeat": lambda x, repeats, axis: x.repeat_interleave(torch.tensor(repeats), axis),
    "moveaxis": torch.moveaxis,
    "diff": lambda x, n, axis: x.diff(n, axis),
    "coalesce": lambda x: x.coalesce(),
    "to_coo": lambda x: x.to_sparse_coo(),
    "to_csr": lambda x: x.to_sparse_csr(),
    "einsum": lambda *factors, equation: torch.einsum(equation, *factors),
}


class _PyTorch:
    def tensor(self, value: Any) -> Any:
        if not isinstance(value, dict):
            if value.dtype == BFLOAT16:
                return torch.from_numpy(value.astype(np.float32)).bfloat16()
            return torch.from_numpy(value)
        shape, values = value["shape"], self.tensor(value["values"])
        if value["layout"] == "coo":
            return torch.sparse_coo_tensor(value["indices"], values, shape, check_invariants=True)
        crow, col = self.tensor(value["crow_indices"]), self.tensor(value["col_indices"])
        if len(shape) == 3:
            crow = crow.reshape(shape[0], -1)
            if len(crow[:, -1].unique()) > 1:
                raise NotImplementedError("CSR matrices with different counts of entries")
            col, values = (part.reshape(shape[0], int(crow[0, -1])) for part in (col, values))
        return torch.sparse_csr_tensor(crow, col, values, shape, check_invariants=True)

    def array(self, tensor: Any) -> Any:
        tensor = tensor.detach()
        if tensor.layout != torch.strided:
            coo = tensor.to_sparse_coo()
            indices, values = self.array(coo._indices()), self.array(coo._values())
            return {"layout": "coo", "shape": coo.shape, "indices": indices, "values": values}
        if tensor.dtype == torch.bfloat16:
            return tensor.float().numpy().astype(BFLOAT16)
        return tensor.numpy(force=True)

    def constant(self, tensor: Any) -> Any:
        return forward_ad.unpack_dual(tensor).primal

    def pull(self, function: Function, at: Sequence[Any], seeds: Sequence[Any]) -> Sequence[Any]:
        at = [x.requires_grad_() for x in at]
        pairs = zip(function(*at), seeds, strict=True)
        live = [(out, seed) for out, seed in pairs if seed is not None and out.requires_grad]
        found = [None] * len(at)
        if live:
            results, incoming = zip(*live, strict=True)
            found = torch.autograd.grad(results, at, incoming, create_graph=True, allow_unused=True)
        return [_as_gradient(gradient, x) for gradient, x in zip(found, at, strict=True)]

    def push(self, function: Function, at: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        with forward_ad.dual_level():
            pairs = zip(at, tangents, strict=True)
            outs = function(*(x if t is None else forward_ad.make_dual(x, t) for x, t in pairs))
            duals = list(map(forward_ad.unpack_dual, outs))
        return [torch.zeros_like(out) if tangent is None else tangent for out, tangent in duals]


def _as_gradient(gradient: Any, x: Any) -> Any:
    """Gradwire differentiates a sparse tensor's stored values; PyTorch may give all positions."""
    if gradient is None:
        return torch.zeros_like(x)
    if x.layout == torch.strided:
        return gradient
    stored = torch.ones_like(x.detach().to_sparse_coo().coalesce())
    return gradient.to_dense() * stored.to_dense()


_KERNELS |= with_our_signs(_PyTorch(), _DECOMPOSITIONS)


def run(op: str, mode: str, inputs: Tensors, attrs: dict[str, Any]) -> Tensors:
    if isinstance(inputs.get("x"), dict) and mode not in ("forward", "grad"):
        raise NotImplementedError("sparse tensors beyond the first gradient")
    if op == "batch_norm" and "mean" in inputs and mode != "forward":
        raise NotImplementedError("derivatives of running statistics")
    try:
        with warnings.catch_warnings(action="ignore"):
            return run_mode(_PyTorch(), _KERNELS.get(op), mode, inputs, attrs, results_of(op))
    except RuntimeError as error:
        if _DECLINED.search(str(error)):
            raise NotImplementedError(str(error)) from None
        raise
