"""The devices of this machine, their engines, and which of them a call gets."""

import re
from dataclasses import dataclass
from threading import Lock
from typing import Any

from gradwire_ops.backends.cpu.engine import CpuEngine
from gradwire_ops.backends.cpu.runtime.workers import Workers
from gradwire_ops.backends.cuda.device.discovery import find_gpus
from gradwire_ops.backends.cuda.device.driver import FORKED, NoGpuError
from gradwire_ops.backends.cuda.device.gpu import Gpu
from gradwire_ops.backends.cuda.engine import GpuEngine
from gradwire_ops.backends.cuda.plans import fused_plan, reference_plan
from gradwire_ops.backends.interface import Engine
from gradwire_ops.backends.reference import ReferenceEngine
from gradwire_ops.caching import BoundedCache
from gradwire_ops.errors import DeviceUnavailableError, InvalidRequestError, quoted, unknown_name
from gradwire_ops.run.call import ENGINES, Call
from gradwire_ops.run.workload import Workload
from gradwire_ops.tensor.dense import Array, DeviceArray
from gradwire_ops.tensor.values import device_of, spec_of

_DEVICE = re.compile(r"auto|cpu|gpu(?::([0-9]{1,4}))?")
_GPU_KERNEL_CACHE_BYTES = 32 * 2**20
_GPU_PLANS = {"fused": fused_plan, "reference": reference_plan}


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    description: str
    memory: int | None = None


class Devices:
    """GPUs are looked for when they first matter, since importing CuPy takes a second."""

    def __init__(
        self, threads: int | None, own_blas: bool, max_gpu_memory: int | None, require_gpu: bool
    ) -> None:
        self.workers = Workers(threads, own_blas)
        self.cpu = cpu = CpuEngine(self.workers)
        self.engines: dict[tuple[str, str], Engine] = {
            ("cpu", "reference"): ReferenceEngine(),
            ("cpu", "fused"): cpu,
        }
        self._gpu_kernels: BoundedCache[object] = BoundedCache(_GPU_KERNEL_CACHE_BYTES)
        self.caches: dict[str, BoundedCache[Any]] = {
            "kernels": cpu.compiler.cache,
            "gpu_kernels": self._gpu_kernels,
        }
        self._max_gpu_memory = max_gpu_memory
        self._search_lock = Lock()
        self._found: dict[str, Gpu] | None = None
        self._absence: str | None = None
        if require_gpu:
            self.resolve("gpu")

    @property
    def gpus(self) -> dict[str, Gpu]:
        if self._found is None:
            with self._search_lock:
                self._found = self._search() if self._found is None else self._found
        return {name: gpu for name, gpu in self._found.items() if not gpu.is_inherited}

    @property
    def has_gpus(self) -> bool:
        """Whether any have been found so far. If not, no tensor can be on one."""
        return bool(self._found)

    @property
    def listed(self) -> list[DeviceInfo]:
        gpus = (DeviceInfo(n, g.driver.description, g.driver.memory) for n, g in self.gpus.items())
        return [DeviceInfo("cpu", f"{self.workers.count} threads"), *gpus]

    @property
    def gpu_absence(self) -> str | None:
        if self.gpus:
            return None
        return FORKED if self._found else self._absence

    @property
    def fault(self) -> str | None:
        return next((gpu.fault for gpu in (self._found or {}).values() if gpu.fault), None)

    def placed(self, call: Call) -> str | None:
        """The device, unless it depends on how much work the call is."""
        if call.device == "auto":
            return self._home(call, on_gpu=False)
        home = self._home(call, on_gpu=True) if call.device == "gpu" else None
        return home or self.resolve(call.device)

    def choose(self, call: Call, workload: Workload) -> tuple[str, str]:
        """The device and the engine. It depends on the call and the hardware alone."""
        device = self.placed(call) or self._cheapest(workload)
        if call.engine not in ENGINES:
            raise InvalidRequestError(unknown_name("engine", call.engine, ENGINES), "engine")
        if call.engine != "auto":
            return device, call.engine
        # CuPy compiles each op too, so on a GPU the reference engine saves nothing.
        return device, "fused" if device != "cpu" or workload.repays_compiling else "reference"

    def resolve(self, device: str) -> str | None:
        """The full name of a device that was named, or `None` for `auto`."""
        if device in ("auto", "cpu"):
            return None if device == "auto" else device
        match = _DEVICE.fullmatch(device)
        if match is None:
            raise InvalidRequestError(
                f"device must be auto, cpu, gpu or gpu:N, not {quoted(device)}", "device"
            )
        if not self.gpus:
            raise DeviceUnavailableError(f"there is no GPU: {self.gpu_absence}", "device")
        name = f"gpu:{int(match[1] or 0)}"
        if name not in self.gpus:
            raise DeviceUnavailableError(
                f"there is no {name}; this server has {', '.join(self.gpus)}", "device"
            )
        return name

    def copy_to(self, values: Array | DeviceArray, device: str) -> Array | DeviceArray:
        """`values` on a resolved device, in memory that nothing else will write to."""
        if device != "cpu":
            return self.gpus[device].keep(values)
        return values.to_host() if isinstance(values, DeviceArray) else values.copy(order="C")

    def close(self) -> None:
        for gpu in (self._found or {}).values():
            gpu.close()
        self.workers.close()

    def _search(self) -> dict[str, Gpu]:
        try:
            drivers = find_gpus()
        except NoGpuError as error:
            self._absence = str(error)
            return {}
        gpus = {}
        for number, driver in enumerate(drivers):
            name = f"gpu:{number}"
            gpus[name] = Gpu(name, driver, self._max_gpu_memory, self.workers, self._gpu_kernels)
            for engine, plan in _GPU_PLANS.items():
                self.engines[name, engine] = GpuEngine(gpus[name], plan)
        return gpus

    def _home(self, call: Call, on_gpu: bool) -> str | None:
        """The device that holds the most bytes of stored inputs. The CPU loses a tie."""
        if not self.has_gpus and not call.stored:
            return None
        held: dict[str, list[Any]] = {}
        for name, tensor in call.inputs.items():
            device = device_of(tensor)
            if device != "cpu" or (name in call.stored and not on_gpu):
                held.setdefault(device, []).append(tensor)
        if len(held) < 2:
            return next(iter(held), None)
        in_order = sorted(held, key=lambda device: (device == "cpu", device))
        return max(in_order, key=lambda device: sum(spec_of(x).nbytes for x in held[device]))

    def _cheapest(self, workload: Workload) -> str:
        return "gpu:0" if workload.repays_gpu(self.workers.count) and self.gpus else "cpu"
