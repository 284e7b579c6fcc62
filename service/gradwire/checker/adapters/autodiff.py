"""What the shipped adapters share: the four modes, in terms of a framework's own autodiff."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from gradwire_ops.catalog.numerics.decompositions import LEADING
from gradwire_ops.catalog.registry import OPS
from gradwire_ops.tensor.dense import Array

Tensors: TypeAlias = dict[str, Any]
# The differentiable inputs, by position, to the results.
Function: TypeAlias = Callable[..., Sequence[Any]]

SAME_EVERYWHERE = [
    *("add", "subtract", "multiply", "divide", "remainder", "reciprocal", "abs", "sign"),
    *("floor", "ceil", "round", "pow", "square", "sqrt", "maximum", "minimum", "fmax", "fmin"),
    *("less", "less_equal", "greater", "greater_equal", "not_equal", "isnan", "isinf", "isfinite"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "real", "conj"),
    *("zeros_like", "ones_like", "exp", "expm1", "log", "log1p", "log2", "log10", "logaddexp"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "sin", "cos", "tan", "asin", "acos"),
    *("atan", "atan2", "hypot", "where", "matmul"),
    *("sinc", "trunc", "copysign", "floor_divide"),
]
# PyTorch and JAX have these under our names, in their modules `special` and `linalg`.
IN_SPECIAL = (
    "digamma",
    "erfinv",
    "ndtr",
    "log_ndtr",
    "ndtri",
    "logit",
    "xlogy",
    "xlog1py",
    "i0e",
    "i1e",
)
IN_LINALG = ("solve", "cholesky", "inv", "det", "slogdet", "eigvalsh", "svdvals", "pinv")
TRANSFORMS = ("fft", "ifft", "rfft", "irfft")
_BROADCASTING_INPUTS = {"x", "y"}
_OPTIONAL_INPUTS = ("min", "max", "weight", "bias", "mean", "var", "mask")


class Framework(Protocol):
    def tensor(self, value: Any) -> Any:
        """The framework's own form of an array or a sparse dict."""

    def array(self, tensor: Any) -> Any: ...

    def constant(self, tensor: Any) -> Any:
        """The same values, outside any differentiation."""

    def pull(self, function: Function, at: Sequence[Any], seeds: Sequence[Any]) -> Sequence[Any]:
        """The gradients, themselves differentiable. An absent seed is `None`."""

    def push(self, function: Function, at: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        """The tangent of each result."""


def run_mode(
    framework: Framework,
    kernel: Callable[..., Any] | None,
    mode: str,
    inputs: Mapping[str, Any],
    attrs: Mapping[str, Any],
    results: Sequence[str] = ("out",),
) -> Tensors:
    """`kernel` takes the op's inputs by position, but optional ones and attributes by keyword."""
    if kernel is None:
        raise NotImplementedError("no such op")
    tensors = {name: framework.tensor(value) for name, value in inputs.items()}
    operands = [name for name in inputs if not name.startswith(("grad_", "tangent_"))]
    names = [name for name in operands if _is_inexact(inputs[name])]
    options = _own_attrs(operands, attrs)

    def forward(*varied: Any) -> list[Any]:
        given = {name: tensors[name] for name in operands} | dict(zip(names, varied, strict=True))
        optional = {n: given.pop(n) for n in _OPTIONAL_INPUTS if n in given}
        found = kernel(*given.values(), **optional, **options)
        return list(found) if results[1:] else [found]

    at = [tensors[name] for name in names]
    found = dict(zip(results, forward(*at), strict=True))
    if mode != "forward" and not names:
        raise NotImplementedError("gradients of integers")
    if mode == "jvp":
        pushed = framework.push(
            lambda *x: _differentiable(forward(*x), results),
            at,
            [tensors.get(f"tangent_{n}") for n in names],
        )
        found |= zip(
            (f"tangent_{name}" for name in _differentiable(results, results)), pushed, strict=True
        )
    elif mode != "forward":
        seeds = {name: tensors.get(f"grad_{name}") for name in _differentiable(results, results)}
        if len(seeds) == 1 and seeds[results[0]] is None:
            seeds[results[0]] = _ones_like(framework, found[results[0]])
        found = _backward(
            framework, lambda *x: _differentiable(forward(*x), results), mode, names, tensors, seeds
        )
    return {name: framework.array(tensor) for name, tensor in found.items()}


def _differentiable(values: Sequence[Any], results: Sequence[str]) -> list[Any]:
    return [value for value, name in zip(values, results, strict=True) if name != "indices"]


def _ones_like(framework: Framework, tensor: Any) -> Any:
    out = framework.array(tensor)
    is_sparse = isinstance(out, dict)
    return framework.tensor(
        out | {"values": np.ones_like(out["values"])} if is_sparse else np.ones_like(out)
    )


def _backward(
    framework: Framework,
    forward: Function,
    mode: str,
    names: Sequence[str],
    tensors: Tensors,
    seeds: Tensors,
) -> Tensors:
    at, outputs = [tensors[name] for name in names], [f"grad_{name}" for name in names]
    if mode == "grad":
        return dict(zip(outputs, framework.pull(forward, at, [*seeds.values()]), strict=True))

    def gradients(*varied: Any) -> Sequence[Any]:
        return framework.pull(forward, varied[: len(at)], varied[len(at) :])

    directions = [tensors.get(f"grad_{name}_grad") for name in names]
    second = framework.pull(gradients, [*at, *seeds.values()], directions)
    return dict(zip([*outputs, *(f"grad_{name}_grad" for name in seeds)], second, strict=True))


def results_of(op: str) -> tuple[str, ...]:
    return OPS[op].results if op in OPS else ("out",)


def with_our_signs(
    framework: Framework, kernels: Mapping[str, Any]
) -> dict[str, Callable[..., Any]]:
    """`eigh`, `svd` and `qr`, with their vectors turned to follow Gradwire's rule."""

    def turning(tensor: Any, choose: Callable[[Array], Array]) -> Any:
        """A row of signs, as a constant."""
        values = np.asarray(framework.array(framework.constant(tensor)))
        chosen = (
            choose(values)
            if values.size
            else np.ones((*values.shape[:-2], 1, min(values.shape[-2:])))
        )
        return framework.tensor(np.where(chosen < 0, -1, 1).astype(values.dtype))

    def leading(columns: Array) -> Array:
        is_large = abs(columns) >= LEADING * abs(columns).max(-2, keepdims=True)
        return np.take_along_axis(columns, is_large.argmax(-2, keepdims=True), -2)

    def eigh(x: Any) -> Any:
        values, vectors = kernels["eigh"](x)
        return values, vectors * turning(vectors, leading)

    def svd(x: Any) -> Any:
        u, s, vh = kernels["svd"](x)
        signs = turning(u, leading)
        return u * signs, s, signs.mT * vh

    def qr(x: Any) -> Any:
        q, r = kernels["qr"](x)
        signs = turning(r, lambda values: np.linalg.diagonal(values)[..., None, :])
        return q * signs, signs.mT * r

    return {"eigh": eigh, "svd": svd, "qr": qr}


def as_matrix(function: Callable[[Any], Any], y: Any) -> Any:
    """For a solver that takes no 1-D right-hand side."""
    return function(y) if y.ndim > 1 else function(y[:, None])[..., 0]


def even_padding(padding: Any, rank: int) -> Any:
    """One count for each axis of space, as most libraries take it; or else its name."""
    if isinstance(padding, str):
        return padding
    if any(before != after for before, after in padding):
        raise NotImplementedError("more padding on one side")
    return each_axis([before for before, _ in padding], rank)


def each_axis(counts: Sequence[Any], rank: int) -> list[Any]:
    return list(counts) * (rank if len(counts) == 1 else 1)


def running(function: Callable[..., Any]) -> Callable[..., Any]:
    """A running sum or product which, given no axis, takes the elements in order."""
    return lambda x, axis: function(x.flatten(), 0) if axis is None else function(x, axis)


def _own_attrs(operands: Sequence[str], attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that only Gradwire has. At their defaults, a kernel is run as it is."""
    options = dict(attrs)
    if options.pop("ties", "split") != "split":
        raise NotImplementedError("the attribute ties")
    if set(operands) == _BROADCASTING_INPUTS and options.pop("axis", -1) != -1:
        raise NotImplementedError("broadcasting at an axis")
    if "dtype" in options and options["dtype"] is None:
        del options["dtype"]
    return options


def _is_inexact(value: Any) -> bool:
    return (value["values"] if isinstance(value, dict) else value).dtype.kind not in "biu"
