"""Runtimes, and a server, whose GPUs are emulated."""

import os
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

from gradwire_ops.backends.context import RunContext
from gradwire_ops.errors import RefusalError
from gradwire_ops.run import devices
from gradwire_ops.run.runtime import Runtime
from tests.cuda.emulator.driver import EmulatedGpu, RecordingGpu


def runtime_with(*gpus, **options):
    with patch.object(devices, "find_gpus", lambda: list(gpus)):
        return Runtime(**{"threads": 2, "require_gpu": True, **options})


def kernels_of(calls):
    """The source of every kernel that running `calls` would launch."""
    gpu = RecordingGpu()
    with closing(runtime_with(gpu)) as runtime:
        for call in calls:
            # With nothing computed, a matrix may well be singular.
            with suppress(RefusalError):
                runtime.prepare(call).run(RunContext())
    return list(gpu.sources)


class _BreakableGpu(EmulatedGpu):
    def launch(self, kernel, blocks, words):
        if Path(os.environ.get("BREAK_GPU", "")).is_file():
            self.fault = "an illegal memory access was encountered"
        super().launch(kernel, blocks, words)


if __name__ == "__main__":
    from gradwire.cli.main import main

    devices.find_gpus = lambda: [_BreakableGpu(), _BreakableGpu()]
    main()
