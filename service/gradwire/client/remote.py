"""What the blocking and async clients share: settings, connections and requests."""

import os
import ssl
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar

import httpx

from gradwire import __version__
from gradwire.client.advice import WarningLog
from gradwire.client.bodies import Buffers, Progress, Upload
from gradwire.client.calls import ApiCall
from gradwire.client.function import FunctionMaker, R
from gradwire_ops.errors import quoted
from gradwire_ops.forking import PerProcess

Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)

_DEFAULT_URL = "http://localhost:8000"
_CONNECT_TIMEOUT = 10.0


class RemoteClient(FunctionMaker[R], Generic[R, Http]):
    """A client of a server, on one httpx client in each process."""

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float | None = 120.0,
        retries: int = 3,
        verify: bool | ssl.SSLContext = True,
        progress: Progress | None = None,
    ) -> None:
        self._url = _server_url(url)
        self._headers = _common_headers(self._url, api_key)
        self._retries = retries
        self._progress = progress
        self._buffers = Buffers()
        self._warnings = WarningLog()
        connect = min(timeout or _CONNECT_TIMEOUT, _CONNECT_TIMEOUT)
        options = {"timeout": httpx.Timeout(timeout, connect=connect), "verify": verify}
        self._http: PerProcess[Http] = PerProcess(partial(self._in_process, self._url, options))

    @staticmethod
    def _open(url: httpx.URL, **options: Any) -> Http:
        raise NotImplementedError

    @classmethod
    def _in_process(cls, url: httpx.URL, options: dict[str, Any], parents: Http | None) -> Http:
        """A forked child takes its parent's cookies, and none of its connections."""
        if parents is None:
            return cls._open(url, **options)
        return parents if parents.is_closed else cls._open(url, cookies=parents.cookies, **options)

    def _request(self, call: ApiCall[Any], http: Http) -> httpx.Request:
        url, headers, upload = (
            _joined(self._url, call.path),
            {**self._headers, **call.headers},
            None,
        )
        if call.body is not None:
            headers["content-type"] = call.body.content_type
            headers["content-length"] = str(call.body.length)
            upload = Upload(call.body, self._progress)
        jar = http.cookies.jar
        return httpx.Request(call.method, url, headers=headers, cookies=jar, stream=upload)


def _server_url(text: str | None) -> httpx.URL:
    text = text or os.environ.get("GRADWIRE_URL") or _DEFAULT_URL
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL as error:
        raise ValueError(f"the server's URL is not valid: {error}") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError(f"the server's URL must be like {_DEFAULT_URL}, not {quoted(text)}")
    return url


def _common_headers(url: httpx.URL, api_key: str | None) -> dict[str, str]:
    key = (os.environ.get("GRADWIRE_API_KEY", "") if api_key is None else api_key).strip()
    if not (key.isascii() and key.isprintable()):  # httpx's own error would quote the key.
        raise ValueError("the API key must be printable ASCII")
    return {
        "host": url.netloc.decode(),
        "accept": "application/msgpack",
        "accept-encoding": "identity",
        "user-agent": f"gradwire/{__version__}",
    } | ({"authorization": f"Bearer {key}"} if key else {})


@lru_cache(maxsize=256)  # Parsing a URL is a good part of a small call.
def _joined(base: httpx.URL, path: str) -> httpx.URL:
    return base.copy_with(raw_path=base.raw_path.rstrip(b"/") + path.encode())
