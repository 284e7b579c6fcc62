"""What an operator chooses. Each field is a flag of `gradwire serve`."""

from dataclasses import dataclass, field
from ipaddress import IPv6Address, ip_address
from pathlib import Path

from gradwire.core.sizes import GIB, usable_memory


class SettingsError(Exception):
    """The server cannot start as configured. The message says why, and holds no secret."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    tls_cert: Path | None = None
    tls_key: Path | None = None
    programs: Path | None = None

    threads: int | None = None
    max_gpu_memory: int | None = None
    require_gpu: bool = False

    max_body: int = 2 * GIB
    max_memory: int = field(default_factory=lambda: usable_memory() // 2)
    max_store: int = field(default_factory=lambda: usable_memory() // 4)
    max_queue: int = 256
    deadline: float = 60
    io_timeout: float = 30
    drain: float = 0

    api_keys: tuple[str, ...] = field(default=(), repr=False)
    api_key_file: Path | None = None
    no_auth: bool = False
    cors_origins: tuple[str, ...] = ()

    log_level: str = "info"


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
