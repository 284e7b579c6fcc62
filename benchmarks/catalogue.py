"""Value and gradient of the catalogue's models, against the faster of PyTorch and `jax.jit`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import torch

import gradwire
from benchmarks.catalogue_models import Contest, contests
from benchmarks.compute import compute_ms, stored
from benchmarks.measuring import Row, medians
from benchmarks.models import on_gradwire, on_jax, sent

SECTION = "catalogue"


def on_torch(contest: Contest) -> Callable[[], Any]:
    """It gives what `on_jax` does."""
    model = contest.model
    parameters = {k: torch.tensor(x, requires_grad=True) for k, x in model.parameters.items()}
    data = {name: torch.tensor(x) for name, x in model.data.items()}
    directions = [torch.tensor(x) for x in (model.directions or {}).values()]

    def compute() -> Any:
        value, leaves = contest.in_torch(**parameters, **data), list(parameters.values())
        found = torch.autograd.grad(value, leaves, create_graph=bool(directions))
        found = torch.autograd.grad(found, leaves, directions) if directions else found
        return value.detach(), dict(zip(parameters, found, strict=True))

    return compute


def _measure(gw: gradwire.Client, contest: Contest) -> Row:
    model = contest.model
    with stored(gw, sent(replace(model, data=contest.sent or model.data))) as refs:
        ours, peers = (
            on_gradwire(model, gw, refs),
            {"PyTorch": on_torch(contest), "jax.jit": on_jax(model)},
        )
        found = ours()
        tolerance = 1e-9 if found["out"].dtype == np.float64 else 1e-3
        for value, derivatives in (peer() for peer in peers.values()):
            for name, want in {
                "out": value,
                **{f"grad_{k}": v for k, v in derivatives.items()},
            }.items():
                scale = np.abs(np.asarray(want)).max()
                np.testing.assert_allclose(found[name], want, 0, tolerance * scale, err_msg=name)
        times = medians({"ours": compute_ms(ours), **peers}, seconds=4)
    return Row(SECTION, model.name, times.pop("ours"), times, tuple(peers), contest.target)


def rows(gw: gradwire.Client) -> Iterator[Row]:
    with jax.enable_x64():
        for contest in contests():
            yield _measure(gw, contest)
