"""Prometheus metrics. No label takes text from a request, so the number of series is bounded."""

import asyncio
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from time import perf_counter

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Receive, Scope, Send

from gradwire.core.ticket import Record
from gradwire.server import log
from gradwire.server.request import CLIENT_GONE, SCOPE_KEY
from gradwire.server.state import State

_BOUNDS = (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)


class Metrics(Collector):
    """Counted in plain numbers on the event loop: the library's locks show in small requests."""

    def __init__(self, state: State) -> None:
        self.in_progress = 0
        self._state = state
        self._requests: Counter[tuple[str, str, str, int]] = Counter()
        self._problems: Counter[str] = Counter()
        # The count in each bucket, and then the sum.
        self._phases: dict[str, list[float]] = defaultdict(lambda: [0.0] * (len(_BOUNDS) + 2))
        self._bytes_in = self._bytes_out = 0
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def count(self, record: Record) -> None:
        self._requests[record.op, record.mode, record.device, record.status] += 1
        self._bytes_in += record.bytes_in
        self._bytes_out += record.bytes_out
        if record.code:
            self._problems[record.code] += 1
        if record.mode:  # Probes and listings would drown the times that matter.
            for phase, ms in record.ms.copy().items():
                cells = self._phases[phase]
                cells[bisect_left(_BOUNDS, ms / 1000)] += 1
                cells[-1] += ms

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._traffic()
        yield from self._memory()
        yield from self._caches()

    def _traffic(self) -> Iterator[Metric]:
        lanes = self._state.lanes
        requests = CounterMetricFamily(
            "gradwire_requests", "Requests answered.", labels=["op", "mode", "device", "status"]
        )
        for labels, count in self._requests.items():
            requests.add_metric(list(map(str, labels)), count)
        yield requests
        yield _counter("problems", "Refusals, by problem code.", "code", self._problems)
        moved = {"in": self._bytes_in, "out": self._bytes_out}
        yield _counter("body_bytes", "Bytes of bodies read and sent.", "direction", moved)
        phases = HistogramMetricFamily(
            "gradwire_phase_seconds", "Time in each phase of a compute request.", labels=["phase"]
        )
        for phase, (*counts, ms) in self._phases.items():
            buckets = zip([*map(str, _BOUNDS), "+Inf"], accumulate(counts), strict=True)
            phases.add_metric([phase], list(buckets), ms / 1000)
        yield phases
        yield _gauge("requests_in_progress", "Requests begun and not finished.", self.in_progress)
        yield _gauge("requests_waiting", "Waiting for memory or a thread.", lanes.waiting)
        yield _gauge("workers_busy", "Threads at work.", lanes.busy)
        yield CounterMetricFamily(
            "gradwire_log_lines_dropped", "Lines lost to a blocked log.", log.writer().dropped
        )

    def _memory(self) -> Iterator[Metric]:
        memory, store = self._state.memory, self._state.store
        yield _gauge("memory_limit_bytes", "The value of --max-memory.", memory.limit)
        yield _gauge("memory_reserved_bytes", "Memory that requests hold.", memory.reserved)
        yield _gauge("store_limit_bytes", "The value of --max-store.", store.room.total)
        yield _gauge("store_bytes", "Memory that stored tensors hold.", store.used)

    def _caches(self) -> Iterator[Metric]:
        pool = self._state.memory.pool
        caches = self._state.runtime.cache_stats().items()
        hits = {name: stats.hits for name, stats in caches} | {"buffers": pool.hits}
        misses = {name: stats.misses for name, stats in caches} | {"buffers": pool.misses}
        yield _counter("cache_hits", "Lookups that a cache answered.", "cache", hits)
        yield _counter("cache_misses", "Lookups that it did not.", "cache", misses)
        sizes = GaugeMetricFamily("gradwire_cache_bytes", "Memory in caches.", labels=["cache"])
        for name, stats in caches:
            sizes.add_metric([name], stats.nbytes)
        sizes.add_metric(["buffers"], pool.idle_bytes)
        yield sizes


@dataclass
class MetricsMiddleware:
    app: ASGIApp
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = scope[SCOPE_KEY]
        record = request.record
        self.metrics.in_progress += 1
        try:
            return await self.app(scope, receive, send)
        except asyncio.CancelledError:  # How Ray Serve says that the client has gone.
            record.status = record.status or CLIENT_GONE
            raise
        finally:
            self.metrics.in_progress -= 1
            record.status = record.status or 500
            record.ms["total"] = (perf_counter() - request.started) * 1000
            self.metrics.count(record)


def _gauge(name: str, summary: str, value: float) -> Metric:
    return GaugeMetricFamily(f"gradwire_{name}", summary, value)


def _counter(name: str, summary: str, label: str, values: dict[str, int]) -> Metric:
    family = CounterMetricFamily(f"gradwire_{name}", summary, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
