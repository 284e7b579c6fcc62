"""Whole matrices: dense against `jax.jit`, and sparse against CasADi and at ten times the size."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import casadi
import jax
import numpy as np
from scipy import sparse

import gradwire
from benchmarks.compute import traced_mib
from benchmarks.matrix_models import SPARSE, Maker, MatrixModel, dense_models
from benchmarks.measuring import Row, medians
from benchmarks.serving import compute_ms, stored
from tests.server.process import Server

SECTION = "matrices"

_JAX = {"jacobian": (jax.jacfwd, jax.jacrev), "hessian": (jax.hessian,)}
_MATRIX = {"jacobian": "jacobian_out", "hessian": "hessian"}


def _call(gw: Any, model: MatrixModel, inputs: Any, layout: str) -> gradwire.Result:
    mode = gw.program(model.program).mode(model.mode)
    return mode(inputs, wrt=list(model.parameters), layout=layout, device="cpu")


@contextmanager
def _on_gradwire(model: MatrixModel, layout: str) -> Iterator[Callable[[], gradwire.Result]]:
    """On a new server, so that it finds no other model's kernels or patterns."""
    with (
        Server("--max-memory", "8GiB") as server,
        gradwire.Client(server.url) as gw,
        stored(gw, {**model.parameters, **model.data}) as refs,
    ):
        yield partial(_call, gw, model, refs, layout)


def _flat(model: MatrixModel) -> np.ndarray:
    return np.concatenate(list(model.parameters.values()), axis=None)


def _on_jax(model: MatrixModel, transform: Any) -> Callable[[], Any]:
    ends = np.cumsum([x.size for x in model.parameters.values()])

    def function(flat: Any, data: Any) -> Any:
        pairs = zip(model.parameters.items(), jax.numpy.split(flat, ends[:-1]), strict=True)
        return model.function(**{name: x.reshape(like.shape) for (name, like), x in pairs}, **data)

    compiled, arguments = jax.jit(transform(function)), jax.device_put((_flat(model), model.data))
    return lambda: jax.block_until_ready(compiled(*arguments))


def _against_jax(model: MatrixModel) -> Row:
    rivals = {f"jax.{one.__name__}": _on_jax(model, one) for one in _JAX[model.mode]}
    with _on_gradwire(model, "dense") as ours:
        got = ours()[_MATRIX[model.mode]]
        for want in (np.reshape(theirs(), got.shape) for theirs in rivals.values()):
            np.testing.assert_allclose(got, want, 0, 1e-9 * np.abs(want).max())
        times = medians({"ours": compute_ms(ours), **rivals})
    return Row(SECTION, model.name, times.pop("ours"), times, tuple(rivals), at_least=1.5)


def _on_casadi(model: MatrixModel, kind: Any) -> tuple[Callable[[], object], Any]:
    """A call that writes into a matrix's own memory, and that matrix."""
    symbols = {name: kind.sym(name, *x.shape[::-1]) for name, x in model.parameters.items()}
    flat = casadi.vertcat(*map(casadi.vec, symbols.values()))
    result = casadi.vec(model.function(**symbols, **model.data))
    is_hessian = model.mode == "hessian"
    matrix = casadi.hessian(result, flat)[0] if is_hessian else casadi.jacobian(result, flat)
    buffer, evaluate = casadi.Function("matrix", [flat], [matrix]).buffer()
    point, values = _flat(model), np.empty(matrix.nnz())
    buffer.set_arg(0, memoryview(point))
    buffer.set_res(0, memoryview(values))

    def call() -> object:
        evaluate()
        return buffer, point, values  # Which the call needs to stay alive.

    return call, (values, matrix.sparsity())


def _check_agreement(got: Any, values: np.ndarray, pattern: Any) -> None:
    want = sparse.csc_array((values, pattern.row(), pattern.colind()), shape=pattern.shape)
    assert got.nnz == want.nnz
    assert abs(got - want).max() <= 1e-9 * abs(want).max()


def _against_casadi(model: MatrixModel) -> Iterator[Row]:
    """Its scalar graphs and its matrix graphs: the better at each of evaluating and setting up."""
    calls, set_up = {}, {}
    with _on_gradwire(model, "csr") as ours:
        first = ours()
        for kind in casadi.SX, casadi.MX:
            name, start = f"CasADi {kind.__name__}", time.perf_counter()
            calls[name], matrix = _on_casadi(model, kind)
            set_up[name] = 1000 * (time.perf_counter() - start)
            calls[name]()
            _check_agreement(first[_MATRIX[model.mode]].to_scipy(), *matrix)
        times = medians({"ours": compute_ms(ours), **calls})
    yield Row(SECTION, model.name, times.pop("ours"), times, tuple(calls), at_least=3)
    yield Row(SECTION, "its first call", first.meta["compute_ms"], set_up, tuple(calls), at_least=1)


def _first_peak_mib(model: MatrixModel) -> float:
    """The most that a first call allocates beside its inputs, traced in this process."""
    with gradwire.Local() as local:
        return traced_mib(partial(_call, local, model, {**model.parameters, **model.data}, "csr"))


def _tenfold(maker: Maker, size: int) -> Iterator[Row]:
    small, large = (maker(size * times, np.random.default_rng(0)) for times in (1, 10))
    with _on_gradwire(small, "csr") as few, _on_gradwire(large, "csr") as many:
        first = [compute_ms(call)() for call in (many, few)]
        times = medians({"many": compute_ms(many), "few": compute_ms(few)})
    figures = {
        large.name: (times["many"], times["few"], "ms"),
        "its first call": (*first, "ms"),
        "its first call's memory": (*map(_first_peak_mib, (large, small)), "MiB"),
    }
    for work, (ours, tenth, unit) in figures.items():
        yield Row(SECTION, work, ours, {"a tenth": tenth}, ("a tenth",), at_most=12, unit=unit)


def rows(tenfold: bool) -> Iterator[Row]:
    with jax.enable_x64():
        yield from map(_against_jax, dense_models())
    for maker, size in SPARSE:
        yield from _against_casadi(maker(size, np.random.default_rng(0)))
    for maker, size in SPARSE if tenfold else ():
        yield from _tenfold(maker, size)
