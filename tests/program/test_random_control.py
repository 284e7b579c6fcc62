"""Seeded programs of nested control flow against Python, on every way that a loop can be run."""

import pytest

from gradwire_ops.run.runtime import Runtime
from tests.program.comparing import MODES, assert_as_in_python
from tests.program.loop_settings import with_short_segments, without_loop_kernels
from tests.program.random_control import random_control

WAYS = {
    "reference": ("reference", None),
    "reference, checkpoints": ("reference", with_short_segments),
    "fused": ("fused", None),
    "fused, checkpoints": ("fused", with_short_segments),
    "fused, no loop kernels": ("fused", without_loop_kernels),
}


def check(way, seed, monkeypatch):
    engine, change = WAYS[way]
    if change:
        change(monkeypatch)
    modes = (MODES[seed // 2 % len(MODES)],)
    assert_as_in_python(*random_control(seed), modes, engine=engine, runtime=Runtime())


@pytest.mark.parametrize("seed", [0, 3, 4, 5])
@pytest.mark.parametrize("way", ["reference", "fused"])
def test_a_few(way, seed, monkeypatch):
    check(way, seed, monkeypatch)


@pytest.mark.slow
@pytest.mark.grid
@pytest.mark.parametrize("way", WAYS)
def test_many(way, sampled, monkeypatch):
    for seed in sampled(range(6, 86), way, one_in=16):
        check(way, seed, monkeypatch)
