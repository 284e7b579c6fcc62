"""What Ray's proxy and object store cost: the same calls to a plain server and to one replica.

From the repository's root: python -m benchmarks.ray_proxy [--rounds N]
The two take turns within every round, so a change in the machine's load moves both alike.
"""

import argparse
import io
import json
import os
import platform
import statistics
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from http.client import HTTPConnection

import numpy as np

from tests.cluster.running import RayServer
from tests.server.process import Server

WARM_UP_CALLS = 3


@dataclass(frozen=True)
class Workload:
    label: str
    path: str
    body: bytes
    calls: int  # In each round.


def npy(size: int) -> bytes:
    file = io.BytesIO()
    np.save(file, np.linspace(-1, 1, size, dtype=np.float32))
    return file.getvalue()


def workloads() -> list[Workload]:
    negate, evaluate = "/v1/ops/negative/forward", "/v1/eval/forward"
    read = {"program": "total = sum(w)", "inputs": {"w": {"ref": "large"}}}

    def update(name: str) -> bytes:
        request = {"program": "v = -w", "inputs": {"w": {"ref": name}}, "store": {"v": name}}
        return json.dumps(request).encode()

    return [
        Workload("1 KiB in and out", negate, npy(2**8), 40),
        Workload("4 MiB in and out", negate, npy(2**20), 5),
        Workload("64 MiB in and out", negate, npy(2**24), 1),
        Workload("sum a stored 4 MiB", evaluate, json.dumps(read).encode(), 20),
        Workload("replace a stored 1 KiB", evaluate, update("small"), 20),
        Workload("replace a stored 4 MiB", evaluate, update("large"), 5),
    ]


def call(connection: HTTPConnection, method: str, path: str, body: bytes) -> bytes:
    connection.request(method, path, body)
    response = connection.getresponse()
    content = response.read()
    if response.status != 200:
        raise RuntimeError(f"{path} answered {response.status}: {content[:300]!r}")
    return content


def median_ms(connection: HTTPConnection, workload: Workload) -> float:
    times = []
    for _ in range(workload.calls):
        started = time.perf_counter()
        call(connection, "POST", workload.path, workload.body)
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def compare(plain: HTTPConnection, ray: HTTPConnection, workload: Workload, rounds: int) -> str:
    for _ in range(WARM_UP_CALLS):
        replies = [call(each, "POST", workload.path, workload.body) for each in (plain, ray)]
        # A JSON reply ends with its timings and ids.
        if len({reply.partition(b'"meta"')[0] for reply in replies}) != 1:
            raise RuntimeError(f"the two servers disagree on {workload.label}")
    times: dict[HTTPConnection, list[float]] = {plain: [], ray: []}
    for number in range(rounds):
        for connection in (plain, ray) if number % 2 else (ray, plain):
            times[connection].append(median_ms(connection, workload))
    ratios = [slow / fast for fast, slow in zip(times[plain], times[ray], strict=True)]
    return (
        f"| {workload.label} | {statistics.median(times[plain]):.2f} "
        f"| {statistics.median(times[ray]):.2f} "
        f"| {statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f}) |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    with ExitStack() as stack:
        servers = [stack.enter_context(start()) for start in (RayServer, Server)]
        ray, plain = (
            stack.enter_context(closing(HTTPConnection("127.0.0.1", server.port, timeout=120)))
            for server in servers
        )
        for connection in (plain, ray):
            call(connection, "PUT", "/v1/tensors/small", npy(2**8))
            call(connection, "PUT", "/v1/tensors/large", npy(2**20))
        print("| Call | Plain, ms | Ray, ms | Ratio (range over rounds) |\n|---|---|---|---|")
        for workload in workloads():
            print(compare(plain, ray, workload, rounds), flush=True)
    load = os.getloadavg()[0]
    print(
        f"\n{rounds} rounds, {os.cpu_count()} {platform.machine()} cores, load average {load:.1f}"
    )


if __name__ == "__main__":
    main()
