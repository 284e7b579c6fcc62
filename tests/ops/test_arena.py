"""The places that buffers are given ahead of a run."""

import random
from itertools import combinations

import pytest

from gradwire_ops.plan.arena import ALIGNMENT, Tenancy, arrange


@pytest.mark.parametrize("seed", range(20))
def test_buffers_that_are_alive_together_never_overlap(seed):
    rng = random.Random(seed)

    def tenancy():
        first = rng.randrange(30)
        return Tenancy(rng.randrange(1, 10 ** rng.randrange(1, 5)), first, first + rng.randrange(8))

    buffers, outputs = {n: tenancy() for n in range(60)}, [tenancy() for _ in range(seed % 4)]
    places, nbytes = arrange(buffers, outputs)
    for name, (block, offset) in places.items():
        assert offset % ALIGNMENT == 0
        assert offset + buffers[name].nbytes <= [*(x.nbytes for x in outputs), nbytes][block]
        assert block == len(outputs) or buffers[name].last < outputs[block].first
    for a, b in combinations(buffers, 2):
        (lower, low), (upper, high) = sorted([(places[a], buffers[a]), (places[b], buffers[b])])
        together = low.first <= high.last and high.first <= low.last
        assert not together or lower[0] != upper[0] or lower[1] + low.nbytes <= upper[1]


def test_a_chain_takes_two_buffers_and_its_output_is_one_of_them():
    chain = {step: Tenancy(1024, step, step + 1) for step in range(10)}
    assert arrange(chain, []).nbytes == 2048
    assert arrange(chain, [Tenancy(1024, 10, 10)]).nbytes == 1024
