"""Value and gradient of the catalogue's models, against the best of PyTorch and JAX."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import jax
import torch

import gradwire
from benchmarks.catalogue_models import Contest, contests
from benchmarks.measuring import Row, medians
from benchmarks.models import check_agreement, on_gradwire, on_jax, sent
from benchmarks.serving import compute_ms, stored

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


def _measure(gw: gradwire.Client, contest: Contest, compiled: bool) -> Row:
    model = contest.model
    peers = {"PyTorch": on_torch(contest), "jax.jit": on_jax(model)}
    if compiled and not model.directions:  # What it compiles has no second derivative.
        torch.compiler.reset()
        peers["torch.compile"] = on_torch(
            contest._replace(in_torch=torch.compile(contest.in_torch))
        )
    with stored(gw, sent(replace(model, data=contest.sent or model.data))) as refs:
        ours = on_gradwire(model, gw, refs)
        found = ours()
        for peer in peers.values():
            check_agreement(found, peer(), 1e-9)
        times = medians({"ours": compute_ms(ours), **peers}, seconds=4)
    return Row(SECTION, model.name, times.pop("ours"), times, tuple(peers), contest.target)


def rows(gw: gradwire.Client, compiled: bool) -> Iterator[Row]:
    with jax.enable_x64():
        for contest in contests():
            yield _measure(gw, contest, compiled)
