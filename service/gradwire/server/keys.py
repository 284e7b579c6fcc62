"""API keys, and whether a server may do without."""

import hashlib
import hmac
import re

from gradwire.core.changes import NAME_PATTERN
from gradwire.core.errors import UnauthorizedError
from gradwire.core.store import DEFAULT_TENANT
from gradwire.server.settings import Settings, SettingsError, is_loopback
from gradwire_ops.errors import quoted

_CREDENTIAL = re.compile(rf"(?:({NAME_PATTERN}):)?([\x21-\x7e]+)")


class Keys:
    def __init__(self, settings: Settings) -> None:
        self._tenants = _tenants_by_digest(settings)
        self.needed = bool(self._tenants)
        host = settings.host
        if self.needed and settings.no_auth:
            raise SettingsError("--no-auth contradicts the API keys that were given; drop one")
        if not (self.needed or settings.no_auth or host is None or is_loopback(host)):
            raise SettingsError(
                f"refusing to listen on {quoted(host)} with no key, since anyone who can "
                "reach it could use it; give --api-key or --api-key-file, or else --no-auth"
            )

    def tenant_of(self, authorization: bytes) -> str:
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            raise UnauthorizedError("this server needs the header 'Authorization: Bearer KEY'")
        # Digests have one length, and every one is compared, so timing tells nothing of any key.
        offered = _digest(key.strip())
        found = [
            tenant for known, tenant in self._tenants.items() if hmac.compare_digest(known, offered)
        ]
        if not found:
            raise UnauthorizedError("the API key is not valid; send it without any TENANT: prefix")
        return found[0]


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
