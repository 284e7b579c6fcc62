"""The threads on which kernels run."""

import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from threading import local
from typing import Any

from gradwire_ops.backends.cpu.routines.fortran import load_libraries
from gradwire_ops.backends.cpu.runtime.helpers import Helpers
from gradwire_ops.cgroups import cpu_quotas
from gradwire_ops.forking import PerProcess


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that this process may run on, and that its tightest cgroup quota pays for."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([cores, *map(math.ceil, cpu_quotas(root))])


class _BlasLimit(local):
    """Holds BLAS to one thread. OpenMP and MKL keep a limit for each caller."""

    def __init__(self, libraries: Any) -> None:
        self._libraries, self._is_set = libraries, libraries is None

    def set(self) -> None:
        if not self._is_set:
            self._libraries.limit(limits=1)
            self._is_set = True


def _blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    load_libraries()  # SciPy may bring a BLAS of its own.
    return ThreadpoolController().select(user_api="blas")


class Workers:
    """`limit_blas` is for each thread that computes. It does nothing unless BLAS is our own."""

    def __init__(self, count: int | None, own_blas: bool) -> None:
        self.count = count or usable_cores()
        self.own_blas = own_blas
        self.limit_blas = limit = _BlasLimit(_blas_libraries() if own_blas else None).set
        others = max(self.count - 1, 1)
        self._helpers = PerProcess[Helpers](lambda _: Helpers(others, limit))
        self._pool = PerProcess[ThreadPoolExecutor](
            lambda _: ThreadPoolExecutor(others, "gradwire-worker")
        )
        limit()

    @property
    def helpers(self) -> Helpers:
        """For native steps. Python's own work is shared by `each`."""
        return self._helpers.get()

    def each(self, pieces: Iterable[Callable[[], object]]) -> None:
        """Runs them here and on free threads. It never waits for one that has other work."""
        queue = list(pieces)
        remaining = iter(queue)

        def drain() -> None:
            for piece in remaining:
                piece()

        others = [self._pool.get().submit(drain) for _ in range(min(self.count, len(queue)) - 1)]
        try:
            drain()
        finally:
            started = [other for other in others if not other.cancel()]
            wait(started)
        for other in started:
            other.result()

    def close(self) -> None:
        self._pool.get().shutdown(cancel_futures=True)
        self.helpers.close()
