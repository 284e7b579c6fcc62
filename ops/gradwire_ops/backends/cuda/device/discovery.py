"""Finds the GPUs that can be used, or says what is missing."""

import ctypes
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

from gradwire_ops.backends.cuda.device import nvrtc
from gradwire_ops.backends.cuda.device.driver import FORKED, Driver, NoGpuError
from gradwire_ops.forking import Process, this_process

_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_INSTALL = "pip install 'gradwire[cuda13]', or [cuda12] for a driver older than 580"
_STARTED_IN: set[Process] = set()


def find_gpus() -> list[Driver]:
    """Numbered as CUDA numbers them. Without a driver it answers before importing CuPy."""
    if _STARTED_IN - {this_process()}:
        raise NoGpuError(FORKED)
    if missing := missing_basics():
        raise NoGpuError("; ".join(missing))
    try:
        from gradwire_ops.backends.cuda.device import cupy_driver
    except (ImportError, OSError) as error:
        advice = "CUPY_CACHE_DIR must be writable" if isinstance(error, OSError) else _INSTALL
        raise NoGpuError(f"CuPy cannot be imported: {_gist(error)} ({advice})") from error
    _STARTED_IN.add(this_process())
    try:
        count = import_module("cupy").cuda.runtime.getDeviceCount()
        drivers = [cupy_driver.CupyDriver(number) for number in range(count)]
    except RuntimeError as error:
        raise NoGpuError(f"CUDA does not start: {_gist(error)}") from error
    if not drivers:
        raise NoGpuError("CUDA sees no device")
    if missing := missing_libraries():
        raise NoGpuError("; ".join(missing))
    oldest = min(nvrtc.architectures())
    for number, driver in enumerate(drivers):
        if driver.architecture < oldest:
            raise NoGpuError(
                f"gpu:{number} ({driver.description}) is older than this NVRTC's sm_{oldest}: "
                "hide it with CUDA_VISIBLE_DEVICES, or install gradwire[cuda12]"
            )
    return list(drivers)


def missing_basics() -> list[str]:
    missing = []
    try:
        ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError:
        missing.append(
            f"the NVIDIA driver ({_DRIVER_LIBRARY}) was not found (a container needs --gpus)"
        )
    if find_spec("cupy") is None:
        missing.append(f"CuPy is not installed ({_INSTALL})")
    return missing


def missing_libraries() -> list[str]:
    """CuPy loads these on first use, which would be in the middle of a request."""
    probes: dict[str, Callable[[], object]] = {
        "NVRTC": nvrtc.architectures,
        "cuBLAS": lambda: import_module("cupy").cuda.cublas,
    }
    missing = []
    for name, probe in probes.items():
        try:
            probe()
        except (ImportError, OSError, RuntimeError):
            missing.append(f"{name} cannot be loaded ({_INSTALL})")
    return missing


def _gist(error: BaseException) -> str:
    """CuPy wraps the cause of a failed import in a page of advice."""
    return str(error.__cause__ or error).strip().partition("\n")[0]
