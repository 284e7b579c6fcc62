"""On seeded programs the sparse matrix is the dense one, however its pattern was found."""

import pytest

from gradwire_ops.run.runtime import Runtime
from gradwire_ops.sparsity import loops
from tests.matrices.comparing import MATRIX, assert_layouts_agree
from tests.matrices.random_sparse import random_sparse
from tests.ops.random_programs import random_inputs, random_program
from tests.program.random_control import random_control


def narrow_control(seed):
    """Its matrices are nearly dense, so the widest inputs are cut down."""
    program, inputs = random_control(seed)
    cut = {name: x[:, :4] if x.ndim == 2 else x for name, x in inputs.items()}
    return program, cut | {"w": cut["w"][:4], "batch": cut["batch"][:3]}


KINDS = {
    "sparse": random_sparse,
    "statements": lambda seed: (random_program(seed), random_inputs(seed, "forward", 60)),
    "control": narrow_control,
}
# How many steps are followed one by one, and the rounds that a longer loop gets.
WAYS = [(loops.MOST_SINGLE_STEPS, loops._MOST_ROUNDS), (0, loops._MOST_ROUNDS), (3, 1)]


def check(kind, seed, monkeypatch):
    steps, rounds = WAYS[seed // 2 % 3]
    monkeypatch.setattr(loops, "MOST_SINGLE_STEPS", steps)
    monkeypatch.setattr(loops, "_MOST_ROUNDS", rounds)
    # A small budget has the passes run in chunks.
    runtime = Runtime(max_memory=2**17 if seed % 5 == 0 else 2**32)
    engine = "fused" if seed % 7 == 1 else "reference"
    assert_layouts_agree(*KINDS[kind](seed), list(MATRIX)[seed % 2], runtime=runtime, engine=engine)


@pytest.mark.parametrize("seed", range(12))
def test_a_few(seed, monkeypatch):
    check("sparse", seed, monkeypatch)


@pytest.mark.slow
@pytest.mark.grid
@pytest.mark.parametrize(("kind", "count"), [("sparse", 480), ("statements", 96), ("control", 24)])
def test_many(kind, count, sampled, monkeypatch):
    for seed in sampled(range(12, 12 + count), kind, one_in=16):
        check(kind, seed, monkeypatch)
