"""The front door: prepares calls, and caches what does not depend on their data."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, NamedTuple

from gradwire_ops.backends.cuda.device.pool import GpuBudgetError
from gradwire_ops.backends.interface import Executable
from gradwire_ops.caching import BoundedCache, CacheStats
from gradwire_ops.errors import IndexDtypeError
from gradwire_ops.graph.node import BYTES_PER_NODE
from gradwire_ops.program.parse import PROGRAM_CACHE
from gradwire_ops.run.call import Call
from gradwire_ops.run.checks import validate_pattern
from gradwire_ops.run.counting import counting
from gradwire_ops.run.devices import DeviceInfo, Devices
from gradwire_ops.run.explanation import Explanation
from gradwire_ops.run.job import Job, Prepared
from gradwire_ops.run.matrices.structures import Structures
from gradwire_ops.run.mistakes import with_float_input
from gradwire_ops.run.signature import Signature, key_of, signature_of
from gradwire_ops.run.trace import Trace, trace
from gradwire_ops.run.workload import Workload
from gradwire_ops.sparsity.scheme import Structure
from gradwire_ops.tensor.dense import ShapeOnly
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import Tensor, device_of

__all__ = ["CacheStats", "DeviceInfo", "Job", "Runtime"]

_GRAPH_CACHE_BYTES = 48 * 2**20
_PLAN_CACHE_BYTES = 48 * 2**20
_BYTES_PER_ENTRY = 4096


class _Traced(NamedTuple):
    trace: Trace
    workload: Workload


class Runtime:
    """Safe to share between threads.

    `own_blas` pins BLAS to one thread wherever a job runs, and splits matrix products over the
    runtime's threads instead: two pools that take turns slow each other down.
    `max_memory` is the caller's budget. A matrix's chunks and the cache of patterns take a share.
    """

    def __init__(
        self,
        threads: int | None = None,
        own_blas: bool = False,
        max_gpu_memory: int | None = None,
        require_gpu: bool = False,
        max_memory: int = 2**32,
    ) -> None:
        self._devices = Devices(threads, own_blas, max_gpu_memory, require_gpu)
        self._graphs: BoundedCache[_Traced] = BoundedCache(_GRAPH_CACHE_BYTES)
        self._plans: BoundedCache[Prepared] = BoundedCache(_PLAN_CACHE_BYTES)
        self._structures = Structures(self._devices.cpu.compiler, max_memory)
        self._pass_bytes = max_memory // 4
        self._caches: dict[str, BoundedCache[Any]] = {
            "programs": PROGRAM_CACHE,
            "graphs": self._graphs,
            "plans": self._plans,
            "structures": self._structures.cache,
            **self._devices.caches,
        }

    @property
    def devices(self) -> list[DeviceInfo]:
        return self._devices.listed

    @property
    def gpu_absence(self) -> str | None:
        """Why there is no GPU."""
        return self._devices.gpu_absence

    @property
    def fault(self) -> str | None:
        """An error after which a GPU will not work until the process restarts."""
        return self._devices.fault

    @property
    def cache_limit_bytes(self) -> int:
        return sum(cache.max_bytes for cache in self._caches.values())

    def cache_stats(self) -> dict[str, CacheStats]:
        return {name: cache.stats() for name, cache in self._caches.items()}

    def prepare(self, call: Call, tracer: Callable[[Signature], Trace] = trace) -> Job:
        """Raises a `RefusalError` for whatever can be known to be wrong without computing.

        Another `tracer`, which must be hashable, computes something else from the same call.
        """

        def attempt(call: Call) -> Job:
            structure = None if call.dry_run else self._structure(call)
            return Job(call, self._plan(call, tracer, structure), self._devices.workers, structure)

        return counting(attempt, call)

    def explain(self, call: Call) -> Explanation:
        """Only the dtypes and shapes of its inputs are looked at, and what a pattern rests on."""
        real = replace(call, dry_run=False)
        return Explanation.of(counting(lambda c: self._plan(c, trace, self._structure(c)), real))

    def prepare_quick(self, call: Call) -> Job | None:
        """The same job, if it is planned for the CPU and takes no time to prepare."""
        if call.dry_run or call.device not in ("auto", "cpu"):
            return None
        if self._devices.has_gpus and any(device_of(x) != "cpu" for x in call.inputs.values()):
            return None
        key = key_of(call), trace, "cpu", call.engine, None
        prepared = self._plans.get(key, count_miss=False)
        if prepared is None or (prepared.checks and not prepared.is_trivial):
            return None
        if prepared.repays_gpu and call.device == "auto" and not call.stored:
            return None
        return Job(call, prepared, self._devices.workers)

    def keep(self, tensor: Tensor, device: str) -> Tensor:
        """A validated copy that shares no host memory with `tensor`. `auto` is where it is now."""
        place = self._devices.resolve(device) or device_of(tensor)
        if not isinstance(tensor, Sparse):
            return self._devices.copy_to(tensor, place)
        assert not isinstance(tensor.values, ShapeOnly)
        kept = Sparse(tensor.pattern.copy(), self._devices.copy_to(tensor.values, place))
        validate_pattern(kept, None)
        return kept

    def warm_up(self) -> None:
        """Loads the compiler and BLAS, or the first request would pay their time and memory."""
        self._devices.cpu.warm_up()

    def close(self) -> None:
        self._devices.close()

    def _structure(self, call: Call) -> Structure | None:
        if call.layout != "csr":
            return None
        signature = signature_of(call, self._pass_bytes)
        described, workload = self._traced(call, signature, trace)
        if not described.awaits_scheme:
            return None
        workload.check_possible()
        for check in described.checks:
            check.verify(call.inputs)
        return self._structures.find(signature, call.inputs, _weight(signature, 0))

    def _traced(
        self, call: Call, signature: Signature, tracer: Callable[[Signature], Trace]
    ) -> _Traced:
        key = signature if tracer is trace else (signature, tracer)
        try:
            return self._graphs.get(key) or self._keep_trace(key, signature, tracer(signature))
        except IndexDtypeError as error:
            raise with_float_input(error, call) from None

    def _plan(
        self, call: Call, tracer: Callable[[Signature], Trace], structure: Structure | None
    ) -> Prepared:
        scheme = None if structure is None else structure.scheme
        if not call.dry_run and self._devices.has_gpus:
            key = key_of(call), tracer, self._devices.placed(call), call.engine, scheme
            if planned := self._plans.get(key, count_miss=False):
                return planned
        signature = signature_of(call, self._pass_bytes)._replace(scheme=scheme)
        traced = self._traced(call, signature, tracer)
        choice = self._devices.choose(call, traced.workload)
        if call.dry_run:
            return self._prepared(traced, choice, None)
        plan_key = key_of(call), tracer, choice[0], call.engine, scheme
        prepared = self._plans.get(plan_key)
        if prepared is None:
            traced.workload.check_possible()
            try:
                executable = self._devices.engines[choice].load(traced.trace.roots)
            except GpuBudgetError:
                if call.device != "auto":
                    raise
                return self._plan(replace(call, device="cpu"), tracer, structure)
            prepared = self._prepared(traced, choice, executable)
            self._plans.put(plan_key, prepared, _weight(signature, executable.nodes))
        return prepared

    def _keep_trace(self, key: Hashable, signature: Signature, found: Trace) -> _Traced:
        traced = _Traced(found, Workload.of(signature, found, is_call=key is signature))
        return self._graphs.put(key, traced, _weight(signature, len(found.roots[0].graph)))

    def _prepared(
        self, traced: _Traced, choice: tuple[str, str], executable: Executable | None
    ) -> Prepared:
        (found, workload), (device, engine) = traced, choice
        return Prepared(
            found.specs,
            found.checks,
            device,
            engine,
            workload.operations(engine),
            workload.largest_origin,
            workload.is_trivial,
            workload.repays_gpu(self._devices.workers.count),
            executable,
            tuple(node.attrs.name for node in (executable.inputs if executable else ())),
            found.warnings,
            found.wrt,
        )


def _weight(signature: Signature, nodes: int) -> int:
    """The key keeps its program alive, whether or not the cache of programs does."""
    steps = getattr(signature.target, "size", 0)
    text = len(getattr(signature.target, "source", "")) + 8 * len(signature.attrs_text)
    return _BYTES_PER_ENTRY + text + BYTES_PER_NODE * (nodes + len(signature.inputs) + steps // 3)
