"""GradBench's derivatives against `jax.jit`, and its hand-written C++ where that is given."""

import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import jax
import numpy as np

import gradwire
from benchmarks.gradbench.in_jax import DERIVATIVES
from benchmarks.gradbench.problems import MODULES, Task
from benchmarks.gradbench.samples import Sample, samples
from benchmarks.measuring import Row, geometric_mean, medians
from benchmarks.serving import compute_ms, stored

SECTION = "gradbench"
JAX, BY_HAND = "jax.jit", "C++"
# It has no C++ for the last two, and that of `ode` is a closed form which takes no steps.
_NOT_BY_HAND = "ode", "particle", "saddle"


def on_jax(module: str, task: Task) -> Callable[[], Any]:
    compiled = jax.jit(partial(DERIVATIVES[module], **task.constants))
    inputs = jax.device_put(task.inputs)
    return lambda: jax.block_until_ready(compiled(**inputs))


def check_agreement(task: Task, ours: gradwire.Result, theirs: Any) -> None:
    for name, want in zip(task.outputs, theirs, strict=True):
        found, want = ours[name], np.asarray(want)
        if isinstance(found, gradwire.SparseArray):  # Dense blocks hold zeros that it lacks.
            found, want = found.values[found.values != 0], want[want != 0]
        np.testing.assert_allclose(found, want, 0, 1e-9 * np.abs(want).max(), err_msg=name)


def _by_hand(executable: Path, function: str, request: str) -> float:
    """It prints its output, and then a line for each run."""
    lines = subprocess.check_output([executable, request, function]).splitlines()
    return statistics.median(json.loads(line)["nanoseconds"] for line in lines[1:]) / 1e6


def _measure(gw: gradwire.Client, sample: Sample, by_hand: Path | None) -> Row:
    task = MODULES[sample.module](sample.given)[sample.function]
    with stored(gw, task.inputs) as refs, tempfile.NamedTemporaryFile("w") as request:
        ours, peers = task.call(gw, refs), {JAX: on_jax(sample.module, task)}
        check_agreement(task, ours(), peers[JAX]())
        times = medians({"ours": compute_ms(ours), **peers})
        if by_hand and sample.module not in _NOT_BY_HAND:
            json.dump(sample.given | {"min_runs": 3, "min_seconds": 0.5}, request)
            request.flush()
            times[BY_HAND] = _by_hand(by_hand / sample.module, sample.function, request.name)
    return Row(SECTION, f"{sample.module}, {sample.size}", times.pop("ours"), times, (JAX,), 1)


def rows(gw: gradwire.Client, by_hand: Path | None) -> Iterator[Row]:
    """In a mean, the variants of a problem count as one."""
    problems = []
    with jax.enable_x64():
        for module, group in groupby(samples(), lambda sample: sample.module):
            variants = [_measure(gw, sample, by_hand) for sample in group]
            problems.append(variants[0] if len(variants) == 1 else geometric_mean(module, variants))
            yield from variants
    yield replace(geometric_mean("GradBench, geometric mean", problems), at_least=2)
    if both := [replace(row, rivals=(BY_HAND,)) for row in problems if BY_HAND in row.others]:
        yield from map(_against_by_hand, both)
        yield geometric_mean("GradBench against C++, geometric mean", both)


def _against_by_hand(row: Row) -> Row:
    work = f"{row.work.partition(',')[0]}, against {BY_HAND}"
    return replace(row, work=work, others={BY_HAND: row.others[BY_HAND]}, at_least=None)
