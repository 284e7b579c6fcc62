"""Keeps a local cluster to this machine: it listens on loopback only, and calls nobody.

Ray has no switch for two of these, so they replace parts of it. If a release moves those parts,
that raises before anything has started, rather than leaving the cluster open.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from gradwire.server.settings import SettingsError, is_loopback

LOOPBACK = "127.0.0.1"
# Stated, or on finding a TPU Ray would ask Google's metadata server about it.
NO_TPU = {"TPU": 0}

# Ray reads these as it is imported, and every process that it starts inherits them.
ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On every system, despite the name. Otherwise Ray swaps 127.0.0.1 for the address that it
    # finds by routing to 8.8.8.8, and listens on every interface.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # In these modes each replica opens an HTTP port of its own, on every interface.
    "RAY_SERVE_ENABLE_HA_PROXY": "0",
    "RAY_SERVE_ENABLE_DIRECT_INGRESS": "0",
}


def confine_environment() -> None:
    """Call this before importing Ray."""
    os.environ.update(ENVIRONMENT)
    if "RAY_AUTH_MODE" not in os.environ:
        # Whoever reaches Ray's ports can run code, and other users of this machine can reach them.
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))


@contextmanager
def confined_start() -> Iterator[None]:
    """Start Ray's nodes within this.

    With the dashboard and usage reporting both off, Ray still starts the dashboard's process,
    which then tries three clouds' metadata addresses. Serve does not need that process.
    """
    from ray._private import node, ray_constants

    if ray_constants.ENABLE_RAY_CLUSTER:
        raise SettingsError("Ray was imported too early for its cluster to be kept on loopback")
    with patch.object(node.Node, "start_api_server"):
        yield


def confine_replica() -> None:
    """Serve gives each replica a gRPC port on every interface, even on a loopback node."""
    import ray
    from ray.serve._private import replica

    if not is_loopback(ray.util.get_node_ip_address()):
        return
    add_port = replica.add_port_to_grpc_server

    def add_loopback_port(server: Any, address: str) -> Any:
        return add_port(server, f"{LOOPBACK}:{address.rpartition(':')[2]}")

    replica.add_port_to_grpc_server = add_loopback_port
