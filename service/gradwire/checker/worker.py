"""What runs in the adapter's own process."""

import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

from gradwire.checker.adapters import SHIPPED
from gradwire.checker.forms import from_adapter, to_adapter

_LONGEST_MESSAGE = 200


@dataclass(frozen=True)
class Answer:
    """The kernel's outputs, unless it says why it is `unsupported` or it met an `error`.

    The outputs are valid, and in an adapter's plain forms, which can cross between processes.
    `fatal` says that the error cost the process.
    """

    outputs: dict[str, Any] = field(default_factory=dict)
    unsupported: str | None = None
    error: str | None = None
    fatal: bool = False


@dataclass(frozen=True)
class Greeting:
    version: str | None = None
    error: str | None = None


def serve(connection: Connection, name: str) -> None:
    # What a kernel prints, in any language, must not end up in the checker's own output.
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        adapter = _load(name)
        if not callable(getattr(adapter, "run", None)):
            raise TypeError("it has no function run(op, mode, inputs, attrs)")
    except Exception as error:
        connection.send(Greeting(error=_describe(error)))
        return
    version = getattr(adapter, "__version__", None)
    connection.send(Greeting(None if version is None else str(version)))
    with suppress(EOFError, BrokenPipeError):
        while True:
            connection.send(_answer(adapter, *connection.recv()))


def _load(name: str) -> ModuleType:
    if name in SHIPPED:
        return import_module(f"gradwire.checker.adapters.{name}")
    path = Path(name).resolve()
    is_file = path.suffix == ".py"
    sys.path.insert(0, str(path.parent if is_file else Path.cwd()))
    spec = spec_from_file_location("gradwire_adapter", path) if is_file else None
    if spec is None or spec.loader is None:
        return import_module(name)
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _answer(
    adapter: ModuleType, op: str, mode: str, inputs: Mapping[str, Any], attrs: dict[str, Any]
) -> Answer:
    try:
        outputs = adapter.run(op, mode, inputs, attrs)
        if not isinstance(outputs, Mapping):
            return Answer(error=f"run returned {type(outputs).__name__}, not a dict of outputs")
        return Answer({str(name): to_adapter(from_adapter(x)) for name, x in outputs.items()})
    except NotImplementedError as error:
        return Answer(unsupported=_shortened(str(error)))
    except Exception as error:
        return Answer(error=_describe(error))


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {_shortened(str(error))}"


def _shortened(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_MESSAGE else f"{line[:_LONGEST_MESSAGE]}..."
