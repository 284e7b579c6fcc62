"""How many threads there are, and how many each lets BLAS start."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

from gradwire_ops.backends.cpu.runtime.workers import Workers, usable_cores
from gradwire_ops.run.runtime import Runtime
from tests.ops.running import forward, on_both_engines


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "9000000 100000"}, 64),
        ("0::/pod/box", {"pod/cpu.max": "100000 50000", "pod/box/cpu.max": "max 100000"}, 2),
        ("0::/pod/box", {"pod/cpu.max": "800000 100000", "pod/box/cpu.max": "500000 100000"}, 5),
        ("0::/pod/box", {"pod/other/cpu.max": "100000 100000"}, 64),
        ("4:memory:/\n3:cpu,cpuacct:/docker/abc", version_1("cpu", "400000"), 4),
        ("3:cpu,cpuacct:/docker/abc", version_1("cpu,cpuacct/docker", "400000"), 4),
        ("3:cpu:/box\n0::/", version_1("cpu", "-1") | version_1("cpu/box", "600000"), 6),
        ("3:cpu:/\n2:cpuset:/box", version_1("cpu", "-1") | version_1("cpu/box", "600000"), 64),
        ("", {}, 64),
    ],
)
def test_the_tightest_quota_bounds_the_cores(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == cores


@pytest.fixture
def limited(monkeypatch):
    """Each thread that has set a limit, with the limit. This process's BLAS is left alone."""
    threads = []

    def limit(self, *, limits):
        threads.append((threading.current_thread(), limits))

    monkeypatch.setattr(threadpoolctl.ThreadpoolController, "limit", limit)
    return threads


@on_both_engines
@pytest.mark.parametrize("own_blas", [True, False])
def test_a_thread_that_runs_jobs_limits_blas_once(limited, engine, own_blas):
    runtime = Runtime(own_blas=own_blas)

    def work():
        for _ in range(2):
            forward("x @ x", {"x": np.eye(2)}, engine=engine, runtime=runtime)
        return threading.current_thread()

    with ThreadPoolExecutor(1) as pool:
        threads = [threading.current_thread(), pool.submit(work).result()]
    assert limited == [(thread, 1) for thread in threads if own_blas]


def test_a_helper_limits_blas_before_its_first_piece(limited):
    workers, all_started, seen = Workers(3, own_blas=True), threading.Barrier(3), []

    def drain():
        seen.append((threading.current_thread(), 1) in limited)
        all_started.wait(30)

    workers.share(drain, 3)
    workers.close()
    assert seen == [True] * 3
