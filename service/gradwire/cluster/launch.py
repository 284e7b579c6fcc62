"""`gradwire serve --ray`: whatever must be checked or set before Ray is imported."""

import os
import socket
from dataclasses import replace
from importlib.util import find_spec
from urllib.parse import urlsplit

from gradwire.cluster.layout import RayOptions
from gradwire.cluster.loopback import confine_environment
from gradwire.server.http.serving import listen, tls_context
from gradwire.server.middleware.access import AccessRules
from gradwire.server.settings import Settings, SettingsError
from gradwire.wire.files.programs import load_programs
from gradwire_ops.errors import RefusalError, quoted

_CONNECT_SECONDS = 10
RAY_DEFAULTS = {
    # Or Ray would prefix the replicas' JSON lines, and drop those that look alike.
    "RAY_DISABLE_WORKER_LOG_PREFIX": "1",
    "RAY_DEDUP_LOGS": "0",
    # Serve gives up on a proxy after three of these. On a busy machine, 5 s each is too little.
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "20",
    # Ray runs its workers at niceness 15, where any other busy process starves the replicas.
    "RAY_worker_niceness": "0",
}


def launch(settings: Settings, options: RayOptions) -> None:
    """Serve until SIGTERM or SIGINT. Raises `SettingsError` if it cannot start."""
    settings = _with_absolute_paths(settings)
    _check_as_a_replica_would(settings)
    if options.address is None:
        with listen(settings) as listener:  # Serve would neither report port 0 nor explain a clash.
            settings = replace(settings, port=listener.getsockname()[1])
    elif not settings.port:
        raise SettingsError("--port 0 cannot go with --ray-address: every node opens the same port")
    else:
        _check_reachable(options.address)
    if find_spec("ray") is None:
        raise SettingsError('--ray needs Ray; in the project\'s folder, run: pip install ".[ray]"')
    if options.address is None:
        confine_environment()
    for name, value in RAY_DEFAULTS.items():
        os.environ.setdefault(name, value)

    from gradwire.cluster.driver import drive

    drive(settings, options)


def _with_absolute_paths(settings: Settings) -> Settings:
    return replace(
        settings,
        programs=settings.programs and settings.programs.absolute(),
        api_key_file=settings.api_key_file and settings.api_key_file.absolute(),
        tls_cert=settings.tls_cert and settings.tls_cert.absolute(),
        tls_key=settings.tls_key and settings.tls_key.absolute(),
    )


def _check_as_a_replica_would(settings: Settings) -> None:
    """Serve would retry a replica that cannot start, and bury the reason in a traceback."""
    AccessRules(settings)
    tls_context(settings)
    try:
        if settings.programs:
            load_programs(settings.programs)
    except RefusalError as error:
        raise SettingsError(error.detail) from error


def _check_reachable(address: str) -> None:
    """Ray would keep trying for many minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise SettingsError(
            f"--ray-address {quoted(address)} must be auto, or the head node's HOST:PORT"
        )
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise SettingsError(f"cannot reach a Ray cluster at {quoted(address)}: {error}") from None
