"""Servers as child processes on loopback."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

HOST = "127.0.0.1"
ROOT = Path(__file__).resolve().parents[2]

_START_SECONDS = 180


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def child_environment() -> dict[str, str]:
    """Little is inherited, so no proxy, tracing endpoint or credential can reach a child."""
    inherited = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    return inherited | {"PYTHONPATH": str(ROOT), "OTEL_SDK_DISABLED": "true", "DO_NOT_TRACK": "1"}


@contextmanager
def serving(*command: object) -> Iterator[int]:
    """Runs `command PORT` in an empty folder, and yields the port once it takes connections."""
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="gradwire-benchmark-") as folder:
        log_path = Path(folder, "server.log")
        with log_path.open("wb") as log:
            process = subprocess.Popen(
                [*map(str, command), str(port)],
                cwd=folder,
                env=child_environment() | {"TMPDIR": folder},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            give_up = time.monotonic() + _START_SECONDS
            while not _is_listening(port):
                if process.poll() is not None or time.monotonic() > give_up:
                    raise RuntimeError(f"{command} did not start:\n{log_path.read_text()}")
                time.sleep(0.1)
            yield port
        finally:
            with suppress(ProcessLookupError):  # Its own group, since some servers have workers.
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
