"""`gradwire serve` on uvicorn's stock protocol, with faults that a request switches on."""

import os
import time
from pathlib import Path

from uvicorn.protocols.http.h11_impl import H11Protocol

from gradwire.cli.main import main
from gradwire.core.executor import Executor, Task
from gradwire.server import run
from gradwire_ops.interruption import checkpoint
from gradwire_ops.run.runtime import Runtime

real_prepare, real_run = Executor.prepare, Task.run


def rigged_prepare(executor, bound):
    while "endless" in bound.call.inputs:
        checkpoint()
        time.sleep(0.01)
    return real_prepare(executor, bound)


def rigged_run(task, context, request_id):
    reply = real_run(task, context, request_id)
    if request_id == "bug":
        raise ValueError(f"a message that quotes data: {reply.outputs}")
    if request_id == "out-of-memory":
        raise MemoryError
    if request_id == "fatal":
        Runtime.fault = "an illegal memory access was encountered"
    while request_id == "stuck" and not Path(os.environ["UNSTICK"]).exists():
        time.sleep(0.01)  # Like a BLAS call, it ignores the stop flag.
    return reply


if __name__ == "__main__":
    Executor.prepare, Task.run = rigged_prepare, rigged_run
    run.GuardedProtocol = lambda io_timeout, report, **options: H11Protocol(**options)
    main()
