"""Running the application on uvicorn, from the first socket to a clean exit."""

import faulthandler
import gc
import logging
import os
import signal
import socket
import ssl
import sys
from functools import partial
from types import FrameType
from typing import Any, cast

import uvicorn

from gradwire.core.errors import status_of
from gradwire.core.ticket import Record
from gradwire.server import log
from gradwire.server.app import NO_TELEMETRY, build_app
from gradwire.server.http.protocol import GuardedProtocol
from gradwire.server.middleware.log import log_request
from gradwire.server.settings import Settings, SettingsError
from gradwire.server.state import State
from gradwire_ops.errors import RefusalError

# Above the minute for which balancers keep an idle connection: the side that sends should close.
KEEP_ALIVE_SECONDS = 75
# The event loop needs the GIL several times for each request. While a thread plans a large
# program, it would wait Python's default of 5 ms every time.
SWITCH_SECONDS = 0.0005
_EXIT_SECONDS = 5


def run(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT. Raises `SettingsError` if it cannot start."""
    tls, state = tls_context(settings), State(settings)
    app = build_app(state, telemetry=NO_TELEMETRY)

    def report(request_id: str, error: RefusalError, client: Any) -> None:
        record = Record(request_id, status=status_of(error), code=error.code)
        app.state.metrics.count(record)
        log_request(settings.log_level, record, client, {})

    protocol = partial(GuardedProtocol, io_timeout=settings.io_timeout, report=report)
    with listen(settings) as listener:
        logging.basicConfig(level=logging.WARNING, handlers=[log.LibraryHandler()], force=True)
        logging.captureWarnings(True)
        config = uvicorn.Config(
            app,
            http=cast(Any, protocol),
            ws="none",
            interface="asgi3",
            lifespan="on",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            workers=1,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_lame_duck=cast(int, settings.drain),
            timeout_graceful_shutdown=cast(int, settings.deadline + settings.io_timeout),
            ssl_context_factory=None if tls is None else lambda config, default: tls,
        )
        sys.setswitchinterval(SWITCH_SECONDS)
        gc.freeze()  # Or every full collection would pause all requests to walk the libraries.
        host, port = listener.getsockname()[:2]
        _Server(config, state, url_of(host, port, secure=tls is not None)).run([listener])
    log.write("stop", {"message": "Gradwire has stopped"})
    if state.lanes.busy:  # Python would wait for a library call that nothing can stop.
        log.writer().flush()
        os._exit(0)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, state: State, url: str) -> None:
        super().__init__(config)
        self._state = state
        self._url = url

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        line = {"message": f"Gradwire is listening on {self._url}", "url": self._url}
        self._state.announce("start", line)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if not self.should_exit:
            # This watchdog needs no GIL, so it ends even a process in which a library holds that.
            settings = self._state.settings
            seconds = settings.drain + settings.deadline + settings.io_timeout + _EXIT_SECONDS
            nowhere = os.open(os.devnull, os.O_WRONLY)
            faulthandler.dump_traceback_later(min(seconds, 10**6), file=nowhere, exit=True)
        # uvicorn's own handler raises the signal again at the end, so the status would not be 0.
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = self._state.draining = True


def listen(settings: Settings) -> socket.socket:
    assert settings.host is not None
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server(
            (settings.host, settings.port),
            family=family,
            dualstack_ipv6=settings.host == "::" and socket.has_dualstack_ipv6(),
        )
    except (OSError, TypeError) as error:  # TypeError: a host name that cannot be encoded.
        raise SettingsError(
            f"cannot listen on {settings.host} port {settings.port}: {error}"
        ) from None


def url_of(host: str, port: int, secure: bool) -> str:
    return f"{'https' if secure else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        if settings.tls_key is not None:
            raise SettingsError("--tls-key needs --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # With no password given, OpenSSL would prompt for one on the terminal.
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise SettingsError(
            f"cannot use {settings.tls_cert} for TLS ({error}); --tls-cert and --tls-key must be "
            "a PEM certificate chain and its unencrypted private key"
        ) from None
    return context
