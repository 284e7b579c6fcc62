"""Memory under a crowd of large uploads, and small requests' latency while the cores are full."""

import io
import json
import multiprocessing
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np

from tests.server.calls import NEGATE, npy
from tests.server.load.driver import Connection, ResidentMemory
from tests.server.process import Server

CROWD, ROUNDS, UPLOAD_BYTES = 32, 3, 100_000_000
MOST_RESIDENT_MIB = 1536
LATENCY_SECONDS, MOST_P99_MS = 20, 100


def memory():
    count = UPLOAD_BYTES // 4
    # Each client sends its own window of one array, so another's bytes would be noticed.
    ramp = np.arange(count + CROWD, dtype=np.int32)
    negated, header = -ramp, npy(ramp[:count])[:-UPLOAD_BYTES]

    def client(number):
        statuses = []
        with closing(Connection(server.port)) as connection:
            for _ in range(ROUNDS):
                window = slice(number, number + count)
                status, body = connection.call("POST", NEGATE, header, ramp[window].data.cast("B"))
                if status != 503:
                    assert status == 200, body[:500]
                    assert np.array_equal(np.load(io.BytesIO(body)), negated[window])
                statuses.append(status)
        return statuses

    with (
        Server("--max-memory", "1GiB") as server,
        ResidentMemory(server, 0.005) as resident,
        ThreadPoolExecutor(CROWD) as threads,
    ):
        statuses = Counter(s for own in threads.map(client, range(CROWD)) for s in own)
    peak = max(size for _, size in resident.samples)
    print(
        f"memory: {CROWD} clients, {ROUNDS} uploads of 100 MB each, --max-memory 1GiB: "
        f"{statuses[200]} right replies, {statuses[503]} overloaded; "
        f"peak resident {peak:.0f} MiB (target: under {MOST_RESIDENT_MIB})"
    )
    return peak < MOST_RESIDENT_MIB


def _large_requests():
    """name: (path, body). Each loads a different part of the server."""
    kernel = "a = arange(20000, dtype='float32') * x; total = sum(sin(a[:, None] * a))"
    matrix = np.ones((2048, 2048), np.float32)
    return {
        "64 MB uploads": ("/v1/ops/tanh/grad", npy(np.ones(2**24, np.float32))),
        "long kernels": ("/v1/eval/forward", _json(program=kernel, inputs={"x": 0.5})),
        "matmul": ("/v1/eval/forward?program=sum(x@x)", npy(matrix)),
        "JSON lists": (NEGATE, _json(inputs={"x": (np.arange(2**20) / 7).tolist()})),
    }


def _json(**request):
    return json.dumps(request).encode()


def _saturate(port, path, body, stop, completed):
    with closing(Connection(port)) as connection:
        while not stop.is_set():
            status, reply = connection.call("POST", path, body)
            assert status == 200, reply[:500]
            with completed.get_lock():
                completed.value += 1


def latency():
    small = _json(inputs={"x": list(range(256)), "y": 100.5})
    probes = {
        "/healthz": ("GET", "/healthz", b""),
        "small": ("POST", "/v1/ops/maximum/grad", small),
    }
    times = {name: [] for name in probes}
    # Processes, so that the probe does not time its own wait for this interpreter's lock.
    context = multiprocessing.get_context("spawn")
    stop, completed = context.Event(), context.Value("i", 0)
    with Server() as server, closing(Connection(server.port)) as connection:
        loaders = [
            context.Process(target=_saturate, args=(server.port, *request, stop, completed))
            for request in [*_large_requests().values()] * 2
        ]
        try:
            for loader in loaders:
                loader.start()
            while completed.value < len(loaders) and all(loader.is_alive() for loader in loaders):
                time.sleep(0.1)
            end = time.monotonic() + LATENCY_SECONDS
            while time.monotonic() < end:
                for name, probe in probes.items():
                    started = time.perf_counter()
                    status, reply = connection.call(*probe)
                    times[name].append((time.perf_counter() - started) * 1000)
                    assert status == 200, reply
                    time.sleep(0.005)
        finally:
            stop.set()
            for loader in loaders:
                loader.join()
    assert not any(loader.exitcode for loader in loaders)
    print(f"latency: beside {len(loaders)} clients, who finished {completed.value} large requests")
    for name, samples in times.items():
        median, p99, worst = np.percentile(samples, [50, 99, 100])
        print(
            f"  {name}: {len(samples)} calls, median {median:.1f} ms, p99 {p99:.1f} ms "
            f"(target: under {MOST_P99_MS}), worst {worst:.1f} ms"
        )
    return all(np.percentile(samples, 99) < MOST_P99_MS for samples in times.values())
