"""`gradwire serve`: flags and `GRADWIRE_*` variables to settings."""

import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from gradwire.cluster.layout import RayOptions
from gradwire.core.sizes import parse_size
from gradwire.server.settings import Settings, SettingsError


class LogLevel(StrEnum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def _port(text: str | int) -> int:
    # Kubernetes sets GRADWIRE_PORT=tcp://... in every pod beside a Service named gradwire.
    if str(text).startswith("tcp://"):
        return Settings.port
    if not str(text).isdecimal() or int(text) > 65535:
        raise typer.BadParameter(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def _positive_size(text: str) -> int:
    if size := _size(text):
        return size
    raise typer.BadParameter("it must be above 0")


def _seconds(text: str | float) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise typer.BadParameter(f"{text!r} is not a number of seconds")
    return seconds


def _positive_seconds(text: str | float) -> float:
    if seconds := _seconds(text):
        return seconds
    raise typer.BadParameter("it must be above 0")


def _items(values: list[str] | None) -> tuple[str, ...]:
    """A repeatable flag's values; one variable can hold several, between commas."""
    return tuple(item.strip() for value in values or () for item in value.strip(",").split(","))


def _option(panel: str, text: str, *names: str, **options: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **options)


def _size_limit(text: str, default: str, may_be_zero: bool = False) -> Any:
    parser = _size if may_be_zero else _positive_size
    return _option("Limits", text, parser=parser, metavar="SIZE", show_default=default)


def _time_limit(text: str, may_be_zero: bool = False) -> Any:
    parser = _seconds if may_be_zero else _positive_seconds
    return _option("Limits", text, parser=parser, metavar="SECONDS")


def _file(text: str) -> Any:
    return _option("Access", text, exists=True, dir_okay=False)


def serve(
    context: typer.Context,
    host: Annotated[str, typer.Option(help="Address to listen on.")] = Settings.host,
    port: Annotated[
        int, typer.Option("--port", parser=_port, metavar="PORT", help="0 picks a free port.")
    ] = Settings.port,
    programs: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="Serve each NAME.gw in this folder."),
    ] = None,
    threads: Annotated[
        int | None, typer.Option(min=1, show_default="every core", help="Threads that compute.")
    ] = None,
    require_gpu: Annotated[
        bool, typer.Option("--require-gpu", help="Refuse to start without a GPU.")
    ] = False,
    log_level: Annotated[
        LogLevel, typer.Option(case_sensitive=False, help="Above info, only failures are logged.")
    ] = LogLevel.INFO,
    max_body: Annotated[int | None, _size_limit("A body, after decompression.", "2GiB")] = None,
    max_memory: Annotated[
        int | None, _size_limit("Memory of all running requests.", "half of memory")
    ] = None,
    max_store: Annotated[
        int | None,
        _size_limit("Stored tensors; 0 turns the store off.", "a quarter of memory", True),
    ] = None,
    max_gpu_memory: Annotated[int | None, _size_limit("Memory on each GPU.", "all of it")] = None,
    max_queue: Annotated[int, _option("Limits", "Waiting requests.", min=0)] = Settings.max_queue,
    deadline: Annotated[
        float, _time_limit("From a body's last byte to the reply.")
    ] = Settings.deadline,
    io_timeout: Annotated[
        float, _time_limit("Without progress in headers, upload or download.")
    ] = Settings.io_timeout,
    drain: Annotated[
        float, _time_limit("How long to keep serving after SIGTERM.", True)
    ] = Settings.drain,
    api_key: Annotated[
        list[str] | None, _option("Access", "Require this key. Repeatable.", metavar="[TENANT:]KEY")
    ] = None,
    api_key_file: Annotated[Path | None, _file("Require one of these keys, one a line.")] = None,
    no_auth: Annotated[
        bool, _option("Access", "Listen beyond loopback with no key.", "--no-auth")
    ] = False,
    cors_origin: Annotated[
        list[str] | None,
        _option("Access", "Let web pages from here call. Repeatable.", metavar="ORIGIN"),
    ] = None,
    tls_cert: Annotated[Path | None, _file("Serve HTTPS with this PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, _file("Its private key, if in a file of its own.")] = None,
    ray: Annotated[bool, _option("Ray", "Run as replicas on Ray Serve.", "--ray")] = False,
    ray_address: Annotated[
        str | None,
        _option("Ray", "A cluster to join.", metavar="HOST:PORT|auto", show_default="start one"),
    ] = None,
    replicas: Annotated[
        int | None, _option("Ray", "How many replicas.", min=1, show_default="1")
    ] = None,
    max_replicas: Annotated[
        int | None, _option("Ray", "Add replicas under load, up to this many.", min=1)
    ] = None,
) -> None:
    """Start the server."""
    defaults = Settings()
    settings = Settings(
        host=host,
        port=port,
        tls_cert=tls_cert,
        tls_key=tls_key,
        programs=programs,
        threads=threads,
        max_gpu_memory=max_gpu_memory,
        require_gpu=require_gpu,
        max_body=max_body or defaults.max_body,
        max_memory=max_memory or defaults.max_memory,
        max_store=defaults.max_store if max_store is None else max_store,
        max_queue=max_queue,
        deadline=deadline,
        io_timeout=io_timeout,
        drain=drain,
        api_keys=_items(api_key),
        api_key_file=api_key_file,
        no_auth=no_auth,
        cors_origins=_items(cors_origin),
        log_level=log_level.value,
    )
    try:
        if not ray and (ray_address is not None or replicas or max_replicas):
            raise SettingsError("--ray-address, --replicas and --max-replicas need --ray")
        options = RayOptions(
            address=ray_address,
            replicas=replicas or 1,
            max_replicas=max_replicas or replicas or 1,
            memory_is_default=max_memory is None,
        )
        # A caller that only wants the flags parsed passes a function to receive them.
        (context.obj or _start)(settings, options if ray else None)
    except SettingsError as error:
        typer.echo(f"gradwire: {error}", err=True)
        raise typer.Exit(2) from None


def _start(settings: Settings, options: RayOptions | None) -> None:
    from gradwire.cluster.launch import launch
    from gradwire.server.run import run

    if options is None:
        run(settings)
    else:
        launch(settings, options)
