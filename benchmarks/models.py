"""Small models against `jax.jit`: `compute_ms` with stored inputs, and the first call."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

import gradwire
from benchmarks.measuring import Row, geometric_mean, medians
from benchmarks.serving import compute_ms, stored
from benchmarks.small_models import Model, models
from tests.server.process import Server

SECTION = "models"
RIVAL = "jax.jit"


def sent(model: Model) -> dict[str, np.ndarray]:
    directions = {f"grad_{name}_grad": v for name, v in (model.directions or {}).items()}
    return {**model.parameters, **model.data, **directions}


def on_gradwire(model: Model, gw: Any, inputs: Mapping[str, Any]) -> Callable[[], gradwire.Result]:
    outputs = ["out", *(f"grad_{name}" for name in model.parameters)]
    function = gw.program(model.program).mode("double-grad" if model.directions else "grad")
    return partial(function, inputs, outputs=outputs, device="cpu")


def on_jax(model: Model) -> Callable[[], Any]:
    """It gives the value, and the derivatives by parameter."""

    def compute(parameters: Any, data: Any, directions: Any) -> Any:
        both = jax.value_and_grad(lambda parameters: model.function(**parameters, **data))
        if directions is None:
            return both(parameters)
        (value, _), (_, product) = jax.jvp(both, (parameters,), (directions,))
        return value, product

    compiled = jax.jit(compute)
    arguments = jax.device_put((model.parameters, model.data, model.directions))
    return lambda: jax.block_until_ready(compiled(*arguments))


def check_agreement(ours: Mapping[str, Any], theirs: Any, tolerance: float = 1e-10) -> None:
    """`theirs` is as `on_jax` gives it. In float32 the tolerance is its own."""
    value, derivatives = theirs
    for name, want in {"out": value, **{f"grad_{k}": v for k, v in derivatives.items()}}.items():
        share = tolerance if ours[name].dtype == np.float64 else 1e-3
        margin = share * np.abs(np.asarray(want)).max()
        np.testing.assert_allclose(ours[name], want, 0, margin, err_msg=name)


def _measure(model: Model) -> tuple[Row, Row]:
    """Each has a new server, so that none finds another's kernels."""
    jax.clear_caches()
    with (
        Server() as server,
        gradwire.Client(server.url) as gw,
        stored(gw, sent(model)) as refs,
    ):
        ours, theirs = on_gradwire(model, gw, refs), on_jax(model)
        first, start = ours(), time.perf_counter()
        expected = theirs()
        their_first = 1000 * (time.perf_counter() - start)
        check_agreement(first, expected)
        times = medians({"ours": compute_ms(ours), RIVAL: theirs})
    our_first = float(first.meta["compute_ms"])
    return (
        Row(SECTION, model.name, times.pop("ours"), times, (RIVAL,), 0.7),
        Row(SECTION, f"first call: {model.name}", our_first, {RIVAL: their_first}, (RIVAL,), 2),
    )


def rows() -> Iterator[Row]:
    with jax.enable_x64():
        jax.jit(jax.numpy.sin)(1.0)  # JAX starts its compiler, as a server does before it listens.
        steady, first = zip(*map(_measure, models()), strict=True)
    yield from steady
    yield replace(geometric_mean("small models, geometric mean", steady), at_least=1)
    yield geometric_mean("their first calls, geometric mean", first)
    worst = min(first, key=lambda row: row.ratio)
    yield Row(**vars(worst) | {"work": f"the worst {worst.work}"})
