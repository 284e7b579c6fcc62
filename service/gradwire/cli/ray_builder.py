"""For a Serve config, as KubeRay uses: `import_path: gradwire.cli.ray_builder:build`."""

from collections.abc import Mapping, Sequence
from typing import Any

import typer

from gradwire.cli.main import app
from gradwire.cluster.layout import Layout, RayOptions
from gradwire.server.settings import Settings, SettingsError


def build(args: Mapping[str, Sequence[str]]) -> Any:
    """`args["flags"]` holds flags of `gradwire serve`. The config itself says where to listen."""
    from gradwire.cluster.application import build_application

    settings, options = parse(args)
    # The cluster may have no workers yet, so the flags alone decide: a node for each replica.
    layout = Layout(per_node=1, cpus=1, gpus=1 if settings.require_gpu else 0)
    return build_application(settings, options, layout)


def parse(args: Mapping[str, Sequence[str]]) -> tuple[Settings, RayOptions]:
    flags = args.get("flags", [])
    if set(args) - {"flags"} or isinstance(flags, str):
        raise SettingsError("the only argument is flags, a list such as [--replicas, 2]")
    parsed: list[tuple[Settings, RayOptions]] = []
    # Serve's proxies may be listening on any interface, so the rule about keys must assume so.
    words = ["serve", *map(str, flags), "--ray", "--host", "0.0.0.0"]
    command = typer.main.get_command(app)
    command.main(words, standalone_mode=False, obj=lambda *chosen: parsed.append(chosen))
    if not parsed:
        raise SettingsError("these flags do not describe a server; the log says why")
    settings, options = parsed[0]
    if settings.tls_cert or settings.tls_key:
        raise SettingsError("TLS belongs in the config's http_options, not in flags")
    return settings, options
