"""The devices of this machine, their engines, and which of them a call gets."""

import re
from dataclasses import dataclass
from typing import Any

from gradwire_ops.backends.cpu.engine import CpuEngine
from gradwire_ops.backends.cpu.workers import Workers
from gradwire_ops.backends.interface import Engine
from gradwire_ops.backends.reference import ReferenceEngine
from gradwire_ops.caching import BoundedCache
from gradwire_ops.errors import DeviceUnavailableError, InvalidRequestError, quoted, unknown_name
from gradwire_ops.run.call import ENGINES, Call
from gradwire_ops.run.workload import Workload
from gradwire_ops.tensor.dense import Array, DeviceArray

_DEVICE = re.compile(r"auto|cpu|gpu(:[0-9]{1,4})?")


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    description: str
    memory: int | None = None


class Devices:
    def __init__(
        self, threads: int | None, own_blas: bool, max_gpu_memory: int | None, require_gpu: bool
    ) -> None:
        self._workers = Workers(threads, own_blas)
        cpu = CpuEngine(self._workers)
        self.engines: dict[tuple[str, str], Engine] = {
            ("cpu", "reference"): ReferenceEngine(),
            ("cpu", "fused"): cpu,
        }
        self.caches: dict[str, BoundedCache[Any]] = {"kernels": cpu.kernels}
        self.listed = [DeviceInfo("cpu", f"{self._workers.count} threads")]
        self.gpu_absence: str | None = "this build has no GPU backend"
        self.fault: str | None = None
        if require_gpu:
            self.resolve("gpu")

    def choose(self, call: Call, workload: Workload) -> tuple[str, str]:
        """The device and the engine. It depends on the call and the hardware alone."""
        device = self.resolve(call.device) or "cpu"
        if call.engine not in ENGINES:
            raise InvalidRequestError(unknown_name("engine", call.engine, ENGINES), "engine")
        if call.engine != "auto":
            return device, call.engine
        return device, "fused" if workload.repays_compiling else "reference"

    def resolve(self, device: str) -> str | None:
        """The full name of a device that was named, or `None` for `auto`."""
        if device in ("auto", "cpu"):
            return None if device == "auto" else device
        if not _DEVICE.fullmatch(device):
            raise InvalidRequestError(
                f"device must be auto, cpu, gpu or gpu:N, not {quoted(device)}", "device"
            )
        raise DeviceUnavailableError(f"there is no GPU: {self.gpu_absence}", "device")

    def copy_to(self, values: Array | DeviceArray, device: str) -> Array | DeviceArray:
        """`values` in memory of their own on a resolved device."""
        return values.to_host() if isinstance(values, DeviceArray) else values.copy(order="C")

    def close(self) -> None:
        self._workers.close()
