"""Who may call: those with a key, and no web page that is foreign to a local server."""

import re
from collections.abc import Awaitable
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_address

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from gradwire.core.errors import ForbiddenOriginError
from gradwire.server.keys import Keys
from gradwire.server.request import SCOPE_KEY, HttpRequest
from gradwire.server.settings import Settings, SettingsError, is_loopback
from gradwire_ops.errors import quoted

_PROBES = ("/healthz", "/readyz", "/v2/health/live", "/v2/health/ready")
_OPEN_PATHS = frozenset({*_PROBES, "/", "/metrics", "/openapi.json", "/docs"})
_OPEN_PREFIX = "/docs/"
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/\s]+|\*|null")
_HOST = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([^:\[\]]+))(?::[0-9]*)?")
_EXPOSED = (
    b"Gradwire-Meta, Server-Timing, X-Request-ID, Retry-After, Inference-Header-Content-Length, "
    b"ETag"
)
_PREFLIGHT = {b"origin", b"access-control-request-method"}
_HEADER_NAMES = re.compile(r"[A-Za-z0-9_, -]+")


class AccessRules:
    def __init__(self, settings: Settings) -> None:
        self.keys = Keys(settings)
        self._origins = {_checked_origin(origin) for origin in settings.cors_origins}
        self._host, self._no_auth = settings.host, settings.no_auth
        self._on_loopback = settings.host is not None and is_loopback(settings.host)

    def check_source(self, request: HttpRequest) -> None:
        host, origin = request.header(b"host"), request.header(b"origin")
        local_only = self._is_local_only(request.scope)
        if local_only and host is not None and not _names_loopback(host):
            raise ForbiddenOriginError(
                f"Host is {quoted(host)}, but with no API key this server answers only to "
                "localhost and loopback addresses; use one of those, or start it with --api-key"
            )
        if self._origins:
            request.reply_headers.append((b"vary", b"Origin"))
        if origin is None:
            _check_not_embedded(request)
        elif origin.lower() in self._origins or "*" in self._origins:
            allowed = origin.lower() if origin.lower() in self._origins else "*"
            request.reply_headers.append((b"access-control-allow-origin", allowed.encode()))
            request.reply_headers.append((b"access-control-expose-headers", _EXPOSED))
        elif not _is_own_page(request, origin, local_only):
            raise ForbiddenOriginError(
                f"pages from {quoted(origin)} may not call this server; list that origin with "
                "--cors-origin, or if it is a proxy's, have the proxy send X-Forwarded-Host"
            )

    def _is_local_only(self, scope: Scope) -> bool:
        """Under another host only the socket tells where we listen. A test client has none."""
        if self.keys.needed or self._host is not None or self._no_auth:
            return self._on_loopback and not self.keys.needed
        address = (scope.get("server") or [""])[0]
        try:
            ip_address(address)
        except ValueError:
            return False
        if not is_loopback(address):
            raise ForbiddenOriginError(
                "with no API key this application answers only on loopback; give create_app "
                "api_keys or api_key_file, or else no_auth=True"
            )
        return True


@dataclass
class AccessMiddleware:
    app: ASGIApp
    rules: AccessRules

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] != "http":
            return self.app(scope, receive, send)
        request: HttpRequest = scope[SCOPE_KEY]
        keys, path, headers = self.rules.keys, request.path, request.headers
        if keys.needed:
            request.record.tenant = ""  # Nobody, until a key says otherwise.
        self.rules.check_source(request)
        if scope["method"] == "OPTIONS" and headers.keys() >= _PREFLIGHT:
            return _preflight_reply(request)(scope, receive, send)
        if keys.needed and path not in _OPEN_PATHS and not path.startswith(_OPEN_PREFIX):
            request.record.tenant = keys.tenant_of(headers.get(b"authorization", b""))
        return self.app(scope, receive, send)


@lru_cache(maxsize=16)  # Parsing shows in tiny calls.
def _names_loopback(host: str) -> bool:
    match = _HOST.fullmatch(host)
    return match is not None and is_loopback(match[1] or match[2])


def _is_own_page(request: HttpRequest, origin: str, local_only: bool) -> bool:
    """A proxy may have replaced Host, and ended TLS, so the scheme is not compared.

    No page can set Sec-Fetch-Site, and a foreign one sets X-Forwarded-Host only after a preflight,
    which has none and is refused. A page that has rebound its name to loopback does count as
    the browser's own, so the rule for Host applies to its origin too.
    """
    page = origin.lower().partition("://")[2]
    hosts = (request.header(name) or "" for name in (b"host", b"x-forwarded-host"))
    named = page in {host.partition(",")[0].strip().lower() for host in hosts}
    vouched = request.headers.get(b"sec-fetch-site") == b"same-origin"
    return bool(page) and (named or vouched) and (not local_only or _names_loopback(page))


def _preflight_reply(request: HttpRequest) -> Response:
    """A browser's preflight carries no key."""
    headers = {
        "access-control-allow-methods": "GET, POST, PUT, DELETE",
        "access-control-max-age": "600",
    }
    wanted = request.header(b"access-control-request-headers") or ""
    if _HEADER_NAMES.fullmatch(wanted):
        headers["access-control-allow-headers"] = wanted
    return Response(status_code=204, headers=headers)


def _check_not_embedded(request: HttpRequest) -> None:
    """A foreign page's <img> or <script> sends no Origin. Following a link is harmless."""
    foreign = request.headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
    if foreign and request.headers.get(b"sec-fetch-mode") != b"navigate":
        raise ForbiddenOriginError(
            "pages from other origins may call this server only through CORS; see --cors-origin"
        )


def _checked_origin(origin: str) -> str:
    plain = origin.lower().removesuffix("/")
    if not (plain.isascii() and _ORIGIN.fullmatch(plain)):
        raise SettingsError(
            f"--cors-origin {quoted(origin)} is not an origin such as https://example.com, or *"
        )
    return plain
