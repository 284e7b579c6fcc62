"""Keeps an adapter in a process of its own, and starts another when a kernel takes it down."""

import multiprocessing
import signal
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Self

import numpy as np

from gradwire.checker.forms import to_adapter
from gradwire.checker.worker import Answer, Greeting, serve
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.oracle.answers import Case
from gradwire_ops.tensor.dtypes import NAMES

# Enough for a kernel that is compiled on first use.
PATIENCE = 120.0
_GRACE = 2.0


class AdapterError(Exception):
    """The adapter could not be loaded."""


class AdapterProcess:
    """`name` is a shipped adapter's, a Python file's path or a module's name."""

    def __init__(self, name: str, patience: float = PATIENCE) -> None:
        self.version: str | None = None
        self._name, self._patience = name, patience
        self._running: tuple[BaseProcess, Connection] | None = None

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stop()

    def run(self, subject: str, case: Case) -> Answer:
        _, connection = self._running or self._start()
        every = case.target.checked_attrs(case.attrs) if isinstance(case.target, Op) else case.attrs
        unasked = {x.name for x in getattr(case.target, "attrs", ()) if x.is_extra} - {*case.attrs}
        every = {name: x for name, x in every.items() if name not in unasked}
        attrs = {name: NAMES[x] if isinstance(x, np.dtype) else x for name, x in every.items()}
        inputs = {name: to_adapter(tensor) for name, tensor in case.inputs.items()}
        try:
            connection.send((subject, case.mode, inputs, attrs))
            if connection.poll(self._patience):
                answer: Answer = connection.recv()
                return answer
        except (EOFError, OSError):
            return Answer(error=f"the process {self._stop()}", fatal=True)
        self._stop()
        return Answer(error=f"no answer within {self._patience:g} s", fatal=True)

    def _start(self) -> tuple[BaseProcess, Connection]:
        # Not forked: this process has threads, and GPU libraries do not survive a fork.
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=serve, args=(theirs, self._name))
        process.start()
        theirs.close()
        self._running = process, ours
        try:
            greeting: Greeting = ours.recv()
        except (EOFError, OSError):
            greeting = Greeting(error=f"the process {self._stop()}")
        except KeyboardInterrupt:
            self._stop()
            raise
        if greeting.error is not None:
            self._stop()
            raise AdapterError(f"cannot load the adapter {self._name}: {greeting.error}")
        self.version = greeting.version
        return process, ours

    def _stop(self) -> str:
        """Returns how the process ended."""
        if self._running is None:
            return "had ended"
        (process, connection), self._running = self._running, None
        connection.close()
        process.join(_GRACE)
        process.kill()
        process.join()
        status = process.exitcode or 0
        process.close()
        if status < 0:
            return f"was killed by signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"
