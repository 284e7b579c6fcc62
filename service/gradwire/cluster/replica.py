"""One replica: the plain server's application, hosted by Ray Serve instead of uvicorn."""

import gc
import os
import sys

from ray.exceptions import RayError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gradwire.cluster.layout import Layout, RayOptions, share_of_node
from gradwire.cluster.loopback import confine_replica
from gradwire.cluster.store import RayStore
from gradwire.core.identity import instance
from gradwire.server import log
from gradwire.server.app import NO_TELEMETRY, build_app
from gradwire.server.http.serving import SWITCH_SECONDS
from gradwire.server.settings import Settings
from gradwire.server.state import State
from gradwire_ops.backends.cpu.runtime.workers import usable_cores
from gradwire_ops.tensor.values import Tensor


class Replica:
    def __init__(self, settings: Settings, options: RayOptions, layout: Layout) -> None:
        confine_replica()
        settings = share_of_node(settings, options, layout, usable_cores())
        # A short deadline is meant for computing. Ray may need longer just to start a worker.
        patience = max(settings.deadline, settings.io_timeout)
        store = RayStore(settings.store_room, patience, self._move) if settings.max_store else None
        self._state = State(settings, store)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        app = _behind_proxy(build_app(self._state, telemetry=NO_TELEMETRY))
        sys.setswitchinterval(SWITCH_SECONDS)
        gc.freeze()
        self._state.announce(
            "replica", {"message": f"Replica {instance()} has started", "pid": os.getpid()}
        )
        return app

    async def check_health(self) -> None:
        """Serve replaces a replica for which this raises."""
        if self._state.runtime.fault is not None:
            raise RuntimeError(f"a GPU has failed: {self._state.runtime.fault}")

    async def start_draining(self) -> None:
        self._state.draining = True

    def __del__(self) -> None:
        """Serve calls this once the replica's last request has ended."""
        if hasattr(self, "_state"):
            self._state.close()
            log.writer().flush()

    def _move(self, tensor: Tensor, device: str) -> Tensor:
        return self._state.runtime.keep(tensor, device)


def _behind_proxy(app: ASGIApp) -> ASGIApp:
    """Evens out the two ways in which Ray's proxy differs from a plain ASGI host."""

    async def hosted(scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_from_proxy() -> Message:
            try:
                return await receive()
            except RayError:  # The proxy has cancelled the request, or died.
                return {"type": "http.disconnect"}

        async def send_to_proxy(message: Message) -> None:
            if message["type"] == "http.response.start":
                # The proxy adds this header to every reply, so ours would be a second one.
                message["headers"] = [h for h in message["headers"] if h[0] != b"x-request-id"]
            await send(message)

        await app(scope, receive_from_proxy, send_to_proxy)

    return hosted
