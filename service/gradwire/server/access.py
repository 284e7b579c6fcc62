"""Who may call: API keys, and the rules that keep web pages away from a local server."""

import hashlib
import hmac
import re

from gradwire.core.errors import ForbiddenOriginError, UnauthorizedError
from gradwire.core.store import DEFAULT_TENANT, NAME_PATTERN
from gradwire.server.exchange import Exchange, Headers
from gradwire.server.settings import Settings, SettingsError, is_loopback
from gradwire_ops.errors import quoted

_CREDENTIAL = re.compile(rf"(?:({NAME_PATTERN}):)?([\x21-\x7e]+)")
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/\s]+|\*|null")
_HOST = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([^:\[\]]+))(?::[0-9]*)?")
_EXPOSED = (
    b"Gradwire-Meta, Server-Timing, X-Request-ID, Retry-After, Inference-Header-Content-Length"
)
_HEADER_NAMES = re.compile(rb"[A-Za-z0-9_, -]+")


class Access:
    def __init__(self, settings: Settings) -> None:
        self._tenants = _tenants_by_digest(settings)
        self._origins = {_checked_origin(origin) for origin in settings.cors_origins}
        self.needs_key = bool(self._tenants)
        self._local_only = is_loopback(settings.host) and not self.needs_key
        self._accepted_host = "localhost"  # The last one found good: parsing shows in tiny calls.
        if self.needs_key and settings.no_auth:
            raise SettingsError("--no-auth contradicts the API keys that were given; drop one")
        if not (self.needs_key or self._local_only or settings.no_auth):
            raise SettingsError(
                f"refusing to listen on {quoted(settings.host)} with no key, since anyone who can "
                "reach it could use it; give --api-key or --api-key-file, or else --no-auth"
            )

    def check_source(self, exchange: Exchange) -> None:
        host = exchange.header(b"host")
        if self._local_only and host is not None and host != self._accepted_host:
            self._check_host(host)
        origin = exchange.header(b"origin")
        if self._origins:
            exchange.reply_headers.append((b"vary", b"Origin"))
        if origin is None:
            _check_not_embedded(exchange)
        elif origin.lower() in self._origins or "*" in self._origins:
            allowed = origin.lower() if origin.lower() in self._origins else "*"
            exchange.reply_headers.append((b"access-control-allow-origin", allowed.encode()))
            exchange.reply_headers.append((b"access-control-expose-headers", _EXPOSED))
        # The scheme is not compared: a proxy may have ended TLS before us.
        elif host is None or origin.lower().partition("://")[2] != host.lower():
            raise ForbiddenOriginError(
                f"pages from {quoted(origin)} may not call this server; "
                "list that origin with --cors-origin"
            )

    def authenticate(self, exchange: Exchange) -> None:
        scheme, _, key = exchange.headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            raise UnauthorizedError("this server needs the header 'Authorization: Bearer KEY'")
        # Digests have one length, and every one is compared, so timing tells nothing of any key.
        offered = _digest(key.strip())
        found = [
            tenant for known, tenant in self._tenants.items() if hmac.compare_digest(known, offered)
        ]
        if not found:
            raise UnauthorizedError("the API key is not valid; send it without any TENANT: prefix")
        exchange.tenant = found[0]

    def _check_host(self, host: str) -> None:
        match = _HOST.fullmatch(host)
        if match is None or not is_loopback(match[1] or match[2]):
            raise ForbiddenOriginError(
                f"Host is {quoted(host)}, but with no API key this server answers only to "
                "localhost and loopback addresses; use one of those, or start it with --api-key"
            )
        self._accepted_host = host


def preflight_headers(exchange: Exchange) -> Headers | None:
    """The answer to a browser's CORS preflight, which carries no key. None if this is not one."""
    if (
        b"origin" not in exchange.headers
        or b"access-control-request-method" not in exchange.headers
    ):
        return None
    headers = [
        (b"access-control-allow-methods", b"GET, POST, PUT, DELETE"),
        (b"access-control-max-age", b"600"),
    ]
    wanted = exchange.headers.get(b"access-control-request-headers", b"")
    if _HEADER_NAMES.fullmatch(wanted):
        headers.append((b"access-control-allow-headers", wanted))
    return headers


def _check_not_embedded(exchange: Exchange) -> None:
    """A foreign page's <img> or <script> sends no Origin. Following a link is harmless."""
    foreign = exchange.headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
    if foreign and exchange.headers.get(b"sec-fetch-mode") != b"navigate":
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


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def _tenants_by_digest(settings: Settings) -> dict[bytes, str]:
    given = [(f"--api-key number {n}", text) for n, text in enumerate(settings.api_keys, 1)]
    tenants: dict[bytes, str] = {}
    for place, text in given + _read_key_file(settings):
        match = _CREDENTIAL.fullmatch(text)
        if match is None or (":" in text and not match[1]):
            raise SettingsError(
                f"{place} must be KEY or TENANT:KEY, where KEY is printable ASCII with no spaces "
                f"and TENANT matches {NAME_PATTERN}"
            )
        tenant = match[1] or DEFAULT_TENANT
        if tenants.setdefault(_digest(match[2].encode()), tenant) != tenant:
            raise SettingsError(f"{place} repeats another tenant's key")
    return tenants


def _read_key_file(settings: Settings) -> list[tuple[str, str]]:
    path = settings.api_key_file
    if path is None:
        return []
    try:
        lines = [line.strip() for line in path.read_text("utf-8-sig", "replace").splitlines()]
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    keys = [
        (f"{path} line {n}", line) for n, line in enumerate(lines, 1) if line and line[0] != "#"
    ]
    if not keys:
        raise SettingsError(f"{path} holds no keys")
    return keys
