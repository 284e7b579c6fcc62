"""A machine with no GPU says why, and pays nothing for looking."""

import os
import subprocess
import sys

import pytest

from gradwire_ops.backends.cuda.device import discovery
from gradwire_ops.errors import DeviceUnavailableError
from gradwire_ops.run.runtime import Runtime
from tests.ops.running import forward
from tests.server.process import GRADWIRE

HIDDEN = os.environ | {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def _no_driver_or_cupy(monkeypatch):
    monkeypatch.setattr(discovery, "_DRIVER_LIBRARY", "libabsent.so.1")
    monkeypatch.setattr(discovery, "find_spec", lambda name: None)


@pytest.mark.usefixtures("_no_driver_or_cupy")
def test_all_that_is_missing_is_named():
    runtime = Runtime()
    assert [device.name for device in runtime.devices] == ["cpu"]
    for device in ("gpu", "gpu:1"):
        with pytest.raises(DeviceUnavailableError, match=r"NVIDIA driver.*CuPy is not installed"):
            forward("exp", {"x": [1.0]}, runtime=runtime, device=device)
    with pytest.raises(DeviceUnavailableError, match="there is no GPU"):
        Runtime(require_gpu=True)


@pytest.mark.slow
def test_cupy_is_not_imported_without_a_driver():
    script = (
        "import sys; from gradwire_ops.backends.cuda.device import discovery\n"
        "from gradwire_ops.run.runtime import Runtime\n"
        "discovery._DRIVER_LIBRARY = 'libabsent.so.1'\n"
        "assert Runtime().gpu_absence and 'cupy' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--require-gpu"], 4)])
def test_doctor_checks_the_cpu_and_says_why_there_is_no_gpu(flags, status):
    command = [*GRADWIRE, "doctor", *flags]
    done = subprocess.run(command, env=HIDDEN, capture_output=True, text=True, check=False)
    _, cpu, _, note = done.stdout.splitlines()
    assert (cpu.split()[0], cpu.split()[-1], done.returncode) == ("cpu", "ok", status)
    assert note.startswith("No GPU: ")
