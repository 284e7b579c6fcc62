"""Value and gradient of everyday models, against `jax.jit`."""

from collections.abc import Iterator
from dataclasses import replace

import jax

import gradwire
from benchmarks.everyday_models import models
from benchmarks.measuring import Row, geometric_mean, medians
from benchmarks.models import RIVAL, check_agreement, on_gradwire, on_jax, sent
from benchmarks.serving import compute_ms, stored
from benchmarks.small_models import Model

SECTION = "everyday"
_RESTING_ON_PRODUCTS = 5


def _measure(gw: gradwire.Client, model: Model) -> Row:
    with stored(gw, sent(model)) as refs:
        ours, theirs = on_gradwire(model, gw, refs), on_jax(model)
        check_agreement(ours(), theirs())
        times = medians({"ours": compute_ms(ours), RIVAL: theirs}, seconds=4)
    return Row(SECTION, model.name, times.pop("ours"), times, (RIVAL,), 0.9)


def rows(gw: gradwire.Client) -> Iterator[Row]:
    with jax.enable_x64():
        measured = [_measure(gw, model) for model in models()]
    yield from measured
    yield replace(geometric_mean("everyday models, geometric mean", measured), at_least=2)
    first = measured[:_RESTING_ON_PRODUCTS]
    yield replace(geometric_mean("the first five, which rest on products", first), at_least=None)
