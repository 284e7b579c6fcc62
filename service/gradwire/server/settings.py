"""What an operator chooses. A field is a flag, a variable and an argument of `create_app`."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from inspect import get_annotations
from ipaddress import IPv6Address, ip_address
from pathlib import Path
from typing import Annotated, Any

from gradwire.core.sizes import GIB, parse_size, usable_memory
from gradwire.core.store import Room
from gradwire_ops.errors import quoted, unknown_name

_TRUE, _FALSE = ("1", "true", "t", "yes", "y", "on"), ("0", "false", "f", "no", "n", "off")
_LOG_LEVELS = ("info", "warning", "error")
_PORT = 8000


class SettingsError(ValueError):
    """The server cannot start as configured. The message says why, and holds no secret."""


@dataclass(frozen=True)
class Flag:
    """How a setting is written. `parse` raises `ValueError`. With no `metavar` it is a switch."""

    parse: Callable[[str], Any]
    metavar: str | None
    help: str
    panel: str | None = None
    shown: str | None = None  # Its default, in words.
    each: str | None = None  # The flag's name, if it is repeated for each item of a tuple.
    listens: bool = False  # It is about the socket, which under another host is not ours.


def _whole(text: str, least: int, most: float = math.inf) -> int:
    if not text.isdecimal() or not least <= int(text) <= most:
        bounds = f"from {least}" + (f" to {most}" if most < math.inf else "")
        raise ValueError(f"{quoted(text)} is not a whole number {bounds}")
    return int(text)


def _port(text: str) -> int:
    # Kubernetes sets GRADWIRE_PORT=tcp://... in every pod beside a Service named gradwire.
    return _PORT if text.startswith("tcp://") else _whole(text, 0, 65535)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{quoted(text)} is not a number of seconds")
    return seconds


def _positive(parse: Callable[[str], float], text: str) -> float:
    if value := parse(text):
        return value
    raise ValueError("it must be above 0")


def _one_of(words: tuple[str, ...], text: str) -> str:
    if text.lower() not in words:
        raise ValueError(f"{quoted(text)} is not one of {', '.join(words)}")
    return text.lower()


def _existing(kind: str, text: str) -> Path:
    if not Path(text).exists() or Path(text).is_dir() != (kind == "folder"):
        raise ValueError(f"there is no {kind} {text!r}")
    return Path(text)


def _named_path(text: str) -> Path:
    if not text.strip():  # As from a variable that was not set. It would mean this folder.
        raise ValueError("the folder's name is empty")
    return Path(text)


def _count(least: int, text: str, **more: Any) -> Flag:
    return Flag(partial(_whole, least=least), "N", text, **more)


def _repeated(metavar: str, text: str, each: str) -> Flag:
    return Flag(str, metavar, f"{text} Repeatable.", "Access", each=each)


_level = partial(Flag, partial(_one_of, _LOG_LEVELS), "|".join(_LOG_LEVELS))
_folder = partial(Flag, partial(_existing, "folder"), "DIR")
_switch = partial(Flag, lambda text: _one_of(_TRUE + _FALSE, text) in _TRUE, None)
_size = partial(Flag, partial(_positive, parse_size), "SIZE", panel="Limits")
_time = partial(Flag, partial(_positive, _seconds), "SECONDS", panel="Limits")
_file = partial(Flag, partial(_existing, "file"), "FILE", panel="Access")


@dataclass(frozen=True, kw_only=True)
class Settings:
    # None where another server does the listening, and has not said where.
    host: Annotated[str | None, Flag(str, "HOST", "Address to listen on.")] = "127.0.0.1"
    port: Annotated[int, Flag(_port, "PORT", "0 picks a free port.", listens=True)] = _PORT
    programs: Annotated[Path | None, _folder("Serve each NAME.gw in this folder.")] = None
    store_dir: Annotated[
        Path | None, Flag(_named_path, "DIR", "Keep stored tensors in this folder.", shown="memory")
    ] = None
    threads: Annotated[int | None, _count(1, "Threads that compute.", shown="every core")] = None
    require_gpu: Annotated[bool, _switch("Refuse to start without a GPU.")] = False
    log_level: Annotated[str, _level("Above info, only failures are logged.")] = "info"

    max_body: Annotated[int, _size("A body, after decompression.", shown="2GiB")] = 2 * GIB
    max_memory: Annotated[int, _size("Memory of all running requests.", shown="half of memory")] = (
        field(default_factory=lambda: usable_memory() // 2)
    )
    max_store: Annotated[
        int, Flag(parse_size, "SIZE", "Stored tensors, or 0.", "Limits", "a quarter of memory")
    ] = field(default_factory=lambda: usable_memory() // 4)
    max_tenant_store: Annotated[
        int | None, _size("Stored tensors of each tenant.", shown="the whole store")
    ] = None
    max_gpu_memory: Annotated[int | None, _size("Memory on each GPU.", shown="all of it")] = None
    max_queue: Annotated[int, _count(0, "Waiting requests.", panel="Limits")] = 256
    deadline: Annotated[float, _time("From a body's last byte to the reply.")] = 60
    io_timeout: Annotated[float, _time("Without progress in headers, upload or download.")] = 30
    drain: Annotated[
        float, Flag(_seconds, "SECONDS", "How long to serve after SIGTERM.", "Limits", listens=True)
    ] = 0

    api_keys: Annotated[
        tuple[str, ...], _repeated("[TENANT:]KEY", "Require this key.", "api_key")
    ] = field(default=(), repr=False)
    api_key_file: Annotated[Path | None, _file("Require one of these keys, one a line.")] = None
    no_auth: Annotated[bool, _switch("Listen beyond loopback with no key.", "Access")] = False
    cors_origins: Annotated[
        tuple[str, ...], _repeated("ORIGIN", "Let web pages from here call.", "cors_origin")
    ] = ()
    tls_cert: Annotated[Path | None, _file("Serve HTTPS with this PEM chain.", listens=True)] = None
    tls_key: Annotated[Path | None, _file("Its key, if in a file of its own.", listens=True)] = None

    @property
    def store_room(self) -> Room:
        return Room(self.max_store, self.max_tenant_store)


FLAGS: dict[str, Flag] = {name: x.__metadata__[0] for name, x in get_annotations(Settings).items()}


def read_value(name: str, given: Any) -> Any:
    """A setting's value, from text or from a value of its own type."""
    flag = FLAGS[name]
    if flag.each:  # One variable can hold several, between commas.
        texts = [given] if isinstance(given, str) else given
        return tuple(item.strip() for text in texts for item in str.strip(text, ",").split(","))
    return flag.parse(str(given))


def hosted_settings(arguments: Mapping[str, Any]) -> Settings:
    """For an application that another server hosts: `arguments`, then variables, then defaults."""
    for name in arguments:
        if name not in FLAGS:
            raise TypeError(unknown_name("setting", name, FLAGS))
        if FLAGS[name].listens:
            raise TypeError(f"{name} belongs to the server that hosts the application")
    values: dict[str, Any] = {"host": None}
    for name, flag in FLAGS.items():
        source, given = name, arguments.get(name)
        if given is None and not flag.listens:
            source = f"GRADWIRE_{(flag.each or name).upper()}"
            text = os.environ.get(source, "")
            given = (text.split() if flag.each else text) or None
        try:
            if given is not None:
                values[name] = read_value(name, given)
        except (ValueError, TypeError) as error:
            raise SettingsError(f"{source}: {error}") from None
    return Settings(**values)


def is_loopback(host: str) -> bool:
    """Judged by spelling alone: a name that merely resolves to loopback may be an attacker's."""
    if host.lower() in ("localhost", "localhost."):
        return True
    try:
        address = ip_address(host)
    except ValueError:
        return False
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped.is_loopback
    return address.is_loopback
