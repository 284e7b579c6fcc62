"""Parallel workers collect the tests separately, and refuse to run unless their names agree."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


def collected(hash_seed):
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "--collect-only", "-q", "-p", "no:cacheprovider"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        capture_output=True,
        text=True,
        check=True,
    )
    return [line for line in run.stdout.splitlines() if "::" in line]


@pytest.mark.slow
def test_names_depend_on_neither_the_clock_nor_the_order_of_sets():
    first, second = collected("1"), collected("2")
    assert first
    assert [pair for pair in zip(first, second, strict=True) if pair[0] != pair[1]] == []
