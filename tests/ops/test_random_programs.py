"""The fused engine against the reference, on seeded programs at sizes around its loops' edges."""

from contextlib import closing

import pytest
import threadpoolctl

from gradwire_ops.backends.cpu.routines import blas, items
from gradwire_ops.backends.cpu.runtime import regions
from gradwire_ops.plan import chunks, rows
from gradwire_ops.run.runtime import Runtime
from tests.ops.random_programs import MODES, random_inputs, random_program
from tests.ops.test_engines_agree import assert_agree


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.grid(fast_one_in=3)
def test_the_engines_agree(seed, mode):
    assert_agree(random_program(seed), mode, random_inputs(seed, mode))


@pytest.mark.slow
@pytest.mark.grid
@pytest.mark.parametrize("mode", MODES)
def test_they_agree_on_many(mode, sampled):
    for seed in sampled(range(2, 66), mode):
        test_the_engines_agree(seed, mode)


@pytest.fixture
def finely_cut(monkeypatch):
    """A runtime that cuts small tensors into chunks, blocks and tiles, as it does large ones."""
    for module in (chunks, rows, items):
        monkeypatch.setattr(module, "CHUNK_WORK", 2**11)
    monkeypatch.setattr(chunks, "_THREAD_WORK", 2**11)
    monkeypatch.setattr(rows, "_WORTH_BLOCKING", 0)
    monkeypatch.setattr(rows, "_BLOCK_BYTES", 2**16)
    monkeypatch.setattr(blas, "_LEAST_SHARE", 2**6)
    monkeypatch.setattr(regions, "_LARGE_OUTPUT", 64)
    # This process's BLAS is left as it is.
    monkeypatch.setattr(threadpoolctl.ThreadpoolController, "limit", lambda self, limits: None)
    with closing(Runtime(threads=3, own_blas=True)) as runtime:
        yield runtime


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_they_agree_when_work_is_finely_cut(finely_cut, seed):
    mode, seed = MODES[seed % 4], 1000 + seed
    assert_agree(random_program(seed), mode, random_inputs(seed, mode, 40_000), finely_cut)


@pytest.mark.slow
@pytest.mark.grid
def test_they_agree_on_many_that_are_finely_cut(finely_cut, sampled):
    for seed in sampled(range(4, 244), 0):
        test_they_agree_when_work_is_finely_cut(finely_cut, seed)
