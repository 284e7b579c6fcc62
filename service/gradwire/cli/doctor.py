"""`gradwire doctor`: whether this machine's devices give right answers, and what it lacks."""

from contextlib import closing
from typing import Annotated

import typer

from gradwire.cli.failures import MISMATCH, UNAVAILABLE
from gradwire.cli.tables import print_line, print_rows
from gradwire.core.sizes import format_size


def doctor(
    require_gpu: Annotated[
        bool, typer.Option("--require-gpu", help="Fail if no GPU can be used.")
    ] = False,
) -> None:
    """Check each device of this machine against the reference engine."""
    from gradwire_ops.run.runtime import Runtime
    from gradwire_ops.run.selftest import failures_on

    with closing(Runtime()) as runtime:
        devices, absence = runtime.devices, runtime.gpu_absence
        failures = {device.name: failures_on(runtime, device.name) for device in devices}
    rows = [
        (
            device.name,
            device.description,
            None if device.memory is None else format_size(device.memory),
            "FAILED" if failures[device.name] else "ok",
        )
        for device in devices
    ]
    print_rows(("device", "description", "memory", "check"), rows)
    notes = [f"{name}: {failure}" for name, found in failures.items() for failure in found]
    notes += [] if absence is None else [f"No GPU: {absence}."]
    for note in ["", *notes] if notes else []:
        print_line(note)
    if any(failures.values()):
        raise typer.Exit(MISMATCH)
    if require_gpu and absence is not None:
        raise typer.Exit(UNAVAILABLE)
