"""How many threads there are, and how many each lets BLAS start."""

import gc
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


def test_each_helper_limits_blas(limited):
    workers = Workers(3, own_blas=True)
    assert workers.helpers.address
    workers.close()
    assert len({thread for thread, _ in limited}) == 3


def helpers_alive():
    return {thread for thread in threading.enumerate() if thread.name == "gradwire-kernel"}


def test_helpers_start_only_for_large_work_and_end_with_their_runtime():
    runtime, before = Runtime(threads=4), helpers_alive()
    forward("sum(sin(x))", {"x": np.ones(100)}, engine="fused", runtime=runtime)
    assert not helpers_alive() - before
    forward("sum(sin(x))", {"x": np.ones(10**6)}, engine="fused", runtime=runtime)
    started = helpers_alive() - before
    assert len(started) == 3
    del runtime
    gc.collect()
    for thread in started:
        thread.join(30)
    assert not started & helpers_alive()


def test_callers_that_share_helpers_each_get_their_own_answer():
    runtime, x = Runtime(threads=3), np.arange(300_000.0)

    def is_right(scale):
        inputs = {"x": x, "scale": float(scale)}
        got = forward("sum(abs(x * scale) - min(x))", inputs, engine="fused", runtime=runtime)
        return got == scale * len(x) * (len(x) - 1) // 2

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(400)))
