"""The log: one JSON object a line, on standard error.

Lines are written in batches by a thread, so a slow or full pipe costs lines and not requests.
Error messages are left out, because they quote what the user sent.
"""

import json
import logging
import os
import threading
import time
import traceback
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

_LEVELS = {"info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}
_MOST_PENDING = 16384
_BATCH_SECONDS = 0.05
_CLOSE_SECONDS = 2


class Journal:
    def __init__(self, level: str, descriptor: int = 2) -> None:
        self.dropped = 0
        self._threshold = _LEVELS[level]
        self._descriptor = descriptor
        self._pending: deque[dict[str, Any]] = deque()
        self._wake = threading.Event()
        self._closed = False
        self._writer = threading.Thread(target=self._write_all, name="gradwire-log", daemon=True)
        self._writer.start()

    def write(self, level: str, event: str, fields: dict[str, Any], always: bool = False) -> None:
        if _LEVELS[level] < self._threshold and not always:
            return
        if len(self._pending) >= _MOST_PENDING:
            self.dropped += 1
            return
        self._pending.append({"time": datetime.now(UTC), "level": level, "event": event, **fields})
        if not self._wake.is_set():
            self._wake.set()

    def fault(self, error: BaseException, request_id: str | None = None) -> None:
        """A bug of ours: what was raised and where."""
        frames = traceback.walk_tb(error.__traceback__)
        places = [f"{f.f_code.co_filename}:{line} {f.f_code.co_name}" for f, line in frames]
        fields = {"request_id": request_id, "error": type(error).__name__, "traceback": places}
        self.write("error", "fault", fields)

    def capture_logging(self) -> None:
        """Take in what libraries log or warn, so that every line has one form."""
        logging.basicConfig(level=logging.WARNING, handlers=[_Handler(self)], force=True)
        logging.captureWarnings(True)

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._writer.join(_CLOSE_SECONDS)

    def _write_all(self) -> None:
        while self._pending or not self._closed:
            if not self._closed:
                self._wake.wait()
                time.sleep(_BATCH_SECONDS)
                self._wake.clear()
            lines = [_line(self._pending.popleft()) for _ in range(len(self._pending))]
            unwritten = memoryview(b"".join(lines))
            with suppress(OSError):
                while unwritten:
                    unwritten = unwritten[os.write(self._descriptor, unwritten) :]


def _line(fields: dict[str, Any]) -> bytes:
    with suppress(UnicodeEncodeError):
        line = msgspec.json.encode(fields)
        if line.isascii() and b"\x7f" not in line:
            return line + b"\n"
    # Escaped, since some readers and terminals act on Unicode's separators and controls.
    return json.dumps(fields, separators=(",", ":"), default=_timestamp).encode() + b"\n"


def _timestamp(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")


class _Handler(logging.Handler):
    def __init__(self, journal: Journal) -> None:
        super().__init__()
        self._journal = journal

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1] is not None:
            self._journal.fault(record.exc_info[1])
        else:
            level = "error" if record.levelno >= logging.ERROR else "warning"
            self._journal.write(level, "library", {"message": record.getMessage()})
