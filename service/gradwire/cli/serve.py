"""`gradwire serve`: flags and `GRADWIRE_*` variables to settings."""

import inspect
from functools import partial
from typing import Annotated, Any

import typer

from gradwire.cli.options import taking
from gradwire.cluster.layout import RayOptions
from gradwire.server.settings import FLAGS, Flag, Settings, SettingsError, read_value

_ray_option = partial(typer.Option, rich_help_panel="Ray")


def _spelling(name: str) -> str:
    return "--" + name.replace("_", "-")


def _parameter(name: str, flag: Flag) -> inspect.Parameter:
    default = getattr(Settings, name, None)
    option = typer.Option(
        _spelling(flag.each or name),
        help=flag.help,
        metavar=flag.metavar,
        rich_help_panel=flag.panel,
        show_default=flag.shown or (bool(default) and str(default)),
    )
    kind = list[str] if flag.each else str if flag.metavar else bool
    annotation = Annotated[kind, option]  # type: ignore[valid-type]
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(flag.each or name, keyword, default=None, annotation=annotation)


@taking(map(_parameter, FLAGS, FLAGS.values()))
def serve(
    context: typer.Context,
    ray: Annotated[bool, _ray_option("--ray", help="Run as replicas on Ray Serve.")] = False,
    ray_address: Annotated[
        str | None,
        _ray_option(help="A cluster to join.", metavar="HOST:PORT|auto", show_default="start one"),
    ] = None,
    replicas: Annotated[
        int | None, _ray_option(help="How many replicas.", min=1, show_default="1")
    ] = None,
    max_replicas: Annotated[
        int | None, _ray_option(help="Add replicas under load, up to this many.", min=1)
    ] = None,
    **flags: Any,
) -> None:
    """Start the server."""
    values = {}
    for name, flag in FLAGS.items():
        try:
            if (given := flags[flag.each or name]) is not None:
                values[name] = read_value(name, given)
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint=repr(_spelling(name))) from None
    try:
        if not ray and (ray_address is not None or replicas or max_replicas):
            raise SettingsError("--ray-address, --replicas and --max-replicas need --ray")
        if ray and "store_dir" in values:
            raise SettingsError(
                "--store-dir cannot go with --ray: one process owns a folder, and replicas on "
                "several nodes share their tensors through Ray's object store, which is memory"
            )
        options = RayOptions(
            address=ray_address,
            replicas=replicas or 1,
            max_replicas=max_replicas or replicas or 1,
            memory_is_default="max_memory" not in values,
        )
        # A caller that only wants the flags parsed passes a function to receive them.
        (context.obj or _start)(Settings(**values), options if ray else None)
    except SettingsError as error:
        typer.echo(f"gradwire: {error}", err=True)
        raise typer.Exit(2) from None


def _start(settings: Settings, options: RayOptions | None) -> None:
    from gradwire.cluster.launch import launch
    from gradwire.server.http.serving import run

    if options is None:
        run(settings)
    else:
        launch(settings, options)
