"""Loops and `vmap` against `jax.jit`: steady time, the first call, and ten times the steps."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

import gradwire
from benchmarks.compute import peak_mib
from benchmarks.loop_models import LoopModel, Maker, makers, runge_kutta, stencil
from benchmarks.measuring import Row, geometric_mean, medians
from benchmarks.serving import compute_ms, stored
from gradwire_ops.program.parse import parse_program
from tests.server.process import Server

SECTION, RIVAL = "loops", "jax.jit"

# Each with the smaller number of steps. Checkpoints start at 32 MiB of history.
_TENFOLD: dict[str, tuple[Maker, int]] = {
    "Runge-Kutta, whole history": (runge_kutta, 10_000),
    "Runge-Kutta, with checkpoints": (runge_kutta, 500_000),
    "stencil, whole history": (stencil, 20),
    "stencil, across the start of checkpoints": (stencil, 200),
    "stencil, with checkpoints": (stencil, 1000),
}


def _made(maker: Maker, steps: int) -> LoopModel:
    return maker(steps, np.random.default_rng(0))


def _outputs(model: LoopModel) -> list[str]:
    return [*parse_program(model.program).results, *(f"grad_{name}" for name in model.parameters)]


@contextmanager
def _on_gradwire(model: LoopModel, *flags: str) -> Iterator[Callable[[], gradwire.Result]]:
    """On a new server, so that it finds no other model's kernels."""
    with (
        Server(*flags) as server,
        gradwire.Client(server.url) as gw,
        stored(gw, {**model.parameters, **model.data}) as refs,
    ):
        function = gw.program(model.program, attrs=model.constants)
        mode = function.grad if model.parameters else function.forward
        yield partial(mode, refs, outputs=_outputs(model), device="cpu")


def _on_jax(model: LoopModel) -> Callable[[], Any]:
    """It gives the same outputs, in order."""

    def compute(parameters: Any, data: Any) -> Any:
        if not parameters:
            return model.function(**data)
        value, slopes = jax.value_and_grad(lambda p: model.function(**p, **data))(parameters)
        return value, *(slopes[name] for name in model.parameters)

    compiled, arguments = jax.jit(compute), jax.device_put((model.parameters, model.data))
    return lambda: jax.block_until_ready(compiled(*arguments))


def _check_agreement(ours: Mapping[str, Any], theirs: Any) -> None:
    for (name, got), want in zip(ours.items(), theirs, strict=True):
        tolerance = 1e-9 if got.dtype == np.float64 else 1e-4
        np.testing.assert_allclose(got, want, 0, tolerance * np.abs(want).max(), err_msg=name)


def _compiling_ms(call: Callable[[], gradwire.Result]) -> float:
    """What the first call takes beyond a later one."""
    first, *later = (compute_ms(call)() for _ in range(3))
    return first - min(later)


def _against_jax(maker: Maker, steps: int) -> tuple[Row, Row, Row]:
    model = _made(maker, steps)
    jax.clear_caches()
    with _on_gradwire(model) as ours:
        theirs, first, start = _on_jax(model), ours(), time.perf_counter()
        expected = theirs()
        their_first = 1000 * (time.perf_counter() - start)
        _check_agreement(first, expected)
        times = medians({"ours": compute_ms(ours), RIVAL: theirs})
    with _on_gradwire(_made(maker, 10 * steps)) as longer:
        compiling = _compiling_ms(longer)
    steady, our_first = times.pop("ours"), float(first.meta["compute_ms"])
    return (
        Row(SECTION, model.name, steady, times, (RIVAL,), model.at_least),
        Row(SECTION, model.name, our_first, {RIVAL: their_first}, (RIVAL,), 1),
        Row(
            SECTION, model.name, compiling, {"usual": our_first - steady}, ("usual",), at_most=1.25
        ),
    )


def _summary(work: str, rows: tuple[Row, ...], worst: Row) -> Iterator[Row]:
    yield geometric_mean(f"{work}, geometric mean", rows)
    yield replace(worst, work=f"{work}, at worst: {worst.work}")


def _tenfold(name: str, maker: Maker, steps: int) -> Row:
    with _on_gradwire(_made(maker, steps)) as few, _on_gradwire(_made(maker, 10 * steps)) as many:
        times = medians({"many": compute_ms(many), "a tenth": compute_ms(few)})
    work = f"{10 * steps:,} steps: {name}"
    return Row(SECTION, work, times.pop("many"), times, ("a tenth",), at_most=11)


def _in_process(model: LoopModel, local: gradwire.Local) -> gradwire.Result:
    return local.program(model.program, attrs=model.constants).grad(model.parameters)


def _within_a_gibibyte() -> Row:
    model = _made(partial(stencil, width=256), 10_000)
    with _on_gradwire(model, "--max-memory", "1GiB") as call:
        call()
    peak = peak_mib(partial(_in_process, model))
    return Row(
        SECTION, f"memory: {model.name}", peak, {"limit": 1024}, ("limit",), at_most=1, unit="MiB"
    )


def rows() -> Iterator[Row]:
    with jax.enable_x64():
        jax.jit(jax.numpy.sin)(1.0)  # JAX starts its compiler, as a server does before it listens.
        steady, first, longer = zip(*(_against_jax(*pair) for pair in makers()), strict=True)
    yield from steady
    yield from _summary("first call", first, min(first, key=lambda row: row.ratio))
    yield from _summary(
        "compiling ten times the steps", longer, max(longer, key=lambda row: row.ratio)
    )
    yield from (_tenfold(name, *pair) for name, pair in _TENFOLD.items())
    yield _within_a_gibibyte()
