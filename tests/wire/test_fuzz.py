"""A short, seeded run of the fuzzer."""

import pytest

from tests.wire.fuzzing import fuzz, targets

TARGETS = targets()


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.grid(fast_one_in=3)
def test_any_input_is_read_or_refused(name):
    outcomes = fuzz(TARGETS[name], seed=0, runs=300)
    assert 0 < outcomes["accepted"] < 300, "the mutations must reach both outcomes"
