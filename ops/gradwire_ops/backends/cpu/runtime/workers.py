"""The threads on which kernels run."""

import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from threading import local

from gradwire_ops.cgroups import cpu_quotas
from gradwire_ops.forking import PerProcess


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that this process may run on, and that its tightest cgroup quota pays for."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([cores, *map(math.ceil, cpu_quotas(root))])


class _ThreadState(local):
    has_limited_blas = False


class Workers:
    def __init__(self, count: int | None, own_blas: bool) -> None:
        self.count = count or usable_cores()
        self.own_blas = own_blas
        helpers = max(self.count - 1, 1)
        self._pool = PerProcess[ThreadPoolExecutor](
            lambda _: ThreadPoolExecutor(helpers, "gradwire-kernel", self.limit_blas)
        )
        self._thread, self._blas = _ThreadState(), None
        if own_blas:
            from threadpoolctl import ThreadpoolController

            self._blas = ThreadpoolController().select(user_api="blas")
            self.limit_blas()

    def limit_blas(self) -> None:
        """Holds BLAS to one thread, if it is ours. OpenMP and MKL keep a limit for each caller."""
        if self._blas is not None and not self._thread.has_limited_blas:
            self._blas.limit(limits=1)
            self._thread.has_limited_blas = True

    def share(self, drain: Callable[[], object], pieces: int) -> None:
        """Runs `drain`, which takes pieces until none are left, here and on free helpers.

        The caller never waits for a helper that is busy with another request.
        """
        helpers = [self._pool.get().submit(drain) for _ in range(min(self.count, pieces) - 1)]
        try:
            drain()
        finally:
            started = [helper for helper in helpers if not helper.cancel()]
            wait(started)
        for helper in started:
            helper.result()

    def each(self, pieces: Iterable[Callable[[], object]]) -> None:
        queue = list(pieces)
        remaining = iter(queue)

        def drain() -> None:
            for piece in remaining:
                piece()

        self.share(drain, len(queue))

    def close(self) -> None:
        self._pool.get().shutdown(cancel_futures=True)
